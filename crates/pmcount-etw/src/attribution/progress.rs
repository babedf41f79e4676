//! How far the trace is known to be delivered, and when events went missing.

use std::ops::RangeInclusive;

use crate::{Event, Hook, Marker, Record};

/// Everything before `until` has been delivered and accounted for.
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
    /// The times of the losses that may lie in the unsettled part. Those of one flush are too close to keep apart.
    recent_loss: Option<RangeInclusive<u64>>,
    /// The end of the last loss that began in the settled part.
    last_loss: Option<u64>,
    /// Rises with every loss.
    pub losses: u64,
}

impl Progress {
    /// Notes an event that is late, which means that results were given without it.
    #[inline]
    pub fn check_arrival(&mut self, event: &Event) {
        if event.time < self.settled {
            self.lose(event.time..=self.settled);
        }
    }

    /// Notes the events that report a loss.
    pub fn check_report(&mut self, event: &Event) {
        match event.hook {
            Hook::LOST_EVENTS | Hook::LOST_BUFFERS | Hook::LOST_FILE | Hook::SWITCH_BATCH => self.lose_unsettled(),
            Hook::COUNTER_CORRUPTION => match event.decode() {
                Some(Record::CounterCorruption { last_good, .. }) => {
                    self.lose(last_good..=event.time.max(self.settled))
                }
                _ => self.lose_unsettled(),
            },
            _ => {}
        }
    }

    pub fn lose_unsettled(&mut self) {
        self.is_losing = true;
    }

    fn lose(&mut self, times: RangeInclusive<u64>) {
        self.losses += 1;
        let earlier = self.recent_loss.take().unwrap_or(times.clone());
        self.recent_loss = Some(*earlier.start().min(times.start())..=*earlier.end().max(times.end()));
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
            self.lose(self.settled..=time);
        }
    }

    pub fn settle(&mut self, until: u64) {
        self.settled = until;
        if let Some(loss) = self.recent_loss.take_if(|loss| *loss.start() <= until) {
            self.last_loss = self.last_loss.max(Some(*loss.end()));
        }
    }

    /// Whether a loss overlaps a span that ends in the unsettled part.
    #[inline]
    pub fn is_lost(&self, begin: u64, end: u64) -> bool {
        self.last_loss >= Some(begin)
            || self.recent_loss.as_ref().is_some_and(|loss| *loss.start() <= end && *loss.end() >= begin)
    }
}
