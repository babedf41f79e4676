//! The first stage: thins one CPU's events to the steps that can bound a span.
//!
//! A span starts at the system-call event after a marker and stops at the one before a marker, and a switch may come
//! between. So of each run of system-call events only the first and the last are kept.

use std::collections::VecDeque;

use super::reading::{Meter, Reading, TIME};
use crate::{Event, Stamp};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Action {
    Enter,
    Exit,
    Switch { to: u32 },
    Begin,
    End,
    Cancel,
}

/// No thread has this id.
pub const NOBODY: u32 = u32::MAX;

#[derive(Clone, Copy)]
pub struct Step {
    pub action: Action,
    /// The thread that ran up to the event. System calls name [`NOBODY`].
    pub thread: u32,
    /// The counts since the previous step cannot be trusted.
    pub is_broken: bool,
    /// Markers carry no counters, and have their span, tag, writer and stamp in the first lanes.
    pub reading: Reading,
}

impl Step {
    pub fn time(&self) -> u64 {
        self.reading[TIME]
    }

    #[inline]
    pub fn stamp(&self) -> Stamp {
        let [_, _, _, stamp @ .., _, _] = self.reading;
        Stamp::from_words(stamp)
    }
}

#[derive(Default)]
pub struct Cpu {
    pub steps: VecDeque<Step>,
    meter: Meter,
    is_broken: bool,
    /// The previous event was a system call's.
    is_in_run: bool,
    /// The latest of a run, which is kept if the run ends with it.
    held: Option<Action>,
}

impl Cpu {
    #[inline]
    pub fn syscall(&mut self, action: Action, event: &Event, counters: usize) {
        self.is_broken |= !self.meter.update(event, counters);
        if std::mem::replace(&mut self.is_in_run, true) {
            self.held = Some(action);
        } else {
            self.keep(action, NOBODY);
        }
    }

    #[inline]
    pub fn switch(&mut self, new: u32, old: u32, event: &Event, counters: usize) {
        self.end_run();
        self.is_broken |= !self.meter.update(event, counters);
        self.keep(Action::Switch { to: new }, old);
    }

    #[inline]
    pub fn marker(&mut self, action: Action, [span, tag, writer]: [u64; 3], event: &Event) {
        self.end_run();
        let [counts, called, returned] = Stamp::decode(event.payload).unwrap_or_default().to_words();
        let reading = [span, tag, writer, counts, called, returned, 0, event.time];
        self.steps.push_back(Step { action, thread: event.thread, is_broken: false, reading });
    }

    #[inline]
    fn end_run(&mut self) {
        self.is_in_run = false;
        if let Some(action) = self.held.take() {
            self.keep(action, NOBODY);
        }
    }

    #[inline]
    fn keep(&mut self, action: Action, thread: u32) {
        let is_broken = std::mem::take(&mut self.is_broken);
        self.steps.push_back(Step { action, thread, is_broken, reading: self.meter.reading });
    }
}
