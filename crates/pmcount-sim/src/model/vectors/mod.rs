//! The three operations that the models spend their time in, for each instruction set. All give equal results.

#[cfg(target_arch = "x86_64")]
pub(super) mod avx2;
#[cfg(target_arch = "x86_64")]
pub(super) mod avx512;

use serde::{Deserialize, Serialize};

/// Records are sorted this many at a time: one for each bit of a mask.
pub(super) const CHUNK: usize = 64;

/// The widest instructions that the models may use. They use narrower ones where the CPU has no better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Vectors {
    /// Plain code.
    Scalar,
    /// 256 bits.
    Avx2,
    /// 512 bits.
    #[default]
    Avx512,
}

impl Vectors {
    /// The limit that `PMCOUNT_VECTORS` sets, if it is `scalar` or `avx2`. It changes the speed and no count.
    pub fn from_env() -> Self {
        match std::env::var("PMCOUNT_VECTORS").unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "scalar" => Self::Scalar,
            "avx2" => Self::Avx2,
            _ => Self::Avx512,
        }
    }
}

/// An instruction set. A value of the type proves that the CPU has it.
pub(super) trait Isa: Copy {
    /// The three bits of each record's kind, highest first, as masks.
    fn kind_bits(self, records: &[u64; CHUNK]) -> [u64; 3];

    /// Copies the records that `mask` selects to the front of `kept`. The rest of `kept` may be overwritten.
    fn keep(self, records: &[u64; CHUNK], mask: u64, kept: &mut [u64; CHUNK]);

    /// Moves `tag` to the front of a set that is ordered by age, and says whether it was missing.
    /// `LANES` is 8 or 16; lanes from `ways` on are zero, which no tag is.
    fn touch<const LANES: usize>(self, set: &mut [u32; LANES], ways: u32, tag: u32) -> bool;
}

#[derive(Clone, Copy)]
pub(super) struct Scalar;

impl Scalar {
    /// [`Isa::kind_bits`] for up to a chunk of records.
    #[inline(always)]
    pub(super) fn kind_bits_of(records: &[u64]) -> [u64; 3] {
        let push = |bits: u64, record: u64| bits << 1 | record >> 63;
        records.iter().rfold([0; 3], |[high, middle, low], &record| {
            [push(high, record), push(middle, record << 1), push(low, record << 2)]
        })
    }

    /// [`Isa::keep`] for up to a chunk of records.
    #[inline(always)]
    pub(super) fn keep_of(records: &[u64], mut mask: u64, kept: &mut [u64; CHUNK]) {
        for slot in &mut kept[..mask.count_ones() as usize] {
            *slot = records[mask.trailing_zeros() as usize];
            mask &= mask - 1;
        }
    }
}

impl Isa for Scalar {
    #[inline(always)]
    fn kind_bits(self, records: &[u64; CHUNK]) -> [u64; 3] {
        Self::kind_bits_of(records)
    }

    #[inline(always)]
    fn keep(self, records: &[u64; CHUNK], mask: u64, kept: &mut [u64; CHUNK]) {
        Self::keep_of(records, mask, kept);
    }

    #[inline(always)]
    fn touch<const LANES: usize>(self, set: &mut [u32; LANES], ways: u32, tag: u32) -> bool {
        let mut carried = tag;
        for way in set.iter_mut().take(ways as usize) {
            std::mem::swap(way, &mut carried);
            if carried == tag {
                return false;
            }
        }
        true
    }
}
