//! Short runs of records. Each model turns one into the shorter run of its misses.
//!
//! Most cloud machines forbid a load to pass a store whose address is unknown. So the work is done in passes, and no
//! store's address waits for a load that follows the store before it.

use super::vectors::{CHUNK, Isa, Scalar};

/// The most records in a stream: few enough that the streams stay in the host's L1 cache.
pub(super) const BATCH: usize = 1024;

/// A bit for each record of a batch.
pub(super) type Selection = [u64; BATCH / CHUNK];

/// A model's inner loop.
pub(super) trait Stage {
    /// Takes the next records, and gives a bit for each that missed.
    fn step<const N: usize>(&mut self, isa: impl Isa, records: [u64; N]) -> u64;
}

pub(super) struct Stream(Box<[u64]>);

impl Stream {
    pub(super) fn new() -> Self {
        Self(vec![0; BATCH].into())
    }

    /// Fills the stream with the selected records.
    #[inline(always)]
    pub(super) fn select(&mut self, isa: impl Isa, records: &[u64], selection: &Selection) -> &[u64] {
        let mut length = 0;
        for (chunk, &mask) in records.chunks(CHUNK).zip(selection) {
            if mask == 0 {
                continue;
            }
            let kept = self.0[length..].first_chunk_mut().expect("no more is kept than was read");
            match chunk.try_into() {
                Ok(whole) => isa.keep(whole, mask, kept),
                Err(_) => Scalar::keep_of(chunk, mask, kept),
            }
            length += mask.count_ones() as usize;
        }
        &self.0[..length]
    }

    /// Fills the stream with the records that miss in `stage`.
    #[inline(always)]
    pub(super) fn misses(&mut self, isa: impl Isa, records: &[u64], stage: &mut impl Stage) -> &[u64] {
        let mut selection = Selection::default();
        for (chunk, mask) in records.chunks(CHUNK).zip(&mut selection) {
            let (groups, rest) = chunk.as_chunks::<8>();
            let mut missed = 0;
            for (index, &group) in groups.iter().enumerate() {
                missed |= stage.step(isa, group) << (8 * index);
            }
            for (index, &record) in rest.iter().enumerate() {
                missed |= stage.step(isa, [record]) << (8 * groups.len() + index);
            }
            *mask = missed;
        }
        self.select(isa, records, &selection)
    }
}
