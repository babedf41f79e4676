//! The second stage: one thread's running total. Each open span is a snapshot of it.

use super::cpu::{Action, Step};
use super::reading::{Reading, TIME, add_difference};
use crate::MAX_COUNTERS;

/// Past this many open spans on a thread the older half is given up, as they were most likely leaked.
const MAX_OPEN: usize = 1 << 17;

/// What a thread did in a span, in user and kernel mode. The system calls of markers are left out.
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
    faults: u64,
}

struct Open {
    span: u64,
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
    tally: Tally,
    at_enter: Tally,
    place: Place,
    open: Vec<Open>,
}

impl Thread {
    /// Some of its events are missing.
    pub fn fault(&mut self) {
        self.tally.faults += 1;
        self.place = Place::Elsewhere;
    }

    /// Accounts for a switch or a system-call event, which follows `previous` on its CPU.
    #[inline]
    pub fn run(&mut self, previous: &Reading, step: &Step) {
        let is_in_marker = matches!(self.place, Place::InMarker | Place::InBegin);
        if !is_in_marker {
            add_difference(&mut self.tally.total, previous, &step.reading);
        }
        self.tally.faults += u64::from(step.is_broken);
        self.time = step.time();
        match step.action {
            Action::Enter => {
                self.tally.faults += u64::from(is_in_marker);
                (self.at_enter, self.place) = (self.tally, Place::InCall);
            }
            Action::Exit => {
                if let (Place::InBegin, Some(open)) = (self.place, self.open.last_mut()) {
                    open.start = Some(self.tally);
                }
                self.place = Place::Elsewhere;
            }
            Action::Switch { .. } => (self.cpu, self.tally.switches) = (None, self.tally.switches + 1),
            _ => {}
        }
    }

    #[inline]
    pub fn begin(&mut self, span: u64, time: u64) {
        self.enter_marker();
        if self.open.len() == MAX_OPEN {
            self.open.drain(..MAX_OPEN / 2);
        }
        self.open.push(Open { span, began: time, start: None });
        self.place = Place::InBegin;
    }

    /// When the span began and what it counted, unless some of that is missing.
    #[inline]
    pub fn end(&mut self, span: u64) -> Option<(u64, SpanCounts)> {
        let is_bracketed = self.enter_marker();
        let open = self.open.remove(self.open.iter().rposition(|open| open.span == span)?);
        let (start, stop) = (open.start?, &self.at_enter);
        let mut difference = Reading::default();
        add_difference(&mut difference, &start.total, &stop.total);
        let [counters @ .., _] = difference;
        (is_bracketed && start.faults == stop.faults).then(|| {
            let (switches, markers) = (stop.switches - start.switches, stop.markers - start.markers);
            (open.began, SpanCounts { counters, running: difference[TIME], switches, markers })
        })
    }

    /// Takes back what the marker's system call has counted so far. False if its entry was not seen.
    #[inline]
    fn enter_marker(&mut self) -> bool {
        let is_bracketed = std::mem::replace(&mut self.place, Place::InMarker) == Place::InCall;
        self.tally.total = self.at_enter.total;
        self.tally.faults += u64::from(!is_bracketed);
        self.tally.markers += 1;
        is_bracketed
    }

    /// A thread of this id ended at `time`. Says whether a later one has spans.
    pub fn outlives(&mut self, time: u64) -> bool {
        self.open.retain(|open| open.began > time);
        self.latest_begin > time
    }
}
