//! One thread's counts.

mod attribution;
mod by_path;
mod paths;
mod trace;

use std::ops::Range;

pub use attribution::ProfileBuilder;
pub use paths::PathRecord;
pub use trace::allow_workers;

use super::context::{Context, ContextPages};
use super::ledger::Ledger;
use super::sys::SysResult;
use super::translate::{Cache, ClassTotals, Weights};
use crate::Attribution;
use crate::handoff::Settings;
use crate::ledger::Word;
use crate::model::{CounterSet, Counts};

pub struct Meter {
    /// Gone once the thread has ended.
    trace: Option<trace::Trace>,
    classes: ClassTotals,
    /// What the counters of blocks and the trace do not show: blocks that ran in part, and an ended thread's misses.
    extra: Counts,
    /// What the ledger has been told.
    settled: Counts,
    is_settled: bool,
    attributes: bool,
}

impl Meter {
    pub fn new(settings: &Settings, context: &Context) -> SysResult<Self> {
        Ok(Self {
            trace: Some(trace::Trace::new(settings, context)?),
            classes: ClassTotals::default(),
            extra: Counts::default(),
            settled: Counts::default(),
            is_settled: true,
            attributes: settings.attribution != Attribution::Off,
        })
    }

    /// The counts so far. Those that are not `wanted` may be wrong.
    pub fn counts(&mut self, context: &ContextPages, wanted: CounterSet) -> Counts {
        let mut counts = self.classes.update(context.class_counts());
        counts += self.extra;
        if let Some(trace) = self.trace.as_mut().filter(|_| !wanted.is_exact()) {
            counts += trace.drain(context).misses();
        }
        counts
    }

    /// Adds a record to the trace.
    pub fn record(&mut self, context: &Context, record: u64) {
        if let Some(trace) = &mut self.trace {
            trace.push(context, record);
        }
    }

    /// If `address` is just past the trace's buffer, starts another and gives the old one's end.
    pub fn replace_full_buffer(&mut self, context: &Context, address: u64) -> Option<u64> {
        self.trace.as_mut()?.replace_full_buffer(context, address)
    }

    /// Counts what translated code has run and left for a later block to count.
    pub fn pay(&mut self, owed: Weights) {
        self.extra += owed.times(1);
    }

    /// Adds `runs` to the counts of instructions whose block was left early.
    pub fn correct(&mut self, context: &Context, cache: &Cache, sites: Range<u32>, runs: i64) {
        for site in sites.clone() {
            self.extra += cache.sites[site as usize].weights.times(runs as u64);
        }
        if let Some(trace) = self.trace.as_mut().filter(|_| self.attributes && !sites.is_empty()) {
            trace.drain(context).tally.correct(sites, runs);
        }
    }

    pub fn attribute(&mut self, context: &ContextPages, cache: &Cache, profile: &mut ProfileBuilder) {
        if let Some(trace) = &mut self.trace {
            trace.drain(context).tally.move_to(profile, cache, context.block_counts());
        }
    }

    pub fn settle(&mut self, context: &ContextPages, ledger: &Ledger) {
        if !self.is_settled {
            let counts = self.counts(context, CounterSet::ALL);
            ledger.add_counts(&(counts - self.settled));
            ledger.add(Word::Unsettled, -1);
            (self.settled, self.is_settled) = (counts, true);
        }
    }

    /// Tells the ledger that it is about to fall behind.
    #[inline]
    pub fn unsettle(&mut self, ledger: &Ledger) {
        if std::mem::replace(&mut self.is_settled, false) {
            ledger.add(Word::Unsettled, 1);
        }
    }

    /// Frees the models of a thread that has ended. Its counts can still be read.
    pub fn retire(&mut self, context: &Context) {
        if let Some(mut trace) = self.trace.take() {
            self.extra += trace.drain(context).misses();
        }
    }

    /// Ends the thread that runs the models, which a guest must not find among its own. Another starts when needed.
    pub fn dismiss_worker(&mut self) {
        if let Some(trace) = &mut self.trace {
            trace.dismiss_worker();
        }
    }

    /// In a forked child, forgets what the parent counted and the worker that stayed with it.
    pub fn start_child(&mut self, context: &ContextPages) {
        if let Some(trace) = &mut self.trace {
            trace.forget_worker();
        }
        self.settled = self.counts(context, CounterSet::ALL);
    }
}
