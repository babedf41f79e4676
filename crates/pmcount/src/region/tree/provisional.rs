//! Nodes that wait for their name. A call and all inside it are totalled out of sight, and moved when it has one.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::Tree;
use crate::arena::{Bucket, Node, Offset, add};
use crate::region::names::Name;
use crate::region::process;
use crate::region::unnamed::PROVISIONAL;

impl Tree {
    /// Takes note of a new node, and says whether reports must not see it.
    pub(super) fn hide_if_provisional(&mut self, node: Offset, parent: Offset, name: &Name) -> bool {
        let siblings = self.hidden.get_mut(&parent).map(|siblings| siblings.push(node));
        let hidden = siblings.is_some() || name.text() == PROVISIONAL;
        if hidden {
            self.hidden.insert(node, Vec::new());
        }
        hidden
    }

    #[cfg(windows)]
    pub fn is_hidden(&self, node: Offset) -> bool {
        self.hidden.contains_key(&node)
    }

    pub fn is_provisional(&self, node: Offset) -> bool {
        self.name(node).is_some_and(|name| name.text() == PROVISIONAL)
    }

    /// Moves the totals of the hidden node `from`, and of those below it, to the region `name` under `parent`.
    /// `moving` hears of each node first, and of where its counts go, if anywhere.
    pub fn transplant(
        &mut self,
        from: Offset,
        parent: Offset,
        name: &'static Name,
        moving: &mut impl FnMut(&Self, Offset, Option<Offset>),
    ) {
        let source = self.node(from);
        let extras = source.extras.zip(&source.extras, |word, _| word.load(Relaxed));
        let calls = source.calls() + extras.skipped_calls + extras.folded_calls;
        if calls + extras.unfinished_calls == 0 {
            return;
        }
        let slot = self.find(parent, &name.site).or_else(|| self.add(parent, &name.site));
        let target = slot.filter(|slot| !slot.folded).map(|slot| slot.node);
        for index in 0..self.hidden.get(&from).map_or(0, Vec::len) {
            let child = self.hidden[&from][index];
            if let Some(name) = self.name(child) {
                self.transplant(child, target.unwrap_or(parent), name, moving);
            }
        }
        moving(self, from, target);
        let target = target.map(|target| self.node(target));
        self.move_histogram(source, target);
        match (target, slot) {
            (Some(target), _) => target.absorb(source, || {
                // Late counts never reach a hidden node, and another thread may be adding the target's.
                let cells = self.cells(target).iter().zip(self.cells(source)).filter(|_| cfg!(not(windows)));
                cells.for_each(|(total, more)| total.absorb(more));
            }),
            (None, Some(folded)) => {
                add(&self.node(folded.node).extras.folded_calls, calls);
                add(&self.node(folded.node).extras.resumptions, extras.resumptions);
            }
            (None, None) => (0..calls).for_each(|_| process::count_unrecorded()),
        }
        source.clear();
        self.cells(source).iter().for_each(|cell| cell.clear());
    }

    /// A node's latest call is not in its histogram yet. The source's becomes the target's.
    fn move_histogram(&mut self, source: &Node, target: Option<&Node>) {
        if let Some(target) = target.filter(|target| target.calls() > 0 && source.calls() > 0) {
            self.add_to_bucket(target, Bucket::of(target.latest.load(Relaxed)), 1);
        }
        for (octave, block) in source.octaves.iter().enumerate().filter(|_| source.calls() > 1) {
            let block = self.supply.arena.slice::<AtomicU64>(block.load(Relaxed), Bucket::PER_OCTAVE);
            for (step, calls) in block.unwrap_or_default().iter().enumerate() {
                if let Some(target) = target.filter(|_| calls.load(Relaxed) > 0) {
                    self.add_to_bucket(target, Bucket::at(octave, step), calls.load(Relaxed));
                }
                calls.store(0, Relaxed);
            }
        }
    }

    fn add_to_bucket(&mut self, node: &Node, bucket: Bucket, calls: u64) {
        if let Some(total) = self.bucket(node, bucket).or_else(|| self.add_bucket(node, bucket)) {
            add(total, calls);
        }
    }
}
