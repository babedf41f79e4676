//! Set-associative caches and TLBs that evict the least recently used entry.

use super::Kind;
use super::geometry::Shape;
use super::stream::{Stage, Stream};
use super::vectors::Isa;

/// Lines to a page, as a shift.
const PAGE_SHIFT: u32 = 6;

/// The sets that serve data, or those that serve code.
#[derive(Clone, Copy)]
struct Side {
    first_set: u32,
    set_mask: u32,
    ways: u32,
}

/// One level of the hierarchy. Each set holds its tags from newest to oldest.
pub(super) struct Level<const SPLIT: bool, const TLB: bool> {
    tags: Vec<u32>,
    /// Where the first set starts, so that none straddles two of the host's lines.
    start: usize,
    /// Whether sets are stored in 16 lanes and not 8.
    wide: bool,
    sides: [Side; 2],
}

pub(super) type SplitCache = Level<true, false>;
pub(super) type SharedCache = Level<false, false>;
pub(super) type Tlb = Level<true, true>;

impl<const TLB: bool> Level<true, TLB> {
    pub(super) fn new(data: Shape, code: Shape) -> Self {
        Self::with_sides([(0, data), (data.sets, code)])
    }
}

impl SharedCache {
    pub(super) fn new(shape: Shape) -> Self {
        Self::with_sides([(0, shape); 2])
    }
}

impl<const SPLIT: bool, const TLB: bool> Level<SPLIT, TLB> {
    fn with_sides(sides: [(u32, Shape); 2]) -> Self {
        let wide = sides.iter().any(|(_, shape)| shape.ways > 8);
        let sets = (sides[1].0 + sides[1].1.sets) as usize;
        let tags = vec![0; sets * if wide { 16 } else { 8 } + 16];
        let start = tags.as_ptr().align_offset(64).min(16);
        let sides = sides.map(|(first_set, shape)| Side { first_set, set_mask: shape.sets - 1, ways: shape.ways });
        Self { tags, start, wide, sides }
    }

    /// Makes the accesses, and fills `missed` with those that miss.
    #[inline(always)]
    pub(super) fn misses<'a>(&mut self, isa: impl Isa, accesses: &[u64], missed: &'a mut Stream) -> &'a [u64] {
        let (tags, sides) = (&mut self.tags[self.start..], self.sides);
        if self.wide {
            missed.misses(isa, accesses, &mut Sets::<16, SPLIT, TLB> { sets: tags.as_chunks_mut().0, sides })
        } else {
            missed.misses(isa, accesses, &mut Sets::<8, SPLIT, TLB> { sets: tags.as_chunks_mut().0, sides })
        }
    }
}

struct Sets<'a, const LANES: usize, const SPLIT: bool, const TLB: bool> {
    sets: &'a mut [[u32; LANES]],
    sides: [Side; 2],
}

impl<const LANES: usize, const SPLIT: bool, const TLB: bool> Sets<'_, LANES, SPLIT, TLB> {
    #[inline(always)]
    fn side(&self, record: u64) -> Side {
        const { assert!(Kind::Fetch as u64 == 2) };
        self.sides[if SPLIT { (record >> 62) as usize & 1 } else { 0 }]
    }

    /// The line or the page.
    #[inline(always)]
    fn key(record: u64) -> u32 {
        record as u32 >> if TLB { PAGE_SHIFT } else { 0 }
    }
}

impl<const LANES: usize, const SPLIT: bool, const TLB: bool> Stage for Sets<'_, LANES, SPLIT, TLB> {
    #[inline(always)]
    fn step<const N: usize>(&mut self, isa: impl Isa, records: [u64; N]) -> u64 {
        let mut indices = [0; N];
        for (index, &record) in indices.iter_mut().zip(&records) {
            let side = self.side(record);
            *index = side.first_set.wrapping_add(Self::key(record) & side.set_mask) as usize;
        }
        let mut missed = 0;
        for position in 0..N {
            let record = records[position];
            // The set implies a key's lowest bit. Setting it keeps tags apart from empty ways.
            let (tag, ways) = (Self::key(record) | 1, self.side(record).ways);
            // SAFETY: `with_sides` made room for every set of both sides.
            let set = unsafe { self.sets.get_unchecked_mut(indices[position]) };
            // Nearly every access is to its set's newest page, and then nothing moves.
            if TLB && set[0] == tag {
                continue;
            }
            missed |= u64::from(isa.touch(set, ways, tag)) << position;
        }
        missed
    }
}
