//! The filter for a chunk of records at a time.

use super::survey::{Survey, Surveyor};
use super::{Batch, Filter, LINE, Recent, at_address, key};
use crate::model::vectors::{CHUNK, Chunk, avx2::Avx2, avx512::Avx512};

const CHUNKS_PER_PASS: usize = 8;
const GROUP: usize = u8::BITS as usize;

/// One chunk's way through the filter. It goes in passes, for the reason that the models' streams do.
#[repr(C, align(64))]
struct Lookups {
    /// For each record: what it leaves in the filter, and what it found there.
    keys: [u32; CHUNK],
    found: [u32; CHUNK],
    survey: Survey,
    /// A bit for each access that misses in its second line.
    second_misses: u64,
}

impl Lookups {
    const NEW: Self = Self { keys: [0; CHUNK], found: [0; CHUNK], survey: Survey::NEW, second_misses: 0 };

    /// Out of line, where it has all the registers.
    #[inline(never)]
    fn perform(&mut self, chunk: &Chunk, recent: &mut Recent) {
        self.second_misses = 0;
        let mut straddles = self.survey.straddles;
        for group in 0..CHUNK / GROUP {
            if straddles as u8 == 0 {
                self.perform_group(GROUP * group, recent);
            } else {
                self.perform_straddling_group(GROUP * group, chunk, recent);
            }
            straddles >>= GROUP;
        }
    }

    /// Volatile accesses keep the loads ahead of the stores, and the compiler from using vectors, which are slower.
    #[inline(always)]
    fn perform_group(&mut self, first: usize, recent: &mut Recent) {
        // SAFETY: a read through a reference.
        let keys: [u32; GROUP] =
            std::array::from_fn(|lane| unsafe { std::ptr::read_volatile(&self.keys[first + lane]) });
        for (lane, key) in keys.into_iter().enumerate() {
            // SAFETY: a write through a reference.
            unsafe { std::ptr::write_volatile(&mut self.found[first + lane], recent.replace(key)) };
        }
    }

    #[inline(never)]
    fn perform_straddling_group(&mut self, first: usize, chunk: &Chunk, recent: &mut Recent) {
        for (index, &record) in chunk.iter().enumerate().skip(first).take(GROUP) {
            self.found[index] = recent.replace(self.keys[index]);
            if self.survey.straddles >> index & 1 != 0 {
                let second = key(0, (record as u32).wrapping_add(LINE));
                self.second_misses |= u64::from(recent.replace(second) != second) << index;
            }
        }
    }

    #[inline(always)]
    fn keep_misses(&self, isa: impl Surveyor, chunk: &Chunk, batch: &mut Batch) {
        let misses = isa.differences(&self.found, &self.keys) | !self.survey.accesses;
        if self.second_misses == 0 {
            isa.keep(chunk, misses, batch.records[batch.length..].first_chunk_mut().expect("room was made"));
            batch.length += misses.count_ones() as usize;
            return;
        }
        let mut left = misses | self.second_misses;
        while left != 0 {
            let (index, record) = (left.trailing_zeros(), chunk[left.trailing_zeros() as usize]);
            batch.push_if(misses >> index & 1 != 0, record);
            batch.push_if(self.second_misses >> index & 1 != 0, at_address(record, (record as u32).wrapping_add(LINE)));
            left &= left - 1;
        }
    }
}

impl Filter {
    #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2,popcnt")]
    pub(super) fn run_avx512(
        &mut self,
        isa: Avx512,
        raw: &[u64],
        batch: &mut Batch,
        when_full: &mut impl FnMut(&mut Batch),
    ) {
        self.run_with(isa, raw, batch, when_full)
    }

    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    pub(super) fn run_avx2(
        &mut self,
        isa: Avx2,
        raw: &[u64],
        batch: &mut Batch,
        when_full: &mut impl FnMut(&mut Batch),
    ) {
        self.run_with(isa, raw, batch, when_full)
    }

    #[inline(always)]
    fn run_with(&mut self, isa: impl Surveyor, raw: &[u64], batch: &mut Batch, when_full: &mut impl FnMut(&mut Batch)) {
        let mut passes = [Lookups::NEW; CHUNKS_PER_PASS];
        let (chunks, rest) = raw.as_chunks::<CHUNK>();
        for chunks in chunks.chunks(CHUNKS_PER_PASS) {
            for (chunk, lookups) in chunks.iter().zip(&mut passes) {
                lookups.survey = isa.survey(chunk, &mut lookups.keys);
            }
            let mut done = 0;
            while done < chunks.len() {
                // A string instruction ends the passes, since it may give any number of records.
                let plain = passes[done..chunks.len()].iter().take_while(|lookups| !lookups.survey.has_string).count();
                let range = done..done + plain;
                for (chunk, lookups) in chunks[range.clone()].iter().zip(&mut passes[range.clone()]) {
                    lookups.perform(chunk, &mut self.recent);
                }
                for (chunk, lookups) in chunks[range.clone()].iter().zip(&passes[range]) {
                    batch.make_room(when_full);
                    lookups.keep_misses(isa, chunk, batch);
                }
                if let Some(chunk) = chunks.get(done + plain) {
                    self.one_by_one(chunk, batch, when_full);
                }
                done += plain + 1;
            }
        }
        self.one_by_one(rest, batch, when_full);
    }
}
