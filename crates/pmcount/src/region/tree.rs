//! One thread's nodes in the arena, and its private ways of finding them.

mod provisional;

use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64};

use foldhash::fast::FixedState;

use super::Site;
use super::names::{Name, shortened};
use super::process::Process;
use super::unnamed::PROVISIONAL;
use crate::arena::{Bucket, CounterCell, Node, Offset, Record, Supply};
use crate::os;

/// Past these limits a call is not recorded, and its cost stays in the region around it.
const MOST_NODES: usize = 1 << 17;
const DEEPEST: u32 = 1024;
/// How often a name may recur along one path before further calls fold into its last place.
pub(crate) const MOST_LAPS: usize = 8;

/// A parent node, and a site's or a name's number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Key(u64);

impl Key {
    #[inline(always)]
    pub fn new(parent: Offset, id: u32) -> Self {
        Self(u64::from(parent) << 32 | u64::from(id))
    }

    #[inline(always)]
    fn hash(self) -> usize {
        (self.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize
    }
}

/// Where a key leads. A free slot has no node.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    key: Key,
    pub node: Offset,
    /// The node is already open further up: count the call there, and nothing else.
    pub folded: bool,
}

const FREE: Slot = Slot { key: Key(0), node: 0, folded: false };

/// An open-addressed table whose length is a power of two. It is never full.
#[derive(Clone, Copy)]
pub(super) struct Slots {
    first: *const Slot,
    mask: usize,
}

impl Slots {
    pub const EMPTY: Self = Self { first: &FREE, mask: 0 };

    /// The index of `key`'s slot, or of the free one where it would be.
    ///
    /// # Safety
    /// The tree that gave the table is alive.
    #[inline(always)]
    unsafe fn probe(self, key: Key) -> (usize, Slot) {
        let mut index = key.hash();
        loop {
            index &= self.mask;
            // SAFETY: the caller's promise, and the mask.
            let slot = unsafe { *self.first.add(index) };
            if slot.key == key || slot.node == 0 {
                return (index, slot);
            }
            index += 1;
        }
    }

    /// # Safety
    /// The tree that gave the table is alive.
    #[inline(always)]
    pub unsafe fn find(self, key: Key) -> Slot {
        // SAFETY: the caller's promise.
        unsafe { self.probe(key) }.1
    }
}

/// Sites are numbered from 1 across the process, and a tree's names from here.
const FIRST_NAME: u32 = 1 << 31;

pub(super) struct Tree {
    /// The probe's layout, as stored. Only a probe with an equal one may add to this tree.
    pub layout: String,
    pub record: &'static Record,
    pub root: Offset,
    /// The root of calibration's nodes, which no report shows.
    pub scratch_root: Offset,
    supply: Supply,
    slots: Vec<Slot>,
    /// A signal handler may grow the table while the code that it interrupted is reading the old one.
    outgrown: Vec<Vec<Slot>>,
    keys: usize,
    depth: u32,
    names: std::collections::HashMap<&'static str, u32, FixedState>,
    name_of_node: std::collections::HashMap<Offset, &'static Name, FixedState>,
    /// The children of each node that waits for its name, and of those below it. No report sees these nodes.
    hidden: std::collections::HashMap<Offset, Vec<Offset>, FixedState>,
}

impl Tree {
    pub fn new(process: &Process, layout: String, counters: usize) -> Option<Self> {
        let mut supply = Supply::new(process.arena);
        let (offset, [record]) = supply.allocate::<Record>(1)? else { return None };
        record.pid.store(std::process::id().into(), Relaxed);
        record.tid.store(os::thread_id(), Relaxed);
        supply.write_text(&os::thread_name(), &record.name)?;
        supply.write_text(&layout, &record.layout)?;
        record.overhead.store(supply.allocate::<AtomicU64>(2 * (1 + counters))?.0, Relaxed);
        record.counters.store(counters as u32, Relaxed);
        record.process.store(process.number, Relaxed);
        record.threads.store(1, Relaxed);
        let (root, _) = supply.allocate::<Node>(2)?;
        process.arena.publish(offset, record);
        Some(Self {
            layout,
            record,
            root,
            scratch_root: root + size_of::<Node>() as Offset,
            supply,
            slots: vec![FREE; 64],
            outgrown: Vec::new(),
            keys: 0,
            depth: 0,
            names: Default::default(),
            name_of_node: Default::default(),
            hidden: Default::default(),
        })
    }

    pub fn base(&self) -> *const u8 {
        self.supply.arena.base()
    }

    /// The depth of its deepest node.
    pub fn depth(&self) -> usize {
        self.depth as usize
    }

    pub fn slots(&self) -> Slots {
        Slots { first: self.slots.as_ptr(), mask: self.slots.len() - 1 }
    }

