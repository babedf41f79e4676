//! The parts of the filter's passes that use vectors. They compute [`key`](super::key) and [`reach`](super::reach).

use std::arch::x86_64::*;

use super::{LINE, MAX_RAW_SITES, Recent};
use crate::model::record::Kind;
use crate::model::vectors::{CHUNK, Chunk, Isa, avx2::Avx2, avx512::Avx512};

const FIRST_BRANCH: u32 = Kind::Conditional.tag(0);
const SITE_BITS: u32 = MAX_RAW_SITES.ilog2();

#[derive(Clone, Copy)]
pub struct Survey {
    /// A bit for each record that is an access, and for each access that goes on into another line.
    pub accesses: u64,
    pub straddles: u64,
    pub has_string: bool,
}

impl Survey {
    pub const NEW: Self = Self { accesses: 0, straddles: 0, has_string: false };
}

pub(super) trait Surveyor: Isa {
    /// Also gives each record its key.
    fn survey(self, chunk: &Chunk, keys: &mut [u32; CHUNK]) -> Survey;

    /// A bit for each place at which the two differ.
    fn differences(self, a: &[u32; CHUNK], b: &[u32; CHUNK]) -> u64;
}

impl Surveyor for Avx512 {
    #[inline(always)]
    fn survey(self, chunk: &Chunk, keys: &mut [u32; CHUNK]) -> Survey {
        /// Takes the bits of the second operand where the first is set, and elsewhere those of the third.
        const CHOOSE: i32 = 0xca;
        let mut survey = Survey::NEW;
        // SAFETY: `self` proves the instructions; the loads cover `group`, and the store `keys`.
        unsafe {
            let all = |value: u32| _mm512_set1_epi32(value as i32);
            let low_halves = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
            let mut reaches = _mm512_setzero_si512();
            for (index, (group, keys)) in chunk.as_chunks::<16>().0.iter().zip(keys.as_chunks_mut::<16>().0).enumerate()
            {
                let first = _mm512_loadu_si512(group.as_ptr().cast());
                let second = _mm512_loadu_si512(group[8..].as_ptr().cast());
                let address = _mm512_permutex2var_epi32(first, low_halves, second);
                let tag = _mm512_permutex2var_epi32(first, _mm512_add_epi32(low_halves, all(1)), second);
                let access = _mm512_cmplt_epu32_mask(tag, all(FIRST_BRANCH));

                let (line, table) = (_mm512_srli_epi32::<6>(address), _mm512_srli_epi32::<24>(tag));
                let entry = _mm512_ternarylogic_epi32::<CHOOSE>(all(LINE - 1), line, table);
                let key = _mm512_ternarylogic_epi32::<CHOOSE>(all(0xff), entry, _mm512_srli_epi32::<4>(address));
                _mm512_storeu_si512(keys.as_mut_ptr().cast(), _mm512_mask_mov_epi32(all(Recent::BRANCH), access, key));

                let reach = _mm512_maskz_and_epi32(access, _mm512_srli_epi32::<SITE_BITS>(tag), all(0x7f));
                let last = _mm512_add_epi32(reach, _mm512_and_si512(address, all(LINE - 1)));
                reaches = _mm512_or_si512(reaches, reach);
                survey.accesses |= u64::from(access) << (16 * index);
                survey.straddles |= u64::from(_mm512_cmpge_epu32_mask(last, all(LINE))) << (16 * index);
            }
            survey.has_string = _mm512_test_epi32_mask(reaches, all(LINE)) != 0;
        }
        survey
    }

    #[inline(always)]
    fn differences(self, a: &[u32; CHUNK], b: &[u32; CHUNK]) -> u64 {
        let mut bits = 0;
        for (index, (a, b)) in a.as_chunks::<16>().0.iter().zip(b.as_chunks::<16>().0).enumerate() {
            // SAFETY: `self` proves the instructions; each load is of a whole group.
            let differ = unsafe {
                _mm512_cmpneq_epi32_mask(_mm512_loadu_si512(a.as_ptr().cast()), _mm512_loadu_si512(b.as_ptr().cast()))
            };
            bits |= u64::from(differ) << (16 * index);
        }
        bits
    }
}

impl Surveyor for Avx2 {
    #[inline(always)]
    fn survey(self, chunk: &Chunk, keys: &mut [u32; CHUNK]) -> Survey {
        let (mut accesses, mut straddles) = ([0; 8], [0; 8]);
        // SAFETY: `self` proves the instructions; the loads cover `group`, and the store `keys`.
        let has_string = unsafe {
            let mut reaches = _mm256_setzero_si256();
            for (index, (group, keys)) in chunk.as_chunks::<8>().0.iter().zip(keys.as_chunks_mut::<8>().0).enumerate() {
                let floats = group.as_ptr().cast::<f32>();
                let first = _mm256_loadu2_m128(floats.add(8), floats);
                let second = _mm256_loadu2_m128(floats.add(12), floats.add(4));
                let address = _mm256_castps_si256(_mm256_shuffle_ps::<0b10_00_10_00>(first, second));
                let tag = _mm256_castps_si256(_mm256_shuffle_ps::<0b11_01_11_01>(first, second));
                let kind = _mm256_srli_epi32::<24>(tag);
                let access = _mm256_cmpgt_epi32(_mm256_set1_epi32((FIRST_BRANCH >> 24) as i32), kind);

                let set = _mm256_srli_epi32::<26>(_mm256_slli_epi32::<20>(address));
                let entry = _mm256_or_si256(set, _mm256_and_si256(kind, _mm256_set1_epi32(LINE as i32)));
                let key = _mm256_or_si256(entry, _mm256_slli_epi32::<8>(_mm256_srli_epi32::<12>(address)));
                let key = _mm256_blendv_epi8(_mm256_set1_epi32(Recent::BRANCH as i32), key, access);
                _mm256_storeu_si256(keys.as_mut_ptr().cast(), key);

                let reach = _mm256_and_si256(_mm256_srli_epi32::<25>(_mm256_slli_epi32::<3>(tag)), access);
                let offset_bits = _mm256_set1_epi32(LINE as i32 - 1);
                let straddle = _mm256_cmpgt_epi32(reach, _mm256_andnot_si256(address, offset_bits));
                reaches = _mm256_or_si256(reaches, reach);
                accesses[index] = _mm256_movemask_ps(_mm256_castsi256_ps(access)) as u8;
                straddles[index] = _mm256_movemask_ps(_mm256_castsi256_ps(straddle)) as u8;
            }
            _mm256_testz_si256(reaches, _mm256_set1_epi32(LINE as i32)) == 0
        };
        Survey { accesses: u64::from_le_bytes(accesses), straddles: u64::from_le_bytes(straddles), has_string }
    }

    #[inline(always)]
    fn differences(self, a: &[u32; CHUNK], b: &[u32; CHUNK]) -> u64 {
        let mut bits = 0;
        for (index, (a, b)) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0).enumerate() {
            // SAFETY: `self` proves the instructions; each load is of a whole group.
            let equal = unsafe {
                let (a, b) = (_mm256_loadu_si256(a.as_ptr().cast()), _mm256_loadu_si256(b.as_ptr().cast()));
                _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(a, b)))
            };
            bits |= u64::from(equal as u8) << (8 * index);
        }
        !bits
    }
}
