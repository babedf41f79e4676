//! The code cache: its memory, and what is known of each translation in it.

use std::collections::BTreeMap;
use std::ops::Range;

use iced_x86::Instruction;
use rustc_hash::FxHashMap;

use super::Plan;
use super::assembler::{self, Assembler, Condition, JUMP_SIZE, Mem};
use super::classes::{Classes, Weights};
use super::decode::{Emulated, MAX_BLOCK_BYTES};
use super::loans::Loans;
use super::routines::Routines;
use crate::Location;
use crate::engine::context::slot;
use crate::engine::space::CODE_CACHE;
use crate::engine::sys::{PAGE, Pages, READ_WRITE, SysResult};
use crate::model::Kind;

pub const MAX_BLOCKS: usize = 1 << 21;

/// More than one trip to the translator writes to any area.
const MARGIN: u64 = 1 << 20;
const AREA_SIZE: u64 = (CODE_CACHE.end - CODE_CACHE.start) / 4;
const HUGE_PAGE: u64 = 2 << 20;
/// Short programs fill no more of an area than this, and so never pay for clearing a huge page.
const SMALL_PAGES: u64 = 256 << 10;

/// Indirect branches jump through this table by the low 16 bits of their target. Its address must fit in 31 bits.
const TABLE_HINT: u64 = 0x7fe0_0000;
const TABLE_SIZE: u64 = 8 << 16;

/// Enough for a short program, which would otherwise spend a quarter of its page faults on growing vectors.
const USUAL_BLOCKS: usize = 1 << 13;

const NO_BLOCK: u32 = u32::MAX;

/// What a translation is looked up by.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Target {
    pub address: u64,
    /// Whether it is reached from the same line of code, whose fetch need not be traced again.
    pub line_fetched: bool,
    /// What has run on the way there and is not yet counted.
    pub owed: Weights,
    /// The reserved registers that the guest has. It has none when tracing.
    pub returned: u16,
}

impl Target {
    pub fn from_afar(address: u64) -> Self {
        Self { address, line_fetched: false, owed: Weights::NONE, returned: 0 }
    }
}

/// Why translated code came back to the engine.
#[derive(Clone, Copy)]
pub enum Exit {
    /// An indirect branch found no translation of its target.
    Lookup,
    /// The jump that ends at the offset `end` does not yet lead to the translation of `target`.
    Jump { end: u32, target: Target },
    /// The same for a call.
    Call { end: u32, target: Target },
    /// The same, where the jump has replaced the start of a discarded block.
    Forward { end: u32, target: Target },
    /// The same for one way of a conditional branch.
    Fork { index: u32, taken: bool },
    /// The guest has changed the bytes of this block.
    Stale { block: u32 },
    /// The last instruction of this block is the engine's to carry out.
    Emulate { what: Emulated, block: u32, length: u8 },
    /// A gather or a scatter is next, whose addresses the engine must trace.
    Scatter { index: u32 },
}

/// A conditional branch, translated as a branch and then a jump.
pub struct Fork {
    /// Where it goes when it is not taken, and when it is.
    pub targets: [Target; 2],
    pub at: u32,
    pub site: u32,
    pub key: u32,
    pub condition: Condition,
    /// Whether the translated branch is taken when the guest's is not.
    pub inverted: bool,
    pub seen: [bool; 2],
}

#[derive(Clone, Copy)]
pub struct Scatter {
    pub instruction: Instruction,
    pub kind: Kind,
    pub site: u32,
    pub resume: u64,
}

/// A point of translated code at which the guest's state can be recovered.
#[derive(Clone, Copy)]
pub struct Point {
    /// From the start of the block's translation.
    pub offset: u16,
    pub loans: Loans,
}

/// A guest instruction in one block. Its index names it in the trace.
#[derive(Clone, Copy)]
pub struct Site {
    pub point: Point,
    pub weights: Weights,
    pub guest_offset: u8,
}

