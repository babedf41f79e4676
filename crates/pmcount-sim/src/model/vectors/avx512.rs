//! The models' operations in AVX-512.

use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::{CHUNK, Chunk, Isa};

#[derive(Clone, Copy)]
pub(in crate::model) struct Avx512(());

impl Avx512 {
    pub(in crate::model) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512bw");
        Avx2::detect().and(present.then_some(Self(())))
    }
}

impl Isa for Avx512 {
    #[inline(always)]
    fn kind_bits(self, records: &Chunk) -> [u64; 3] {
        let mut bits = [0; 3];
        // SAFETY: `self` proves the instructions; each load is of eight of the sixteen records in `group`.
        unsafe {
            let high_halves = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
            for (index, group) in records.as_chunks::<16>().0.iter().enumerate() {
                let first = _mm512_loadu_si512(group.as_ptr().cast());
                let second = _mm512_loadu_si512(group[8..].as_ptr().cast());
                let mut tags = _mm512_permutex2var_epi32(first, high_halves, second);
                for mask in &mut bits {
                    *mask |= u64::from(_mm512_movepi32_mask(tags)) << (16 * index);
                    tags = _mm512_add_epi32(tags, tags);
                }
            }
        }
        bits
    }

    #[inline(always)]
    fn keep(self, records: &Chunk, mask: u64, kept: &mut Chunk) {
        let mut length = 0;
        for (group, mask) in records.as_chunks::<8>().0.iter().zip(mask.to_le_bytes()) {
            // SAFETY: `self` proves the instructions; no more is kept than was read, so eight more fit at `length`.
            unsafe {
                let packed = _mm512_maskz_compress_epi64(mask, _mm512_loadu_si512(group.as_ptr().cast()));
                _mm512_storeu_si512(kept.as_mut_ptr().add(length).cast(), packed);
            }
            length += mask.count_ones() as usize;
        }
    }

    #[inline(always)]
    fn touch<const LANES: usize>(self, set: &mut [u32; LANES], way_mask: &u16, tag: &u32) -> u16 {
        const { assert!(LANES == 8 || LANES == 16) };
        // SAFETY: `self` proves the instructions; each load and store is of the whole set.
        unsafe { touch(set, tag) & way_mask }
    }

    #[inline(always)]
    fn zeros(self, values: &[u16; CHUNK]) -> u64 {
        let mut bits = 0;
        for (index, group) in values.as_chunks::<32>().0.iter().enumerate() {
            // SAFETY: `self` proves the instructions; the load is of the whole group.
            unsafe {
                let group = _mm512_loadu_si512(group.as_ptr().cast());
                bits |= u64::from(_mm512_testn_epi16_mask(group, group)) << (32 * index);
            }
        }
        bits
    }
}

/// Ages the lanes up to the one that holds `tag`, or all. This is assembly because the compiler would use a masked
/// store, which the next access to the set cannot be forwarded from.
#[inline]
#[target_feature(enable = "avx512f,avx512vl,avx512dq")]
unsafe fn touch<const LANES: usize>(set: &mut [u32; LANES], tag: &u32) -> u16 {
    let hit: __mmask16;
    macro_rules! touch {
        ($class:ident, $set:expr, $tags:expr) => {{
            let mut lanes = $set.read_unaligned();
            std::arch::asm!(
                "vpcmpeqd {hit}, {lanes}, {tags}",
                "kaddw {ageing}, {hit}, {ones}",
                "kxorw {ageing}, {ageing}, {hit}",
                "valignd {lanes}{{{ageing}}}, {lanes}, {tags}, {last}",
                lanes = inout($class) lanes,
                tags = in($class) $tags,
                ones = in(kreg) u16::MAX,
                hit = out(kreg) hit,
                ageing = out(kreg) _,
                last = const LANES - 1,
                options(pure, nomem, nostack, preserves_flags),
            );
            $set.write_unaligned(lanes);
        }};
    }
    // SAFETY: the caller vouches for the instructions, and the vector is as long as the set.
    unsafe {
        if LANES == 8 {
            touch!(ymm_reg, set.as_mut_ptr().cast::<__m256i>(), _mm256_set1_epi32(*tag as i32));
        } else {
            touch!(zmm_reg, set.as_mut_ptr().cast::<__m512i>(), _mm512_set1_epi32(*tag as i32));
        }
    }
    hit
}
