//! Turns the raw trace that translated code writes into records for the models.
//!
//! Using the most recent line of a set again changes nothing in an LRU cache. Most accesses are of that kind, and
//! are dropped here. In a raw trace the payload of an access is the low half of its address, not its line, and the
//! top of its site holds its [`Extent`].

use super::Vectors;
#[cfg(target_arch = "x86_64")]
mod passes;
#[cfg(target_arch = "x86_64")]
mod survey;
#[cfg(test)]
mod tests;

use super::record::{Kind, MAX_SITES};
use super::vectors::CHUNK;
#[cfg(target_arch = "x86_64")]
use super::vectors::{avx2::Avx2, avx512::Avx512};

/// One more than the highest site of an access in a raw trace.
pub const MAX_RAW_SITES: u32 = 1 << 22;

const LINE: u32 = 64;
const SETS: u32 = 64;
const EXTENT_BITS: u32 = MAX_SITES - MAX_RAW_SITES;
const BATCH_RECORDS: usize = 16 << 10;

/// How much an access touches.
#[derive(Clone, Copy)]
pub enum Extent {
    /// Up to a line's length.
    Bytes(u8),
    /// The payload is one of four words that give the range of a string instruction: the halves of a pointer before
    /// it, then after it. An instruction has two pointers at most.
    String {
        /// Which pointer.
        second: bool,
        /// Which word.
        word: u8,
    },
}

impl Extent {
    /// The high half of a raw record.
    pub const fn tag(self, kind: Kind, site: u32) -> u32 {
        let code = match self {
            Self::Bytes(size) => size as u32 - 1,
            Self::String { second, word } => LINE + 4 * second as u32 + word as u32,
        };
        kind.tag(code * MAX_RAW_SITES + site)
    }
}

/// The offset of an access's last byte. For a string it is beyond any line.
#[inline(always)]
fn reach(tag: u32) -> u32 {
    (tag & EXTENT_BITS) / MAX_RAW_SITES
}

#[inline(always)]
fn is_access(tag: u32) -> bool {
    tag < Kind::Conditional.tag(0)
}

#[inline(always)]
fn at_address(record: u64, address: u32) -> u64 {
    record >> 32 << 32 | u64::from(address)
}

/// The records that have passed the filter.
pub struct Batch {
    records: Box<[u64]>,
    length: usize,
}

impl Default for Batch {
    fn default() -> Self {
        Self { records: vec![0; BATCH_RECORDS].into(), length: 0 }
    }
}

impl Batch {
    /// Gives the records in the models' form, and leaves the batch empty.
    pub fn take(&mut self) -> &[u64] {
        let records = &mut self.records[..std::mem::take(&mut self.length)];
        #[cfg(target_arch = "x86_64")]
        if Avx2::detect().is_some() {
            // SAFETY: the processor has the feature.
            return unsafe { addresses_to_lines_avx2(records) };
        }
        addresses_to_lines(records)
    }

    #[inline(always)]
    fn push_if(&mut self, wanted: bool, record: u64) {
        self.records[self.length] = record;
        self.length += usize::from(wanted);
    }

    #[inline(always)]
    fn make_room(&mut self, when_full: &mut impl FnMut(&mut Self)) {
        if self.length >= BATCH_RECORDS - 2 * CHUNK {
            when_full(self);
        }
    }
}

#[inline(always)]
fn addresses_to_lines(records: &mut [u64]) -> &[u64] {
    for record in records.iter_mut() {
        let as_line = *record & u64::from(!EXTENT_BITS) << 32 | u64::from(*record as u32 / LINE);
        *record = if *record < Kind::Conditional.record(0, 0) { as_line } else { *record };
    }
    records
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn addresses_to_lines_avx2(records: &mut [u64]) -> &[u64] {
    addresses_to_lines(records)
}

/// What the filter keeps of a line. The low byte is its entry: the set, in the table of data or that of code.
#[inline(always)]
fn key(tag: u32, address: u32) -> u32 {
    const { assert!(Kind::Fetch.tag(0) >> 24 == SETS && Kind::Store.tag(0) < Kind::Fetch.tag(0)) };
    address >> 4 & !0xff | tag >> 24 & SETS | (address / LINE % SETS)
}

/// The key last used at each entry. Branches use one beyond the two tables, to no effect.
struct Recent([u32; 256]);

impl Recent {
    const BRANCH: u32 = 2 * SETS;
    /// No line has this key.
    const NOTHING: u32 = u32::MAX;

    #[inline(always)]
    fn replace(&mut self, key: u32) -> u32 {
        std::mem::replace(&mut self.0[usize::from(key as u8)], key)
    }
}

/// Its output depends on the raw trace alone, not on how that is cut into calls.
pub struct Filter {
    recent: Recent,
    strings: [[u32; 4]; 2],
    vectors: Vectors,
}

impl Filter {
    /// A filter that has seen nothing, and uses no wider instructions than `vectors`.
    pub fn new(vectors: Vectors) -> Self {
        Self { recent: Recent([Recent::NOTHING; 256]), strings: [[0; 4]; 2], vectors }
    }

    /// Adds to `batch` what matters of `raw`. `when_full` must empty it, or swap it for an empty one.
    pub fn run(&mut self, raw: &[u64], batch: &mut Batch, when_full: &mut impl FnMut(&mut Batch)) {
        match self.vectors {
            #[cfg(target_arch = "x86_64")]
            vectors @ (Vectors::Avx2 | Vectors::Avx512) if raw.len() >= CHUNK => {
                match (Avx512::detect(), Avx2::detect()) {
                    // SAFETY: `isa` proves the features that the function enables.
                    (Some(isa), _) if vectors == Vectors::Avx512 => unsafe {
                        self.run_avx512(isa, raw, batch, when_full)
                    },
                    // SAFETY: as above.
                    (_, Some(isa)) => unsafe { self.run_avx2(isa, raw, batch, when_full) },
                    _ => self.one_by_one(raw, batch, when_full),
                }
            }
            _ => self.one_by_one(raw, batch, when_full),
        }
    }

    #[inline(never)]
    fn one_by_one(&mut self, raw: &[u64], batch: &mut Batch, when_full: &mut impl FnMut(&mut Batch)) {
        for &record in raw {
            batch.make_room(when_full);
            let (tag, address) = ((record >> 32) as u32, record as u32);
            let reach = reach(tag);
            if !is_access(tag) {
                batch.push_if(true, record);
            } else if let Some(code) = reach.checked_sub(LINE) {
                self.string(record, code as usize, batch, when_full);
            } else {
                self.touch(record, address, batch);
                if address % LINE + reach >= LINE {
                    self.touch(record, address.wrapping_add(reach), batch);
                }
            }
        }
    }

    #[inline(always)]
    fn touch(&mut self, record: u64, address: u32, batch: &mut Batch) {
        let key = key((record >> 32) as u32, address);
        batch.push_if(self.recent.replace(key) != key, at_address(record, address));
    }

    fn string(&mut self, record: u64, code: usize, batch: &mut Batch, when_full: &mut impl FnMut(&mut Batch)) {
        let words = &mut self.strings[code / 4 % 2];
        words[code % 4] = record as u32;
        let [before, after] = [0, 2].map(|low| u64::from(words[low + 1]) << 32 | u64::from(words[low]));
        if code % 4 == 3 && before != after {
            for address in (before.min(after) & !u64::from(LINE - 1)..before.max(after)).step_by(LINE as usize) {
                batch.make_room(when_full);
                self.touch(record, address as u32, batch);
            }
        }
    }
}
