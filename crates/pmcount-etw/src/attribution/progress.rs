//! How far the trace is known to be delivered, and when events went missing.

use std::ops::RangeInclusive;

use crate::{Event, Hook, Marker, Record};

/// Everything before `until` has been delivered and accounted for.
///
/// ```
/// use pmcount_etw::attribution::{Checkpoint, Spans};
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// let (mut spans, mut reached) = (Spans::new(1, None), Vec::new());
/// pmcount_etw::etl::File::parse(&bytes)?.for_each_event(|event| reached.extend(spans.push(event, drop)))?;
/// assert_eq!(reached, [Checkpoint { serial: 1, until: 60 }]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    /// The number in its markers.
    pub serial: u64,
    /// The time of its [`Marker::Flushing`].
    pub until: u64,
}

#[derive(Default)]
pub struct Progress {
    /// Events before this time have been accounted for.
    pub settled: u64,
    flushing: Option<Checkpoint>,
    /// The trace's count of losses at the last checkpoint.
    reported_losses: u64,
    /// Something is missing, and the next checkpoint will bound when.
    is_losing: bool,
    /// When events were dropped, whichever they were.
    dropped: Times,
    /// When counters were changed, or events came too late.
    disturbed: Times,
    /// Rises with every loss.
    pub losses: u64,
}

impl Progress {
    /// Notes an event that is late, which means that results were given without it.
    #[inline]
    pub fn check_arrival(&mut self, event: &Event) {
        if event.time < self.settled {
            self.disturb(event.time..=self.settled);
        }
    }

    /// Notes the events that report a loss.
    pub fn check_report(&mut self, event: &Event) {
        match event.hook {
            Hook::LOST_EVENTS | Hook::LOST_BUFFERS | Hook::LOST_FILE | Hook::SWITCH_BATCH => self.lose_unsettled(),
            Hook::COUNTER_CORRUPTION => match event.decode() {
                Some(Record::CounterCorruption { last_good, .. }) => {
                    self.disturb(last_good..=event.time.max(self.settled))
                }
                _ => self.lose_unsettled(),
            },
            _ => {}
        }
    }

    pub fn lose_unsettled(&mut self) {
        self.is_losing = true;
    }

    fn disturb(&mut self, times: RangeInclusive<u64>) {
        self.losses += 1;
        self.disturbed.add(times);
    }

    /// The checkpoint that `marker` completes. The caller accounts for all before it and then calls [`Self::settle`].
    pub fn checkpoint(&mut self, marker: Marker, time: u64) -> Option<Checkpoint> {
        match marker {
            Marker::Flushing { serial } => self.flushing = Some(Checkpoint { serial, until: time.max(self.settled) }),
            Marker::Flushed { serial, losses } => {
                let checkpoint = self.flushing.take().filter(|flushing| flushing.serial == serial)?;
                self.is_losing |= std::mem::replace(&mut self.reported_losses, losses) != losses;
                self.bound_losses(time);
                return Some(checkpoint);
            }
            _ => {}
        }
        None
    }

    /// What has been reported missing went missing before `time`.
    pub fn bound_losses(&mut self, time: u64) {
        if std::mem::take(&mut self.is_losing) {
            self.losses += 1;
            self.dropped.add(self.settled..=time);
        }
    }

    pub fn settle(&mut self, until: u64) {
        self.settled = until;
        self.dropped.settle(until);
        self.disturbed.settle(until);
    }

    /// Whether a loss may have touched a span that ends in the unsettled part.
    #[inline]
    pub fn is_lost(&self, span: RangeInclusive<u64>, is_vouched: bool) -> bool {
        self.disturbed.overlap(&span) || self.dropped.overlap(&span) && !is_vouched
    }
}

/// Stretches of time, as far as they matter to spans that have yet to end.
#[derive(Default)]
struct Times {
    /// Around those that may lie in the unsettled part. Those of one flush are too close to keep apart.
    recent: Option<RangeInclusive<u64>>,
    /// The end of the last that began in the settled part.
    last_end: Option<u64>,
}

impl Times {
    fn add(&mut self, times: RangeInclusive<u64>) {
        let earlier = self.recent.take().unwrap_or(times.clone());
        self.recent = Some(*earlier.start().min(times.start())..=*earlier.end().max(times.end()));
    }

    fn settle(&mut self, until: u64) {
        if let Some(times) = self.recent.take_if(|times| *times.start() <= until) {
            self.last_end = self.last_end.max(Some(*times.end()));
        }
    }

    #[inline]
    fn overlap(&self, span: &RangeInclusive<u64>) -> bool {
        self.last_end >= Some(*span.start())
            || self.recent.as_ref().is_some_and(|times| times.start() <= span.end() && times.end() >= span.start())
    }
}