pub struct Block {
    pub start: u64,
    pub entry: u32,
    pub first_site: u32,
    pub mapping: u32,
    pub next_in_page: u32,
    /// An older translation of the same address.
    pub next_version: u32,
    /// What is not yet counted when it is entered, and when it is left.
    pub owed: Weights,
    pub owed_after: Weights,
    pub returned: u16,
    /// What is borrowed where its counter is bumped, and how many of its instructions come before that.
    pub poll: Loans,
    pub before_poll: u8,
    pub instructions: u8,
    pub length: u8,
    pub line_fetched: bool,
    pub discarded: bool,
}

impl Block {
    pub fn target(&self) -> Target {
        Target { address: self.start, line_fetched: self.line_fetched, owed: self.owed, returned: self.returned }
    }

    pub fn sites(&self) -> Range<u32> {
        self.first_site..self.first_site + u32::from(self.instructions)
    }

    pub fn locate(&self, site: &Site) -> Location {
        Location { mapping: self.mapping, address: self.start + u64::from(site.guest_offset) }
    }

    pub fn end(&self) -> u64 {
        self.start + u64::from(self.length)
    }
}

/// The guest's side of a point in the middle of a block.
pub struct Stop {
    pub pc: u64,
    pub loans: Loans,
    /// The instructions whose count is wrong, and what to add to each.
    pub miscounted: Range<u32>,
    pub correction: i64,
    /// What is missing besides.
    pub owed: Weights,
}

pub struct Cache {
    pub plan: Plan,
    /// Blocks, in the order of [`Self::blocks`].
    pub(super) hot: Assembler,
    /// Code that runs often but not in line.
    pub(super) side: Assembler,
    /// Slow paths and exits.
    pub(super) cold: Assembler,
    pub routines: Routines,
    pub blocks: Vec<Block>,
    pub sites: Vec<Site>,
    pub exits: Vec<Exit>,
    pub scatters: Vec<Scatter>,
    pub(super) forks: Vec<Fork>,
    pub(super) classes: Classes,
    /// The newest block that starts at each address.
    by_start: FxHashMap<u64, u32>,
    /// The newest block that starts in each page.
    by_page: BTreeMap<u64, u32>,
    /// The starts of discarded blocks that lead to the live block at each address.
    pub(super) forwarders: FxHashMap<Target, Vec<u64>>,
    /// Where calls enter blocks, by their entries.
    pub(super) prologues: FxHashMap<u32, u32>,
    pub memory: Pages,
    table: Pages,
    capacity: u64,
}

impl Cache {
    pub fn new(plan: Plan, capacity: u64) -> SysResult<Self> {
        let memory = Pages::zeroed(CODE_CACHE.start, 3 * AREA_SIZE, READ_WRITE | libc::PROT_EXEC)?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
        let table = Pages::map(TABLE_HINT, TABLE_SIZE, READ_WRITE, flags | libc::MAP_32BIT, -1)?;
        for area in 0..3 {
            let _ = memory.advise(area * AREA_SIZE + HUGE_PAGE, AREA_SIZE - HUGE_PAGE, libc::MADV_HUGEPAGE);
        }
        let mut cache = Self {
            plan,
            hot: Assembler { at: 0 },
            side: Assembler { at: 0 },
            cold: Assembler { at: 0 },
            routines: Routines::new(&mut Assembler { at: memory.start }, plan, table.start),
            blocks: Vec::with_capacity(USUAL_BLOCKS),
            sites: Vec::with_capacity(4 * USUAL_BLOCKS),
            exits: Vec::with_capacity(USUAL_BLOCKS),
            scatters: Vec::new(),
            forks: Vec::with_capacity(USUAL_BLOCKS),
            classes: Classes::default(),
            by_start: FxHashMap::default(),
            by_page: BTreeMap::new(),
            forwarders: FxHashMap::default(),
            prologues: FxHashMap::default(),
            memory,
            table,
            capacity: capacity.min(AREA_SIZE - HUGE_PAGE - MARGIN),
        };
        cache.clear();
        Ok(cache)
    }

