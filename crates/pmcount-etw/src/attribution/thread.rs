//! The second stage: one thread's running total. Each open span is a snapshot of it.

use super::cpu::{Action, Step};
use super::open::OpenSpans;
use super::reading::{Reading, add_difference};
use super::witness::Witness;
use crate::{MAX_COUNTERS, Stamp};

/// What a thread did in a span, in user and kernel mode. The system calls of markers are left out.
///
/// ```
/// use pmcount_etw::attribution::SpanCounts;
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// let mut spans: Vec<SpanCounts> = Vec::new();
/// pmcount_etw::etl::File::parse(&bytes)?.for_each_span(|end| spans.extend(end.counts))?;
/// assert_eq!((spans[0].counters[0], spans[0].switches), (5000, 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpanCounts {
    /// In the order of the trace's counter list.
    pub counters: [u64; MAX_COUNTERS],
    /// The time on a CPU, in ticks of the trace's clock.
    pub running: u64,
    /// How often it left a CPU.
    pub switches: u64,
    /// The markers of other spans that it wrote meanwhile.
    pub markers: u64,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    total: Reading,
    switches: u64,
    markers: u64,
    /// Rises whenever the total misses something. A span is right if this stood still.
    faults: u32,
    /// Rises with each marker that does not vouch for the time before it.
    doubts: u32,
}

impl Tally {
    #[inline]
    fn fault_if(&mut self, is_fault: bool) {
        self.faults = self.faults.wrapping_add(is_fault.into());
    }
}

/// A span in which no fault was seen.
pub struct Ended {
    pub began: u64,
    pub counts: SpanCounts,
    /// It is right even if events were lost meanwhile.
    pub is_vouched: bool,
}

struct Open {
    began: u64,
    /// `None` until the system call of its marker returns.
    start: Option<Tally>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Elsewhere,
    /// In a system call, with the tally of its entry saved.
    InCall,
    /// In a system call that has written a marker.
    InMarker,
    /// As `InMarker`, and the last open span starts on return.
    InBegin,
}

#[derive(Default)]
pub struct Thread {
    pub cpu: Option<usize>,
    /// The time of its latest step.
    pub time: u64,
    /// When its latest span began, which may not have been accounted for yet.
    pub latest_begin: u64,
    /// When the last thread with this id ended.
    predecessor_ended: u64,
    tally: Tally,
    at_enter: Tally,
    place: Place,
    open: OpenSpans<Open>,
    witness: Witness,
}

impl Thread {
    /// Some of its events are missing.
    pub fn fault(&mut self) {
        self.tally.fault_if(true);
        self.witness.forget();
        self.place = Place::Elsewhere;
    }

    /// Accounts for a switch or a system-call event, which follows `previous` on its CPU.
    #[inline]
    pub fn run(&mut self, previous: &Reading, step: &Step) {
        let is_in_marker = matches!(self.place, Place::InMarker | Place::InBegin);
        if !is_in_marker {
            add_difference(&mut self.tally.total, previous, &step.reading);
        }
        self.tally.fault_if(step.is_broken);
        self.time = step.time();
        match step.action {
            Action::Enter => {
                self.tally.fault_if(is_in_marker);
                self.witness.enter(self.time);
                (self.at_enter, self.place) = (self.tally, Place::InCall);
            }
            Action::Exit => {
                if let (Place::InBegin, Some(open)) = (self.place, self.open.last_mut()) {
                    open.start = Some(self.tally);
                }
                if is_in_marker {
                    self.witness.returned = self.time;
                }
                self.place = Place::Elsewhere;
            }
            Action::Switch { .. } => {
                (self.cpu, self.tally.switches) = (None, self.tally.switches + 1);
                self.witness.switch(self.time);
            }
            _ => {}
        }
    }

    #[inline]
    pub fn begin(&mut self, span: u64, stamp: Stamp, time: u64) {
        self.enter_marker(stamp);
        self.open.begin(span, Open { began: time, start: None });
        self.place = Place::InBegin;
    }

    #[inline]
    pub fn end(&mut self, span: u64, stamp: Stamp) -> Option<Ended> {
        let is_bracketed = self.enter_marker(stamp);
        let Open { began, start } = self.open.end(span).filter(|open| open.began >= self.predecessor_ended)?;
        let (start, stop) = (start?, &self.at_enter);
        let mut difference = Reading::default();
        add_difference(&mut difference, &start.total, &stop.total);
        let [counters @ .., running] = difference;
        (is_bracketed && start.faults == stop.faults).then(|| {
            let (switches, markers) = (stop.switches - start.switches, stop.markers - start.markers);
            let counts = SpanCounts { counters, running, switches, markers };
            Ended { began, counts, is_vouched: start.doubts == self.tally.doubts }
        })
    }

    /// Takes back what the marker's system call has counted so far. False if its entry was not seen.
    #[inline]
    fn enter_marker(&mut self, stamp: Stamp) -> bool {
        let is_bracketed = std::mem::replace(&mut self.place, Place::InMarker) == Place::InCall;
        let is_vouched = self.witness.vouches(stamp);
        self.tally.total = self.at_enter.total;
        self.tally.fault_if(!is_bracketed);
        self.tally.doubts = self.tally.doubts.wrapping_add((!is_vouched).into());
        self.tally.markers += 1;
        is_bracketed
    }

    /// A thread of this id ended at `time`. Says whether a later one has spans.
    pub fn outlives(&mut self, time: u64) -> bool {
        self.predecessor_ended = time;
        self.latest_begin > time
    }
}
