//! A call's counters.
//!
//! Exact counters are read on entering and on leaving the general path, so that whatever it does in between is left
//! out of every region. What remains is a constant, which calibration finds.

use std::rc::Rc;

use super::Recorder;
use crate::arena::CounterCell;
use crate::clock::counter::fence;
use crate::probe::system::{Counter, Direct};
use crate::reading::{Reading, Unreadable};

/// One counter, and what it read last.
pub(in crate::region) struct Lane {
    direct: Direct,
    counter: Rc<Counter>,
    pub(super) latest: Reading,
    /// A counter that has failed once stays failed, so a read need not carry the news.
    pub(super) lost: Option<Unreadable>,
}

impl Lane {
    pub(super) fn new(counter: &Rc<Counter>) -> Self {
        let direct = counter.direct().unwrap_or(Direct::UNREADABLE);
        Self { direct, counter: counter.clone(), latest: Reading::default(), lost: None }
    }

    #[inline(always)]
    pub(super) fn read(&mut self) {
        // SAFETY: the lane keeps its counter alive, and stays on its thread.
        match unsafe { self.direct.read() } {
            Some(value) => self.latest.value = value,
            None => self.read_slowly(),
        }
    }

    #[inline(never)]
    fn read_slowly(&mut self) {
        match self.counter.read() {
            Ok(reading) => self.latest = reading,
            Err(cause) => self.lost = Some(cause),
        }
    }
}

/// A counter whose overhead is subtracted.
pub(in crate::region) struct Exact {
    lane: Lane,
    /// What the measuring code has caused so far.
    excluded: u64,
    /// What the way in and out of the measuring code adds to a call itself, and to the call around it.
    pub inner: u64,
    pub outer: u64,
    /// The same two for calls that hold the counters.
    pub held: [u64; 2],
    /// What a call that is not measured adds to the call around it.
    pub skipped: u64,
}

impl Exact {
    pub(super) fn new(counter: &Rc<Counter>) -> Self {
        Self { lane: Lane::new(counter), excluded: 0, inner: 0, outer: 0, held: [0; 2], skipped: 0 }
    }

    /// While paused: the count as if the measuring code had never run.
    #[inline(always)]
    pub(super) fn program_count(&self) -> Reading {
        Reading { value: self.lane.latest.value.wrapping_sub(self.excluded), ..self.lane.latest }
    }
}

impl Recorder {
    #[inline(always)]
    pub(super) fn pause(&mut self) {
        if !self.held {
            if self.settings.fenced {
                fence();
            }
            self.exact.iter_mut().for_each(|exact| exact.lane.read());
        }
    }

    #[inline(always)]
    pub(super) fn resume(&mut self) {
        if !self.held {
            for Exact { lane, excluded, .. } in &mut self.exact {
                let at_pause = lane.latest.value;
                lane.read();
                *excluded = excluded.wrapping_add(lane.latest.value.wrapping_sub(at_pause));
            }
        }
    }

    /// Leaves a known overhead out, where the counter is sure to have counted it.
    #[inline(always)]
    pub(super) fn exclude(&mut self, overhead: impl Fn(&Exact) -> u64) {
        for exact in self.exact.iter_mut().filter(|exact| exact.lane.latest.enabled == 0) {
            exact.excluded = exact.excluded.wrapping_add(overhead(exact));
        }
    }

    /// Where the call at `depth` keeps its exact readings and its other ones.
    #[inline(always)]
    pub(super) fn places(&self, depth: usize) -> [usize; 3] {
        let first = depth * (self.exact.len() + self.inexact.len());
        [first, first + self.exact.len(), first + self.exact.len() + self.inexact.len()]
    }

    #[inline(always)]
    pub(super) fn start_counters(&mut self, depth: usize) {
        let [first, middle, end] = self.places(depth);
        for (exact, start) in self.exact.iter().zip(&mut self.readings[first..middle]) {
            *start = exact.program_count();
        }
        for (lane, start) in self.inexact.iter_mut().zip(&mut self.readings[middle..end]) {
            lane.read();
            *start = lane.latest;
        }
    }

    /// Turns the starts of the thread's own counters into differences.
    #[inline(always)]
    pub(super) fn stop_counters(&mut self, depth: usize) {
        let [first, middle, end] = self.places(depth);
        let own = middle..end - self.probe.layout.shared_counters;
        for (lane, start) in self.inexact.iter_mut().zip(&mut self.readings[own]) {
            lane.read();
            *start = lane.latest.minus(*start);
        }
        for (exact, start) in self.exact.iter().zip(&mut self.readings[first..middle]) {
            *start =
                exact.program_count().difference_from(*start).less(if self.held { exact.held[0] } else { exact.inner });
        }
    }

    /// What each counter counted in the call at `depth`, once they have been stopped.
    #[inline(always)]
    pub(super) fn differences(&self, depth: usize) -> impl Iterator<Item = Result<Reading, Unreadable>> {
        let lanes = self.exact.iter().map(|exact| &exact.lane).chain(&self.inexact);
        lanes
            .zip(&self.readings[self.places(depth)[0]..])
            .map(|(lane, &difference)| lane.lost.map_or(Ok(difference), Err))
    }

    /// Adds the call at `depth` to its node's cells. False if a counter has failed.
    #[inline(always)]
    pub(super) fn store_counters(&self, depth: usize, cells: &[CounterCell]) -> bool {
        let mut sound = true;
        for (cell, difference) in cells.iter().zip(self.differences(depth)) {
            sound &= difference.is_ok();
            cell.add(difference);
        }
        sound
    }
}