    fn area_start(&self, area: u64) -> u64 {
        // With no trace, the last two areas hardly run, and need no huge pages.
        let small_pages = if area == 0 || self.plan.traces() { SMALL_PAGES } else { HUGE_PAGE };
        self.memory.start + area * AREA_SIZE + HUGE_PAGE - small_pages
    }

    /// Forgets every translation. No thread may be in one, nor hold an address or a site of one.
    pub fn clear(&mut self) {
        [self.hot, self.side, self.cold] = [0, 1, 2].map(|area| Assembler { at: self.area_start(area) });
        self.blocks.clear();
        self.sites.clear();
        self.exits.clear();
        self.exits.push(Exit::Lookup);
        self.scatters.clear();
        self.forks.clear();
        self.classes = Classes::default();
        self.by_start.clear();
        self.by_page.clear();
        self.forwarders.clear();
        self.prologues.clear();
        self.routines.forget_lazy_ones();
        // SAFETY: the table is ours, and no thread is using it.
        unsafe { std::slice::from_raw_parts_mut(self.table.start as *mut u64, 1 << 16) }.fill(self.routines.missed);
    }

    pub fn is_full(&self) -> bool {
        let mut areas = [&self.hot, &self.side, &self.cold].into_iter().zip(0..);
        areas.any(|(code, area)| code.at - self.area_start(area) > self.capacity)
            || self.classes.room().min(MAX_BLOCKS - self.blocks.len()) < 128
    }

