//! The predictors of indirect branches and returns.

use std::hint::select_unpredictable;

use super::directions::{mix, zeroed};
use super::record::MAX_SITES;
use super::stream::{Stage, first};
use super::vectors::{CHUNK, Chunk, Isa};

/// A table has this many bits of index.
pub(super) const TARGET_BITS: u32 = 11;
/// How many earlier targets the longest history has.
const PATH: usize = 8;
pub(super) const RETURN_STACK_DEPTH: usize = 32;

/// The byte that a target adds to the history of targets.
#[inline(always)]
pub(super) fn digest(target: u32) -> u32 {
    target.wrapping_mul(0x9e37_79b1) >> 24
}

/// Mixes a branch with none, 2 and 8 of the latest digests, the newest of which is the top byte of `recent`. Each
/// result is a tag, whose high bits pick an entry.
#[inline(always)]
pub(super) fn contexts(branch: u32, recent: u32, older: u32) -> [u32; 3] {
    [0, recent >> 16, mix(older, 0x85eb_ca6b) ^ recent]
        .map(|history| (mix(history, 0xc2b2_ae35) ^ branch).wrapping_mul(0x9e37_79b1))
}

/// A branch's last target, overruled by what followed the same earlier targets. A miss makes an entry in the table
/// with the next longer history.
pub(super) struct Targets {
    /// The untagged table, then the tagged ones. An entry is a tag and a target.
    entries: Box<[[u32; 2]; 3 << TARGET_BITS]>,
    /// The digests of the latest targets, oldest first.
    path: [u32; PATH],
}

impl Targets {
    pub(super) fn new() -> Self {
        Self { entries: zeroed(), path: [0; PATH] }
    }
}

impl Stage for Targets {
    #[inline(always)]
    fn step(&mut self, isa: impl Isa, records: &Chunk, length: usize) -> u64 {
        // No table is read here, so this becomes vector code.
        let (length, [targets, branches]) = (length.min(CHUNK), isa.halves(records));
        let mut path = [0; PATH + CHUNK];
        path[..PATH].copy_from_slice(&self.path);
        path[PATH..].iter_mut().zip(&targets).for_each(|(slot, &target)| *slot = digest(target));
        self.path.copy_from_slice(&path[length..][..PATH]);
        let mut tags = [[0; CHUNK]; 3];
        for position in 0..CHUNK {
            let word = |start: usize| (0..4).fold(0, |word, byte| word | path[position + start + byte] << (8 * byte));
            [tags[0][position], tags[1][position], tags[2][position]] =
                contexts(branches[position] % MAX_SITES, word(4), word(0));
        }

        let (entries, mut missed) = (&mut *self.entries, 0);
        for (position, &target) in targets[..length].iter().enumerate() {
            let tag = |table: usize| tags[table][position];
            let index = |table: usize| table << TARGET_BITS | (tag(table) >> (32 - TARGET_BITS)) as usize;
            let knows = |table: usize| entries[index(table)][0] == tag(table);
            let predicted = |table: usize| entries[index(table)][1];
            let shorter = select_unpredictable(knows(1), predicted(1), predicted(0));
            if select_unpredictable(knows(2), predicted(2), shorter) != target {
                missed |= 1 << position;
                let provider = select_unpredictable(knows(2), 2, usize::from(knows(1)));
                for table in [provider, 2.min(provider + 1)] {
                    entries[index(table)] = [tag(table), target];
                }
            }
        }
        missed
    }
}

/// A ring of return addresses, so that deep calls overwrite the oldest. A return leaves its target in its slot.
#[derive(Default)]
pub(super) struct Returns {
    ring: [u32; RETURN_STACK_DEPTH],
    depth: u32,
}

impl Stage for Returns {
    #[inline(always)]
    fn step(&mut self, isa: impl Isa, records: &Chunk, length: usize) -> u64 {
        let [addresses, tags] = isa.halves(records);
        // Minus one for a return, and zero for a call.
        let steps = tags.map(|tag| ((tag << 2) as i32 >> 31) as u32);
        let (mut depth, mut predicted) = (self.depth, [0; CHUNK]);
        for position in 0..length.min(CHUNK) {
            let slot = &mut self.ring[depth.wrapping_add(steps[position]) as usize % RETURN_STACK_DEPTH];
            predicted[position] = std::mem::replace(slot, addresses[position]);
            depth = depth.wrapping_add(steps[position] | 1);
        }
        self.depth = depth;
        let wrong = std::array::from_fn(|index| u16::from(predicted[index] != addresses[index]) & steps[index] as u16);
        !isa.zeros(&wrong) & first(length)
    }
}
