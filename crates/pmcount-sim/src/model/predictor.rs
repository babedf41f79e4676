//! The predictors of conditional branches, indirect branches and returns.

use std::hint::select_unpredictable;

use super::record::{Kind, site};
use super::stream::Stage;
use super::vectors::{CHUNK, Chunk, Isa};

/// A table of the direction predictor has this many bits of index.
pub(super) const DIRECTION_BITS: u32 = 12;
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

/// Mixes a branch with the latest 8, 24 and 64 outcomes, the newest of which is the top bit of `recent`. In each
/// result the high bits pick an entry, and the bits below them tag it.
#[inline(always)]
pub(super) fn situations(branch: u32, recent: u32, older: u32) -> [u32; 3] {
    let mix = |value: u32, odd: u32| {
        let product = value.wrapping_mul(odd);
        product ^ product >> 15
    };
    let long = mix(older, 0x85eb_ca6b) ^ recent;
    [recent >> 24, recent >> 8, long].map(|history| (mix(history, 0xc2b2_ae35) ^ branch).wrapping_mul(0x9e37_79b1))
}

/// A small TAGE: a table of counters by branch, overruled by the tagged table with the longest history that knows
/// the situation. A miss makes an entry in the table with the next longer history.
pub(super) struct Directions {
    /// The untagged table, the tagged ones, and a spare entry for writes that are to have no effect.
    entries: Box<[u16; SPARE + 1]>,
    history: u64,
}

const TABLES: usize = 4;
const SPARE: usize = TABLES << DIRECTION_BITS;
// An entry is a tag, two clear bits and a counter, whose top bit is the prediction.
const TAG: u16 = !0x1f;
const RANK: u16 = 0x18;
const COUNTER: u16 = 7;

impl Directions {
    pub(super) fn new() -> Self {
        Self { entries: zeroed(), history: 0 }
    }
}

impl Stage for Directions {
    #[inline(always)]
    fn step(&mut self, _: impl Isa, records: &Chunk, length: usize) -> u64 {
        let outcomes = records.iter().enumerate().fold(0, |bits, (index, record)| bits | (record & 1) << index);
        let timeline = u128::from(outcomes) << 64 | u128::from(self.history);
        self.history = (timeline >> length) as u64;

        // No table is read here, so this becomes vector code. An ideal entry is sure of the real outcome, and has its
        // table's rank in the clear bits.
        let mut indices = [[SPARE as u16; CHUNK]; TABLES + 1];
        let mut ideals = [[0; CHUNK]; TABLES + 1];
        for half in 0..2 {
            let word = |place: usize| (timeline >> (32 * (half + place))) as u32;
            let words = [word(0), word(1), word(2)];
            for lane in 0..32 {
                let position = 32 * half + lane;
                let window = |place: usize| words[place] >> lane | words[place + 1] << 1 << (31 - lane);
                let payload = records[position] as u32;
                let (branch, sure) = (payload >> 8, (payload as u16 & 1) * COUNTER);
                indices[0][position] = (branch % (1 << DIRECTION_BITS)) as u16;
                ideals[0][position] = RANK | sure;
                for (table, situation) in (1..TABLES).zip(situations(branch, window(1), window(0))) {
                    indices[table][position] =
                        ((table as u32) << DIRECTION_BITS | situation >> (32 - DIRECTION_BITS)) as u16;
                    ideals[table][position] = (situation >> 4) as u16 & TAG | (RANK - 8 * table as u16) | sure;
                }
            }
        }

        let (entries, mut missed) = (self.entries.as_mut_ptr(), 0);
        for position in 0..length.min(CHUNK) {
            // SAFETY: every index is at most `SPARE`.
            let entry = |table: usize| unsafe { &mut *entries.add(indices[table][position].into()) };
            // The least difference from the ideal is that of the longest history whose tag is right.
            let difference = |table: usize| u32::from(*entry(table) ^ ideals[table][position]);
            let least = difference(0).min(difference(1)).min(difference(2).min(difference(3))) as u16;
            if least & COUNTER != 0 {
                let provider = usize::from((!least & RANK) >> 3);
                let wrong = least & 4 != 0;
                *entry(provider) = ideals[provider][position] & !RANK ^ ((least & COUNTER) - 1);
                *entry(select_unpredictable(wrong, provider + 1, TABLES)) = ideals[provider + 1][position] & !RANK ^ 3;
                missed |= u64::from(wrong) << position;
            }
        }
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
    fn step(&mut self, _: impl Isa, records: &Chunk, length: usize) -> u64 {
        let (entries, mut history, mut missed) = (&mut *self.entries, self.history, 0);
        for (position, &record) in records[..length].iter().enumerate() {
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
    fn step(&mut self, _: impl Isa, records: &Chunk, length: usize) -> u64 {
        let (mut depth, mut missed) = (self.depth, 0);
        for (position, &record) in records[..length].iter().enumerate() {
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