    /// Whether the guest would damage the cache by mapping or unmapping `range`.
    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        [&self.memory, &self.table].iter().any(|ours| range.start < ours.start + ours.length && ours.start < range.end)
    }

    pub(super) fn address(&self, offset: u32) -> u64 {
        self.memory.start + u64::from(offset)
    }

    pub(super) fn offset(&self, address: u64) -> u32 {
        (address - self.memory.start) as u32
    }

    pub(super) fn table_entry(&self, target: u64) -> u64 {
        self.table.start + 8 * (target & 0xffff)
    }

    /// The live translations of the block at `address`, from the newest.
    pub(super) fn versions(&self, address: u64) -> impl Iterator<Item = &Block> + Clone {
        let newest = self.by_start.get(&address).and_then(|&index| self.blocks.get(index as usize));
        std::iter::successors(newest, |block| self.blocks.get(block.next_version as usize))
    }

    pub(super) fn find(&self, target: Target) -> Option<u64> {
        self.versions(target.address).find(|block| block.target() == target).map(|block| self.address(block.entry))
    }

    pub(super) fn add(&mut self, mut block: Block) {
        let index = self.blocks.len() as u32;
        block.next_in_page = self.by_page.insert(block.start / PAGE, index).unwrap_or(NO_BLOCK);
        block.next_version = self.by_start.insert(block.start, index).unwrap_or(NO_BLOCK);
        self.blocks.push(block);
    }

    /// Removes the jump that ends the newest block, but leaves that long enough to be discarded.
    pub(super) fn take_back_jump(&mut self) {
        self.hot.at -= JUMP_SIZE;
        let entry = self.address(self.blocks.last().expect("a jump belongs to a block").entry);
        self.hot.nop((entry + JUMP_SIZE).saturating_sub(self.hot.at));
    }

    /// Takes a block out of the versions of its address.
    fn unlist(&mut self, index: u32) {
        let Block { start, next_version: older, .. } = self.blocks[index as usize];
        let mut link = self.by_start.get_mut(&start).expect("a live block is listed");
        while *link != index {
            let newer = *link as usize;
            link = &mut self.blocks[newer].next_version;
        }
        *link = older;
    }

    /// Code that leaves for the engine, from the state between blocks.
    pub(super) fn exit_stub(&mut self, exit: Exit) -> u64 {
        let stub = self.cold.at;
        self.cold.store_dword(Mem::slot(slot!(exit)), self.exits.len() as u32);
        self.cold.jump(self.routines.leave);
        self.exits.push(exit);
        stub
    }

    /// The same, from the state in which the translation of `target` is entered.
    pub(super) fn exit_towards(&mut self, target: Target, exit: Exit) -> u64 {
        let (stub, tracing) = (self.cold.at, self.plan.traces());
        Loans::on_entry(tracing, target.returned).become_as(&mut self.cold, Loans::between_blocks(tracing));
        self.exit_stub(exit);
        stub
    }

    /// The pages in which a block that overlaps `range` may start.
    fn pages_of(range: &Range<u64>) -> Range<u64> {
        range.start.saturating_sub(MAX_BLOCK_BYTES as u64) / PAGE..range.end.div_ceil(PAGE)
    }

    /// The blocks of one page, from its newest.
    fn chain(&self, newest: u32) -> impl Iterator<Item = u32> {
        std::iter::successors(Some(newest), |&index| {
            Some(self.blocks[index as usize].next_in_page).filter(|&next| next != NO_BLOCK)
        })
    }

    fn live_blocks_in(&self, range: &Range<u64>) -> impl Iterator<Item = u32> {
        self.by_page.range(Self::pages_of(range)).flat_map(|(_, &newest)| self.chain(newest)).filter(|&index| {
            let block = &self.blocks[index as usize];
            !block.discarded && block.start < range.end && range.start < block.end()
        })
    }

    pub fn has_code_in(&self, range: &Range<u64>) -> bool {
        self.live_blocks_in(range).next().is_some()
    }

    /// Discards the translations of these whole pages. No other thread may be running.
    pub fn discard_range(&mut self, range: &Range<u64>) {
        for block in self.live_blocks_in(range).collect::<Vec<_>>() {
            self.discard(block);
        }
        let emptied: Vec<_> = self.by_page.range(range.start / PAGE..range.end / PAGE).map(|(&page, _)| page).collect();
        for page in emptied {
            self.by_page.remove(&page);
        }
    }

    /// Turns the start of a block into a jump to whatever replaces it, so that links to it need not be found.
    pub(super) fn discard(&mut self, index: u32) {
        let block = &mut self.blocks[index as usize];
        if std::mem::replace(&mut block.discarded, true) {
            return;
        }
        let (target, entry) = (block.target(), block.entry);
        self.unlist(index);
        self.prologues.remove(&entry);
        // Older versions are cut loose too. Left to lead here, they would form an ever longer chain.
        for at in self.forwarders.remove(&target).unwrap_or_default().into_iter().chain([self.address(entry)]) {
            let stub = self.exit_towards(target, Exit::Forward { end: self.offset(at + JUMP_SIZE), target });
            assembler::overwrite_with_jump(at, stub);
        }
    }

    /// Where in the guest a site is.
    pub fn locate(&self, site: u32) -> Location {
        self.block_of(site).locate(&self.sites[site as usize])
    }

    pub fn block_index(&self, site: u32) -> u32 {
        self.blocks.partition_point(|block| block.first_site <= site) as u32 - 1
    }

    pub fn block_of(&self, site: u32) -> &Block {
        &self.blocks[self.block_index(site) as usize]
    }

    /// Recovers the guest's side of a fault at `address`, either in a block's counter or in a guest instruction.
    pub fn stop_at(&self, address: u64, at_poll: bool) -> Option<Stop> {
        let offset = self.offset(address);
        let block = self.blocks[..self.blocks.partition_point(|block| block.entry <= offset)].last()?;
        let Range { start: first, end } = block.sites();
        let sites = &self.sites[first as usize..end as usize];
        let (done, loans) = if at_poll {
            (block.before_poll.into(), block.poll)
        } else {
            let within = u16::try_from(offset - block.entry).ok()?;
            let index = sites.iter().rposition(|site| site.point.offset <= within)?;
            (index, sites[index].point.loans)
        };
        let counted = !at_poll && done >= block.before_poll.into();
        let next = first + done as u32;
        let (miscounted, correction, owed) =
            if counted { (next..end, -1, block.owed_after) } else { (first..next, 1, block.owed) };
        Some(Stop { pc: block.locate(&sites[done]).address, loans, miscounted, correction, owed })
    }
}
