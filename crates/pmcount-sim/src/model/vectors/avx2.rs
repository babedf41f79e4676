//! The models' operations in AVX2.

use std::arch::x86_64::*;

use super::{CHUNK, Chunk, Isa};

#[derive(Clone, Copy)]
pub(in crate::model) struct Avx2(());

impl Avx2 {
    pub(in crate::model) fn detect() -> Option<Self> {
        let present = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("bmi1")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        present.then_some(Self(()))
    }
}

/// For each mask of four records, the permutation that packs them.
static PACKINGS: [[u32; 8]; 16] = {
    let mut packings = [[0; 8]; 16];
    let mut entry = 0;
    while entry < 64 {
        let (mask, record) = (entry / 4, entry % 4);
        if mask >> record & 1 == 1 {
            let place = (mask & ((1usize << record) - 1)).count_ones() as usize;
            packings[mask][2 * place] = 2 * record as u32;
            packings[mask][2 * place + 1] = 2 * record as u32 + 1;
        }
        entry += 1;
    }
    packings
};

/// For each way, the lanes up to and including it.
static LANES_UP_TO: [[i32; 16]; 16] = {
    let mut lanes = [[0; 16]; 16];
    let mut entry = 0;
    while entry < 256 {
        lanes[entry / 16][entry % 16] = -((entry % 16 <= entry / 16) as i32);
        entry += 1;
    }
    lanes
};

impl Isa for Avx2 {
    #[inline(always)]
    fn kind_bits(self, records: &Chunk) -> [u64; 3] {
        let mut bits = [0; 3];
        for (index, group) in records.as_chunks::<8>().0.iter().enumerate() {
            // SAFETY: `self` proves the instructions; each load is of four of the eight records in `group`.
            unsafe {
                let (first, second) =
                    (_mm256_loadu_ps(group.as_ptr().cast()), _mm256_loadu_ps(group[4..].as_ptr().cast()));
                let high_halves = _mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(first, second));
                let mut tags = _mm256_permute4x64_epi64::<0b11_01_10_00>(high_halves);
                for mask in &mut bits {
                    *mask |= (_mm256_movemask_ps(_mm256_castsi256_ps(tags)) as u64) << (8 * index);
                    tags = _mm256_add_epi32(tags, tags);
                }
            }
        }
        bits
    }

    #[inline(always)]
    fn keep(self, records: &Chunk, mask: u64, kept: &mut Chunk) {
        let mut length = 0;
        for (index, group) in records.as_chunks::<4>().0.iter().enumerate() {
            let mask = (mask >> (4 * index)) as usize % 16;
            // SAFETY: `self` proves the instructions; no more is kept than was read, so four more fit at `length`.
            unsafe {
                let packing = _mm256_loadu_si256(PACKINGS[mask].as_ptr().cast());
                let packed = _mm256_permutevar8x32_epi32(_mm256_loadu_si256(group.as_ptr().cast()), packing);
                _mm256_storeu_si256(kept.as_mut_ptr().add(length).cast(), packed);
            }
            length += mask.count_ones() as usize;
        }
    }

    #[inline(always)]
    fn touch<const LANES: usize>(self, set: &mut [u32; LANES], way_mask: &u16, tag: &u32) -> u16 {
        const { assert!(LANES == 8 || LANES == 16) };
        // SAFETY: `self` proves the instructions; each load and store is of eight lanes within an array of `LANES`.
        unsafe {
            let (halves, tags) = (set.as_mut_ptr().cast::<__m256i>(), _mm256_set1_epi32(*tag as i32));
            let mut hit = 0;
            for half in 0..LANES / 8 {
                let equal = _mm256_cmpeq_epi32(_mm256_loadu_si256(halves.add(half)), tags);
                hit |= (_mm256_movemask_ps(_mm256_castsi256_ps(equal)) as u32) << (8 * half);
            }
            let ageing = LANES_UP_TO[(hit | 1 << 15).trailing_zeros() as usize % 16].as_ptr().cast::<__m256i>();
            let mut carried = tags;
            for half in 0..LANES / 8 {
                let old = _mm256_loadu_si256(halves.add(half));
                let rotated = _mm256_permutevar8x32_epi32(old, _mm256_setr_epi32(7, 0, 1, 2, 3, 4, 5, 6));
                let aged = _mm256_blend_epi32::<1>(rotated, carried);
                let new = _mm256_blendv_epi8(old, aged, _mm256_loadu_si256(ageing.add(half)));
                _mm256_storeu_si256(halves.add(half), new);
                carried = rotated;
            }
            hit as u16 & way_mask
        }
    }

    #[inline(always)]
    fn zeros(self, values: &[u16; CHUNK]) -> u64 {
        let mut bits = 0;
        for (index, group) in values.as_chunks::<32>().0.iter().enumerate() {
            // SAFETY: `self` proves the instructions; each load is of half of the group.
            unsafe {
                let first = _mm256_cmpeq_epi16(_mm256_loadu_si256(group.as_ptr().cast()), _mm256_setzero_si256());
                let second =
                    _mm256_cmpeq_epi16(_mm256_loadu_si256(group[16..].as_ptr().cast()), _mm256_setzero_si256());
                let bytes = _mm256_permute4x64_epi64::<0b11_01_10_00>(_mm256_packs_epi16(first, second));
                bits |= u64::from(_mm256_movemask_epi8(bytes) as u32) << (32 * index);
            }
        }
        bits
    }
}
