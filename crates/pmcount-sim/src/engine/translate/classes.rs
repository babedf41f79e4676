//! Blocks with the same numbers of instructions, branches, loads and stores share a counter.
//!
//! One increment a block then gives all four counts, and a total is a sum over some hundred classes, however large
//! the program is.

use std::cell::Cell;
use std::ops::AddAssign;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};

use rustc_hash::FxHashMap;

use crate::model::{Counter, CounterSet, Counts};

const MAX_INSTRUCTIONS: u8 = 32;
/// A block ends once it has this many loads or stores. One instruction adds at most 32, which `enter` can.
const MAX_ACCESSES: u8 = 24;

/// Short blocks are all alike and follow each other closely. With one counter, each increment would wait for the last.
const SHORT_BLOCK: u8 = 4;
const SHORT_BLOCK_COUNTERS: u32 = 4;

pub const MAX_CLASSES: usize = (MAX_INSTRUCTIONS as usize + SHORT_BLOCK as usize * SHORT_BLOCK_COUNTERS as usize)
    * 2
    * (MAX_ACCESSES as usize + 32).pow(2);

/// How much one run adds to each exact counter.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Weights([u8; 4]);

impl Weights {
    pub fn of_instruction(is_branch: bool, loads: u8, stores: u8) -> Self {
        let mut weights = [0; 4];
        weights[Counter::Instructions as usize] = 1;
        weights[Counter::Branches as usize] = is_branch.into();
        weights[Counter::Loads as usize] = loads;
        weights[Counter::Stores as usize] = stores;
        Self(weights)
    }

    pub fn is_full(self) -> bool {
        self.0[Counter::Instructions as usize] == MAX_INSTRUCTIONS
            || self.0[Counter::Loads as usize].max(self.0[Counter::Stores as usize]) >= MAX_ACCESSES
    }

    /// The counts of `runs` runs. The arithmetic wraps, so that runs can be taken back.
    pub fn times(self, runs: u64) -> Counts {
        Counts(std::array::from_fn(|index| self.0.get(index).map_or(0, |&weight| runs.wrapping_mul(weight.into()))))
    }
}

impl AddAssign for Weights {
    fn add_assign(&mut self, other: Self) {
        self.0 = std::array::from_fn(|index| self.0[index] + other.0[index]);
    }
}

// These only grow, and are read without the translator's lock.
static WEIGHTS: [AtomicU32; MAX_CLASSES] = [const { AtomicU32::new(0) }; MAX_CLASSES];
static IN_USE: AtomicUsize = AtomicUsize::new(0);

/// Numbers the classes as they appear.
#[derive(Default)]
pub struct Classes(FxHashMap<(u32, u32), u32>);

impl Classes {
    pub fn of(&mut self, weights: Weights, block: u32) -> u32 {
        let is_short = weights.0[Counter::Instructions as usize] <= SHORT_BLOCK;
        let (packed, next) = (u32::from_le_bytes(weights.0), self.0.len());
        *self.0.entry((packed, if is_short { block % SHORT_BLOCK_COUNTERS } else { 0 })).or_insert_with(|| {
            WEIGHTS[next].store(packed, Ordering::Relaxed);
            IN_USE.store(next + 1, Ordering::Release);
            next as u32
        })
    }
}

/// The exact counters among `wanted`, from the runs of each class.
pub fn exact_counts(runs: &[Cell<u64>], wanted: CounterSet) -> Counts {
    let weights = &WEIGHTS[..IN_USE.load(Ordering::Acquire)];
    let mut counts = Counts::default();
    for counter in CounterSet::EXACT.iter().filter(|&counter| wanted.contains(counter)) {
        let weight = |packed: &AtomicU32| u64::from((packed.load(Ordering::Relaxed) >> (8 * counter as u32)) as u8);
        counts[counter] = weights.iter().zip(runs).map(|(packed, runs)| weight(packed) * runs.get()).sum();
    }
    counts
}