    /// `offset` is one that this tree gave.
    #[inline]
    pub fn node(&self, offset: Offset) -> &'static Node {
        // SAFETY: this tree gives only the offsets of nodes, and the arena is never unmapped.
        unsafe { &*self.base().add(offset as usize).cast() }
    }

    #[inline]
    pub fn cells(&self, node: &Node) -> &'static [CounterCell] {
        self.supply
            .arena
            .slice(node.cells.load(Relaxed), self.record.counters.load(Relaxed) as usize)
            .unwrap_or_default()
    }

    pub fn overhead(&self) -> &'static [AtomicU64] {
        let words = 2 * (1 + self.record.counters.load(Relaxed) as usize);
        self.supply.arena.slice(self.record.overhead.load(Relaxed), words).unwrap_or_default()
    }

    /// `offset` and the nodes above it, without the root.
    pub fn path(&self, offset: Offset) -> impl Iterator<Item = Offset> {
        let parent = |&offset: &Offset| Some(self.node(offset).parent.load(Relaxed));
        std::iter::successors(Some(offset), parent).take(self.node(offset).depth.load(Relaxed) as usize)
    }

    #[inline]
    fn get(&self, key: Key) -> Option<Slot> {
        // SAFETY: `self` is alive.
        Some(unsafe { self.slots().find(key) }).filter(|slot| slot.node != 0)
    }

    #[inline]
    pub fn id_of_name(&self, name: &str) -> Option<u32> {
        self.names.get(shortened(name)).copied()
    }

    /// Where `site` leads from `parent`, if it has been there before. Allocates nothing.
    #[inline]
    pub fn find(&self, parent: Offset, site: &Site) -> Option<Slot> {
        let id = match site.id.load(Relaxed) {
            Site::PASSING => self.id_of_name(site.name)?,
            id => id,
        };
        self.get(Key::new(parent, id))
    }

    /// As [`find`](Self::find), for the first time. `None` past a limit.
    #[cold]
    pub fn add(&mut self, parent: Offset, site: &Site) -> Option<Slot> {
        static SITES: AtomicU32 = AtomicU32::new(Site::UNNUMBERED);
        let name = site.interned();
        let name_id = self.names.get(name.text()).copied().unwrap_or(FIRST_NAME + self.names.len() as u32);
        let slot = match self.get(Key::new(parent, name_id)) {
            Some(slot) => slot,
            None => self.add_name(parent, name, name_id)?,
        };
        if site.id.load(Relaxed) == Site::UNNUMBERED {
            let next = SITES.fetch_update(Relaxed, Relaxed, |last| Some(last + 1).filter(|&next| next < FIRST_NAME));
            let _ = site.id.compare_exchange(
                Site::UNNUMBERED,
                next.map_or(Site::PASSING, |last| last + 1),
                Relaxed,
                Relaxed,
            );
        }
        let id = site.id.load(Relaxed);
        if id != Site::PASSING && self.keys < 4 * MOST_NODES {
            self.insert(Slot { key: Key::new(parent, id), ..slot });
        }
        Some(slot)
    }

    fn add_name(&mut self, parent: Offset, name: &'static Name, name_id: u32) -> Option<Slot> {
        let namesakes: Vec<Offset> = match self.names.contains_key(name.text()) && name.text() != PROVISIONAL {
            true => {
                self.path(parent).filter(|&node| self.name(node).is_some_and(|own| std::ptr::eq(own, name))).collect()
            }
            false => Vec::new(),
        };
        let fold_into = namesakes.first().filter(|&&nearest| nearest == parent || namesakes.len() >= MOST_LAPS);
        let node = match fold_into {
            Some(&open) => open,
            None => self.add_node(parent, name, name_id)?,
        };
        let slot = Slot { key: Key::new(parent, name_id), node, folded: fold_into.is_some() };
        self.insert(slot);
        Some(slot)
    }

    pub fn name(&self, node: Offset) -> Option<&'static Name> {
        self.name_of_node.get(&node).copied()
    }

    fn add_node(&mut self, parent: Offset, name: &'static Name, name_id: u32) -> Option<Offset> {
        let depth = self.node(parent).depth.load(Relaxed) + 1;
        if depth > DEEPEST || self.name_of_node.len() >= MOST_NODES {
            return None;
        }
        let (offset, [node]) = self.supply.allocate::<Node>(1)? else { return None };
        self.supply.write_text(name.text(), &node.name)?;
        node.cells.store(self.supply.allocate::<CounterCell>(self.record.counters.load(Relaxed) as usize)?.0, Relaxed);
        node.parent.store(parent, Relaxed);
        node.depth.store(depth, Relaxed);
        node.shortest.store(u64::MAX, Relaxed);
        let is_scratch =
            parent == self.scratch_root || depth == 2 && self.node(parent).parent.load(Relaxed) == self.scratch_root;
        if self.hide_if_provisional(offset, parent, name) {
            node.clear();
        } else if !is_scratch {
            node.older.store(self.record.newest_node.load(Relaxed), Relaxed);
            self.record.newest_node.store(offset, Release);
        }
        self.depth = self.depth.max(depth);
        self.names.entry(name.text()).or_insert(name_id);
        self.name_of_node.insert(offset, name);
        Some(offset)
    }

    fn insert(&mut self, slot: Slot) {
        self.keys += 1;
        if self.keys > self.slots.len() / 4 {
            let larger = vec![FREE; 2 * self.slots.len()];
            let old = std::mem::replace(&mut self.slots, larger);
            old.iter().filter(|slot| slot.node != 0).for_each(|&slot| self.place(slot));
            self.outgrown.push(old);
        }
        self.place(slot);
    }

    fn place(&mut self, slot: Slot) {
        // SAFETY: `self` is alive.
        let (index, _) = unsafe { self.slots().probe(slot.key) };
        self.slots[index] = slot;
    }

    /// The histogram's word for `bucket`, if its block exists.
    #[inline]
    pub fn bucket(&self, node: &Node, bucket: Bucket) -> Option<&'static AtomicU64> {
        self.supply.arena.slice(node.octaves[bucket.octave()].load(Relaxed), Bucket::PER_OCTAVE)?.get(bucket.step())
    }

    #[cold]
    pub fn add_bucket(&mut self, node: &Node, bucket: Bucket) -> Option<&'static AtomicU64> {
        let (offset, block) = self.supply.allocate::<AtomicU64>(Bucket::PER_OCTAVE)?;
        node.octaves[bucket.octave()].store(offset, Release);
        block.get(bucket.step())
    }
}
