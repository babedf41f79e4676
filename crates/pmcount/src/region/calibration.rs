//! Measures what a region adds to itself and to its parent, on the very path that regions take.

use std::sync::atomic::Ordering::Relaxed;

use super::hot::with_recorder;
use super::recorder::Recorder;
use super::{Region, Site};
use crate::arena::Offset;
use crate::reading::median;

static PARENT: Site = Site::new("calibration");
static CHILD: Site = Site::new("empty");
const CHILDREN: u64 = 4;
const BATCHES: usize = 11;

/// The children are written out, since a loop's instructions would pass for overhead.
#[inline(never)]
fn batch() {
    let _parent = Region::at(&PARENT);
    {
        let _child = Region::at(&CHILD);
    }
    {
        let _child = Region::at(&CHILD);
    }
    {
        let _child = Region::at(&CHILD);
    }
    {
        let _child = Region::at(&CHILD);
    }
}

/// The ticks and each counter's total, of the parent and of the child.
fn totals(recorder: &mut Recorder) -> Option<[Vec<u64>; 2]> {
    let tree = &recorder.tree;
    let parent = tree.find(tree.scratch_root, &PARENT)?.node;
    let of_node = |offset: Offset| {
        let node = tree.node(offset);
        [node.ticks.load(Relaxed)].into_iter().chain(tree.cells(node).iter().map(|cell| cell.read().0.value)).collect()
    };
    Some([of_node(parent), of_node(tree.find(parent, &CHILD)?.node)])
}

/// Runs on a new recorder, before its first region.
pub(super) fn calibrate() {
    with_recorder(|recorder| recorder.current = recorder.tree.scratch_root);
    let after_a_batch = |_| {
        batch();
        with_recorder(totals).flatten()
    };
    let history: Vec<[Vec<u64>; 2]> = (0..=BATCHES).filter_map(after_a_batch).collect();
    with_recorder(|recorder| {
        recorder.current = recorder.tree.root;
        if let Some(late) = &mut recorder.late {
            late.calibrate(CHILDREN);
        }
        for (index, stored) in recorder.tree.overhead().chunks(2).enumerate() {
            let per_batch =
                |node: usize| median(history.windows(2).map(|pair| pair[1][node][index] - pair[0][node][index]));
            let inner = per_batch(1) / CHILDREN;
            let outer = per_batch(0).saturating_sub(inner) / CHILDREN;
            match index.checked_sub(1).and_then(|counter| recorder.exact.get_mut(counter)) {
                Some(exact) => (exact.inner, exact.outer) = (inner, outer),
                None => stored.iter().zip([inner, outer]).for_each(|(word, overhead)| word.store(overhead, Relaxed)),
            }
        }
    });
}
