//! The predictor of conditional branches.

use std::hint::select_unpredictable;

use super::stream::Stage;
use super::vectors::{CHUNK, Chunk, Isa};

/// A table has this many bits of index.
pub(super) const DIRECTION_BITS: u32 = 12;

#[inline(always)]
pub(super) fn mix(value: u32, odd: u32) -> u32 {
    let product = value.wrapping_mul(odd);
    product ^ product >> 15
}

pub(super) fn zeroed<T: Clone + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].into_boxed_slice().try_into().ok().expect("the length is N")
}

/// Mixes a branch with the latest 8, 24 and 64 outcomes, the newest of which is the top bit of `recent`. In each
/// result the high bits pick an entry, and the bits below them tag it.
#[inline(always)]
pub(super) fn situations(branch: u32, recent: u32, older: u32) -> [u32; 3] {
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
    fn step(&mut self, isa: impl Isa, records: &Chunk, length: usize) -> u64 {
        let [payloads, _] = isa.halves(records);
        let outcomes = isa.zeros(&payloads.map(|payload| !payload as u16 & 1));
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
                let payload = payloads[position];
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
