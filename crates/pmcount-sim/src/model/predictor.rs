//! The predictors of conditional branches, indirect branches and returns.

use std::hint::select_unpredictable;

use super::record::{Kind, site};
use super::stream::Stage;
use super::vectors::Isa;

/// A table of the direction predictor has this many bits of index.
pub(super) const DIRECTION_BITS: u32 = 12;
/// How many earlier outcomes each tagged table of the direction predictor looks at.
pub(super) const OUTCOME_HISTORIES: [u32; 3] = [8, 24, 64];
/// A table of the target predictor has this many bits of index.
pub(super) const TARGET_BITS: u32 = 11;
/// How many earlier targets each tagged table of the target predictor looks at.
pub(super) const TARGET_HISTORIES: [u32; 2] = [2, 8];
pub(super) const RETURN_STACK_DEPTH: usize = 32;

/// Mixes a branch with the latest `length` bits of history. The high bits pick an entry, and lower ones tag it.
#[inline(always)]
pub(super) fn context(branch: u32, history: u64, length: u32) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    if length <= 32 {
        ((history & ((1 << length) - 1)) << 32 | u64::from(branch)).rotate_left(32).wrapping_mul(ODD)
    } else {
        let mixed = (history << (64 - length)).wrapping_mul(0xd6e8_feb8_6665_9fd9);
        (mixed.rotate_left(32) ^ u64::from(branch)).wrapping_mul(ODD)
    }
}

/// The byte that a target adds to the history of targets.
#[inline(always)]
pub(super) fn target_digest(target: u32) -> u64 {
    u64::from(target.wrapping_mul(0x9e37_79b1) >> 24)
}

fn zeroed<T: Clone + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].into_boxed_slice().try_into().ok().expect("the length is N")
}

/// A small TAGE: a table of counters by branch, overruled by the tagged table with the longest history that knows
/// the situation. A miss makes an entry in the table with the next longer history.
pub(super) struct Directions {
    /// The untagged table, then the tagged ones. An entry is a tag above a three-bit counter.
    entries: Box<[u16; 4 << DIRECTION_BITS]>,
    history: u64,
}

impl Directions {
    pub(super) fn new() -> Self {
        Self { entries: zeroed(), history: 0 }
    }
}

impl Stage for Directions {
    #[inline(always)]
    fn step<const N: usize>(&mut self, _: impl Isa, records: [u64; N]) -> u64 {
        let (entries, mut history, mut missed) = (&mut *self.entries, self.history, 0);
        for (position, record) in records.into_iter().enumerate() {
            let (branch, taken) = (record as u32 >> 8, record as u16 & 1);
            let slot = |table: usize| {
                let context = context(branch, history, OUTCOME_HISTORIES[table]);
                (
                    (table + 1) << DIRECTION_BITS | (context >> (64 - DIRECTION_BITS)) as usize,
                    (context >> 32) as u16 & !7,
                )
            };
            let mut provider = branch as usize % (1 << DIRECTION_BITS);
            let mut entry = entries[provider];
            for table in 0..OUTCOME_HISTORIES.len() {
                let (index, tag) = slot(table);
                let known = entries[index] ^ tag < 8;
                provider = select_unpredictable(known, index, provider);
                entry = select_unpredictable(known, entries[index], entry);
            }
            if entry & 7 != 7 * taken {
                entries[provider] = entry.wrapping_add(2 * taken).wrapping_sub(1);
                if entry >> 2 & 1 != taken {
                    missed |= 1 << position;
                    let longer = provider >> DIRECTION_BITS;
                    if longer < OUTCOME_HISTORIES.len() {
                        let (index, tag) = slot(longer);
                        entries[index] = tag | (3 + taken);
                    }
                }
            }
            history = history << 1 | u64::from(taken);
        }
        self.history = history;
        missed
    }
}

/// The same scheme for targets: a branch's last one, overruled by what followed the same earlier targets.
pub(super) struct Targets {
    /// The untagged table, then the tagged ones. An entry is a tag above a target.
    entries: Box<[u64; 3 << TARGET_BITS]>,
    history: u64,
}

impl Targets {
    pub(super) fn new() -> Self {
        Self { entries: zeroed(), history: 0 }
    }
}

impl Stage for Targets {
    #[inline(always)]
    fn step<const N: usize>(&mut self, _: impl Isa, records: [u64; N]) -> u64 {
        let (entries, mut history, mut missed) = (&mut *self.entries, self.history, 0);
        for (position, record) in records.into_iter().enumerate() {
            if Kind::of(record) == Kind::Surprise {
                missed |= 1 << position;
                continue;
            }
            let (branch, target) = (site(record), record as u32);
            let slot = |table: usize| {
                let context = context(branch, history, 8 * TARGET_HISTORIES[table]);
                ((table + 1) << TARGET_BITS | (context >> (64 - TARGET_BITS)) as usize, context >> 32)
            };
            let mut provider = (context(branch, 0, 0) >> (64 - TARGET_BITS)) as usize;
            let mut entry = entries[provider];
            for table in 0..TARGET_HISTORIES.len() {
                let (index, tag) = slot(table);
                let known = entries[index] >> 32 == tag;
                provider = select_unpredictable(known, index, provider);
                entry = select_unpredictable(known, entries[index], entry);
            }
            if entry as u32 != target {
                missed |= 1 << position;
                entries[provider] = entry >> 32 << 32 | u64::from(target);
                let longer = provider >> TARGET_BITS;
                if longer < TARGET_HISTORIES.len() {
                    let (index, tag) = slot(longer);
                    entries[index] = tag << 32 | u64::from(target);
                }
            }
            history = history << 8 | target_digest(target);
        }
        self.history = history;
        missed
    }
}

/// A ring of return addresses, so that deep calls overwrite the oldest.
#[derive(Default)]
pub(super) struct Returns {
    ring: [u32; RETURN_STACK_DEPTH],
    depth: usize,
}

impl Stage for Returns {
    #[inline(always)]
    fn step<const N: usize>(&mut self, _: impl Isa, records: [u64; N]) -> u64 {
        let (mut depth, mut missed) = (self.depth, 0);
        for (position, record) in records.into_iter().enumerate() {
            let (returns, address) = (record >> 61 & 1 == 1, record as u32);
            let index = depth.wrapping_sub(returns.into());
            let slot = &mut self.ring[index % RETURN_STACK_DEPTH];
            missed |= u64::from(returns & (*slot != address)) << position;
            *slot = select_unpredictable(returns, *slot, address);
            depth = index.wrapping_add((!returns).into());
        }
        self.depth = depth;
        missed
    }
}
