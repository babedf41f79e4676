//! Runs a trace through the models that were asked for.

use super::cache::{SharedCache, SplitCache, Tlb};
use super::predictor::{Directions, Returns, Targets};
use super::record::{Kind, site};
use super::stream::{BATCH, Selection, Stream};
use super::vectors::{CHUNK, Isa, Scalar};
#[cfg(target_arch = "x86_64")]
use super::vectors::{avx2::Avx2, avx512::Avx512};
use super::{Counter, CounterSet, Counts, Geometry, Vectors};

/// One simulated core. Its counts depend on the trace alone: not on how that is cut into calls, on the other counters
/// asked for, or on the host.
pub struct Model {
    l1: Option<SplitCache>,
    l2: Option<SharedCache>,
    last: Option<SharedCache>,
    tlb: Option<Tlb>,
    predictors: Option<(Directions, Targets, Returns)>,
    streams: [Stream; 2],
    totals: Counts,
    vectors: Vectors,
}

impl Model {
    /// A cold core with the models that `counters` need.
    pub fn new(geometry: &Geometry, counters: CounterSet) -> Self {
        let last = counters.intersects(CounterSet::LAST);
        let l2 = last || counters.intersects(CounterSet::L2);
        let l1 = l2 || counters.intersects(CounterSet::L1);
        Self {
            l1: l1.then(|| SplitCache::new(geometry.l1d, geometry.l1i)),
            l2: l2.then(|| SharedCache::new(geometry.l2)),
            last: last.then(|| SharedCache::new(geometry.llc)),
            tlb: counters.intersects(CounterSet::TLB).then(|| Tlb::new(geometry.dtlb, geometry.itlb)),
            predictors: counters.needs_branches().then(|| (Directions::new(), Targets::new(), Returns::default())),
            streams: [Stream::new(), Stream::new()],
            totals: Counts::default(),
            vectors: Vectors::default(),
        }
    }

    /// Uses no wider instructions than these.
    pub fn limited_to(self, vectors: Vectors) -> Self {
        Self { vectors, ..self }
    }

    /// The misses so far.
    pub fn totals(&self) -> &Counts {
        &self.totals
    }

    /// Replays the next records, and calls `charge` with the site and the counter of each miss.
    pub fn replay(&mut self, records: &[u64], charge: impl FnMut(u32, Counter)) {
        match self.vectors {
            #[cfg(target_arch = "x86_64")]
            vectors @ (Vectors::Avx2 | Vectors::Avx512) => match (Avx512::detect(), Avx2::detect()) {
                // SAFETY: `isa` proves the features that the function enables.
                (Some(isa), _) if vectors == Vectors::Avx512 => unsafe { self.replay_avx512(isa, records, charge) },
                // SAFETY: as above.
                (_, Some(isa)) => unsafe { self.replay_avx2(isa, records, charge) },
                _ => self.replay_scalar(records, charge),
            },
            _ => self.replay_scalar(records, charge),
        }
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512vl,avx512dq,avx512bw,bmi1,bmi2,popcnt")]
    fn replay_avx512(&mut self, isa: Avx512, records: &[u64], charge: impl FnMut(u32, Counter)) {
        self.replay_with(isa, records, charge);
    }

    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2,bmi1,bmi2,popcnt")]
    fn replay_avx2(&mut self, isa: Avx2, records: &[u64], charge: impl FnMut(u32, Counter)) {
        self.replay_with(isa, records, charge);
    }

    #[inline(never)]
    fn replay_scalar(&mut self, records: &[u64], charge: impl FnMut(u32, Counter)) {
        self.replay_with(Scalar, records, charge);
    }

    #[inline(always)]
    fn replay_with(&mut self, isa: impl Isa, records: &[u64], charge: impl FnMut(u32, Counter)) {
        let mut tally = Tally { totals: &mut self.totals, charge };
        let [first, second] = &mut self.streams;
        for batch in records.chunks(BATCH) {
            let classes = Classes::of(isa, batch);
            let accesses = first.select(isa, batch, &classes.accesses);
            if let Some(tlb) = &mut self.tlb {
                tally.accesses(Counter::TlbLoadMisses, tlb.misses(isa, accesses, second));
            }
            if let Some(l1) = &mut self.l1 {
                let missed = tally.accesses(Counter::L1LoadMisses, l1.misses(isa, accesses, second));
                if let Some(l2) = &mut self.l2 {
                    let missed = tally.accesses(Counter::L2LoadMisses, l2.misses(isa, missed, first));
                    if let Some(last) = &mut self.last {
                        tally.accesses(Counter::LastLoadMisses, last.misses(isa, missed, second));
                    }
                }
            }
            if let Some((directions, targets, returns)) = &mut self.predictors {
                tally.branches(second.misses(isa, first.select(isa, batch, &classes.conditionals), directions));
                tally.branches(second.misses(isa, first.select(isa, batch, &classes.indirects), targets));
                tally.branches(second.misses(isa, first.select(isa, batch, &classes.calls_and_returns), returns));
            }
        }
    }
}

/// Which records of a batch go to which models.
#[derive(Default)]
struct Classes {
    accesses: Selection,
    conditionals: Selection,
    indirects: Selection,
    calls_and_returns: Selection,
}

impl Classes {
    #[inline(always)]
    fn of(isa: impl Isa, batch: &[u64]) -> Self {
        let mut classes = Self::default();
        for (index, chunk) in batch.chunks(CHUNK).enumerate() {
            let [high, middle, low] = match chunk.try_into() {
                Ok(whole) => isa.kind_bits(whole),
                Err(_) => Scalar::kind_bits_of(chunk),
            };
            classes.accesses[index] = !(high | middle & low) & u64::MAX >> (CHUNK - chunk.len());
            classes.conditionals[index] = !high & middle & low;
            classes.indirects[index] = high & !middle;
            classes.calls_and_returns[index] = high & middle;
        }
        classes
    }
}

struct Tally<'a, F> {
    totals: &'a mut Counts,
    charge: F,
}

impl<F: FnMut(u32, Counter)> Tally<'_, F> {
    /// Counts the misses of the level whose first counter is `loads`, and passes them on.
    #[inline(always)]
    fn accesses<'a>(&mut self, loads: Counter, missed: &'a [u64]) -> &'a [u64] {
        let counter = |kind: Kind| Counter::ALL[loads as usize + (kind as usize).min(Kind::Fetch as usize)];
        let with_bit = |bit: u32| missed.iter().fold(0u64, |sum, record| sum.wrapping_add(record >> bit & 1));
        let (stores, fetches) = (with_bit(61), with_bit(62));
        self.totals[loads] += missed.len() as u64 - stores - fetches;
        self.totals[counter(Kind::Store)] += stores;
        self.totals[counter(Kind::Fetch)] += fetches;
        for &record in missed {
            (self.charge)(site(record), counter(Kind::of(record)));
        }
        missed
    }

    #[inline(always)]
    fn branches(&mut self, missed: &[u64]) {
        self.totals[Counter::BranchMisses] += missed.len() as u64;
        for &record in missed {
            (self.charge)(site(record), Counter::BranchMisses);
        }
    }
}
