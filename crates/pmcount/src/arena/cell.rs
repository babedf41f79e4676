//! One counter's totals for one node.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::parts::pour;
use super::{Part, add};
use crate::reading::{Reading, Unreadable};

#[repr(C)]
pub(crate) struct CounterCell {
    pub value: AtomicU64,
    /// The part of it that was in calls of the node's children.
    pub inside: AtomicU64,
    /// When the open call began: the counter's value, and how much of that finished calls held.
    pub start: AtomicU64,
    pub claimed_at_start: AtomicU64,
    /// Only counters that take turns have times.
    pub enabled: AtomicU64,
    pub running: AtomicU64,
    pub enabled_at_start: AtomicU64,
    pub running_at_start: AtomicU64,
    lost_calls: AtomicU64,
    cause: AtomicU64,
}

// SAFETY: it consists of atomics alone.
unsafe impl Part for CounterCell {}

/// A copy of a cell.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CounterTotals {
    /// Of the calls that were read.
    pub total: Reading,
    pub inside: u64,
    /// The calls that were not, and the latest reason.
    pub lost_calls: u64,
    pub cause: Unreadable,
}

impl CounterCell {
    #[cold]
    pub fn lose_call(&self, cause: Unreadable) {
        add(&self.lost_calls, 1);
        self.cause.store(cause as u64, Relaxed);
    }

    /// Adds `calls` whose counts arrived late, from any thread. Their number is kept as the running time.
    #[cfg(windows)]
    pub fn add_late(&self, counted: Result<u64, Unreadable>, calls: u64) {
        match counted {
            Ok(value) => _ = self.value.fetch_add(value, Relaxed),
            Err(cause) if calls > 0 => {
                self.cause.store(cause as u64, Relaxed);
                self.lost_calls.fetch_add(calls, Relaxed);
            }
            Err(_) => {}
        }
        self.running.fetch_add(calls, std::sync::atomic::Ordering::Release);
    }

    /// The calls that [`add_late`](Self::add_late) has been told of.
    #[cfg(windows)]
    pub fn late_calls(&self) -> u64 {
        self.running.load(std::sync::atomic::Ordering::Acquire)
    }

    fn totals(&self) -> [&AtomicU64; 5] {
        [&self.value, &self.inside, &self.enabled, &self.running, &self.lost_calls]
    }

    /// Takes all calls from `other`.
    pub fn absorb(&self, other: &Self) {
        if other.lost_calls.load(Relaxed) > 0 {
            self.cause.store(other.cause.load(Relaxed), Relaxed);
        }
        other.totals().into_iter().zip(self.totals()).for_each(|(more, total)| pour(more, total));
    }

    pub fn clear(&self) {
        self.totals().iter().for_each(|word| word.store(0, Relaxed));
    }

    pub fn read(&self) -> CounterTotals {
        let ([value, inside, enabled, running, lost_calls], cause) =
            (self.totals().map(|word| word.load(Relaxed)), self.cause.load(Relaxed));
        let cause = Unreadable::ALL.into_iter().find(|&known| known as u64 == cause).unwrap_or(Unreadable::Closed);
        CounterTotals { total: Reading { value, enabled, running }, inside, lost_calls, cause }
    }
}

impl CounterTotals {
    pub fn subtract(&mut self, earlier: &Self) {
        self.total = self.total.since(earlier.total).unwrap_or_default();
        self.inside = self.inside.saturating_sub(earlier.inside);
        self.lost_calls = self.lost_calls.saturating_sub(earlier.lost_calls);
    }
}
