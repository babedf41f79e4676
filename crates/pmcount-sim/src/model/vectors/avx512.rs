//! The models' operations in AVX-512.

use std::arch::x86_64::*;

use super::avx2::Avx2;
use super::{CHUNK, Isa};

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
    fn kind_bits(self, records: &[u64; CHUNK]) -> [u64; 3] {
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
    fn keep(self, records: &[u64; CHUNK], mask: u64, kept: &mut [u64; CHUNK]) {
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
    fn touch<const LANES: usize>(self, set: &mut [u32; LANES], ways: u32, tag: u32) -> bool {
        const { assert!(LANES == 8 || LANES == 16) };
        // The lanes up to the hit, or all of the ways if there is none.
        let ageing = |hit: u32| (hit ^ hit.wrapping_sub(1)) & ((1 << ways) - 1);
        // SAFETY: `self` proves the instructions; each load and store is of the whole set.
        unsafe {
            if LANES == 8 {
                let (old, tags) = (_mm256_loadu_si256(set.as_ptr().cast()), _mm256_set1_epi32(tag as i32));
                let hit = _mm256_cmpeq_epi32_mask(old, tags);
                let new = _mm256_mask_alignr_epi32::<7>(old, ageing(hit.into()) as u8, old, tags);
                _mm256_storeu_si256(set.as_mut_ptr().cast(), new);
                hit == 0
            } else {
                let (old, tags) = (_mm512_loadu_si512(set.as_ptr().cast()), _mm512_set1_epi32(tag as i32));
                let hit = _mm512_cmpeq_epi32_mask(old, tags);
                let new = _mm512_mask_alignr_epi32::<15>(old, ageing(hit.into()) as u16, old, tags);
                _mm512_storeu_si512(set.as_mut_ptr().cast(), new);
                hit == 0
            }
        }
    }
}
