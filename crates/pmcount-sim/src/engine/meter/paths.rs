//! Follows a thread's calls and returns through its trace.

use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::model::{Kind, MAX_SITES};

/// Beyond this many, new calls are charged to their caller.
const MAX_FRAMES: usize = 1 << 20;
/// A frame further below the stack pointer than this is taken to be on another stack.
const SAME_STACK: u32 = 16 << 20;

/// A tally with more entries than this keeps a path only if it has one part in `FINEST_SHARE` of the total.
const MAX_WHOLE_PATHS: usize = 200_000;
const FINEST_SHARE: u64 = 1_000_000;

/// The models never see these records. They pass for surprises, with a site above any real one.
const SITES_PER_KIND: u32 = MAX_SITES / 8;

/// The frame of code that no call led to.
pub const ROOT: u32 = 0;

#[derive(Clone, Copy)]
pub enum PathRecord {
    /// A block has run. The payload is its index.
    Block = 1,
    /// The payload of the rest is the stack pointer: before a call, before a return, at a signal handler's start.
    Call,
    Return,
    Signal,
}

impl PathRecord {
    pub fn tag(self, site: u32) -> u32 {
        Kind::Surprise.tag(self as u32 * SITES_PER_KIND + site)
    }

    /// The kind and the site of a record, if it is one of these.
    #[inline]
    pub fn of(record: u64) -> Option<(Self, u32)> {
        let tag = ((record >> 32) as u32).wrapping_sub(Self::Block.tag(0));
        let kind = *[Self::Block, Self::Call, Self::Return, Self::Signal].get((tag / SITES_PER_KIND) as usize)?;
        Some((kind, tag % SITES_PER_KIND))
    }
}

pub struct Node {
    pub caller: u32,
    /// None once the code cache has been emptied.
    pub site: Option<u32>,
}

pub struct CallTree {
    /// A caller comes before its callees.
    pub nodes: Vec<Node>,
    callees: FxHashMap<(u32, u32), u32>,
    /// Each call in progress: where its return address is, and its node.
    stack: Vec<(u32, u32)>,
}

impl Default for CallTree {
    fn default() -> Self {
        Self { nodes: vec![Node { caller: ROOT, site: None }], callees: FxHashMap::default(), stack: Vec::new() }
    }
}

impl CallTree {
    pub fn current(&self) -> u32 {
        self.stack.last().map_or(ROOT, |&(_, node)| node)
    }

    /// Leaves the call whose return address is at `slot`, and those that `longjmp` or an exception left before.
    pub fn unwind_to(&mut self, slot: u32) {
        while let Some((left, _)) = self.stack.pop_if(|(top, _)| slot.wrapping_sub(*top) < SAME_STACK) {
            if left == slot {
                break;
            }
        }
    }

    pub fn call(&mut self, site: u32, stack_pointer: u32) {
        let slot = stack_pointer.wrapping_sub(8);
        self.unwind_to(slot);
        let (caller, nodes) = (self.current(), &mut self.nodes);
        let callee = *self.callees.entry((caller, site)).or_insert_with(|| {
            // Recursion folds onto itself, or a tree of calls would have a path for each of them.
            let mut path =
                std::iter::successors(Some(caller), |&node| (node != ROOT).then(|| nodes[node as usize].caller));
            path.find(|&node| nodes[node as usize].site == Some(site)).unwrap_or_else(|| {
                if nodes.len() == MAX_FRAMES {
                    return caller;
                }
                nodes.push(Node { caller, site: Some(site) });
                nodes.len() as u32 - 1
            })
        });
        self.stack.push((slot, callee));
    }

    /// A handler counts as part of the function that it interrupted, on whatever stack.
    pub fn signal(&mut self, slot: u32) {
        self.stack.push((slot, self.current()));
    }

    /// Bounds a tally by moving each small count towards the root, until it has joined enough others of its key.
    /// Says whether it had to.
    pub fn shorten<K: Copy + Ord + Hash>(&self, tally: &mut FxHashMap<(u32, K), u64>) -> bool {
        let enough = tally.values().sum::<u64>() / FINEST_SHARE;
        if tally.len() <= MAX_WHOLE_PATHS || enough <= 1 {
            return false;
        }
        let mut by_node = vec![Vec::new(); self.nodes.len()];
        std::mem::take(tally).into_iter().for_each(|((node, key), count)| by_node[node as usize].push((key, count)));
        while let Some(mut entries) = by_node.pop() {
            let node = by_node.len();
            entries.sort_by_key(|&(key, _)| key);
            for equal in entries.chunk_by(|a, b| a.0 == b.0) {
                let (key, count) = (equal[0].0, equal.iter().map(|&(_, count)| count).sum());
                match by_node.get_mut(self.nodes[node].caller as usize).filter(|_| count < enough) {
                    Some(caller) => caller.push((key, count)),
                    None => _ = tally.insert((node as u32, key), count),
                }
            }
        }
        true
    }

    pub fn forget_sites(&mut self) {
        self.callees.clear();
        self.nodes.iter_mut().for_each(|node| node.site = None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shortening_keeps_totals_and_heavy_paths() {
        let mut tree = CallTree::default();
        tree.call(0, 1000);
        let outer = tree.current();
        let mut tally = FxHashMap::default();
        for site in 1..=MAX_WHOLE_PATHS as u32 {
            tree.call(site, 900);
            tally.insert((tree.current(), 'a'), 1);
        }
        tally.extend([((tree.current(), 'b'), 50 * FINEST_SHARE), ((tree.current(), 'c'), 3)]);
        assert!(tree.shorten(&mut tally));
        let kept =
            [((outer, 'a'), MAX_WHOLE_PATHS as u64), ((tree.current(), 'b'), 50 * FINEST_SHARE), ((ROOT, 'c'), 3)];
        assert_eq!(tally, kept.into_iter().collect());
        assert!(!tree.shorten(&mut tally));
    }
}
