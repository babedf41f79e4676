//! Counts of marked spans: hands each CPU's steps to the thread that ran, in that thread's order.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::cpu::{Action, Cpu, NOBODY, Step};
use super::progress::{Checkpoint, Progress};
use super::reading::{Reading, TIME};
use super::thread::{SpanCounts, Thread};
use super::{ById, of_cpu};
use crate::earliest::{Earliest, NEVER};
use crate::{Event, Hook, Marker, Record};

/// The steps of one CPU that may wait for a checkpoint, which bounds memory should checkpoints stop.
const MAX_STEPS: usize = 1 << 21;

/// A span has ended.
///
/// ```
/// let bytes = std::fs::read("tests/small.etl")?;
/// let mut ends = Vec::new();
/// pmcount_etw::etl::File::parse(&bytes)?.for_each_span(|end| ends.push((end.thread, end.span, end.counts.is_some())))?;
/// assert_eq!(ends, [(8, 1, true)]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SpanEnd {
    /// Whose markers it had.
    pub writer: u32,
    /// The thread that it ran on.
    pub thread: u32,
    /// The number in its markers.
    pub span: u64,
    /// The tag in its [`Marker::End`].
    pub tag: u64,
    /// `None` if events that it needs were lost, or counters were disturbed meanwhile.
    pub counts: Option<SpanCounts>,
    /// The trace agrees with its thread's [`crate::Stamp`]s, so no loss of other events can take it.
    pub is_vouched: bool,
}

/// Turns a trace with switches, system calls and markers into the counts of spans.
///
/// ```
/// use pmcount_etw::attribution::Spans;
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// let (mut spans, mut ends) = (Spans::new(1, Some(77)).with_guests(false), Vec::new());
/// pmcount_etw::etl::File::parse(&bytes)?.for_each_event(|event| _ = spans.push(event, |end| ends.push(end)))?;
/// spans.finish(|end| ends.push(end));
/// assert_eq!(ends[0].counts.unwrap().counters[0], 5000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Spans {
    writer: Option<u32>,
    has_guests: bool,
    counters: usize,
    cpus: Vec<(Cpu, Slice)>,
    /// Those that have begun a span. All others are passed over.
    threads: ById<Thread>,
    /// The times and ids of threads that ended.
    ended: BinaryHeap<Reverse<(u64, u32)>>,
    progress: Progress,
    order: Earliest,
}

/// The stay of one thread on a CPU, as far as it has been accounted for.
struct Slice {
    owner: u32,
    since: u64,
    /// The owner has yet to be told of the switch that brought it here.
    is_arriving: bool,
    reading: Reading,
}

impl Default for Slice {
    fn default() -> Self {
        Self { owner: NOBODY, since: 0, is_arriving: false, reading: Reading::default() }
    }
}

impl Slice {
    fn is_ended_by(&self, step: &Step) -> bool {
        step.thread != NOBODY && step.thread != self.owner
    }

    /// Its place in the order of slices.
    #[inline]
    fn turn(&self, cpu: &Cpu, until: u64) -> u64 {
        match cpu.steps.front().filter(|step| step.time() < until) {
            _ if self.is_arriving => self.since,
            Some(step) if self.is_ended_by(step) => step.time(),
            Some(_) => self.since,
            None => NEVER,
        }
    }
}

impl Spans {
    /// For a trace with this many counters. Heeds the markers of `writer`, or else all.
    pub fn new(counters: usize, writer: Option<u32>) -> Self {
        let (cpus, threads, ended, progress, order) = Default::default();
        Self { writer, has_guests: false, counters, cpus, threads, ended, progress, order }
    }

    /// Reports the spans of other writers too, at our checkpoints.
    pub fn with_guests(self, has_guests: bool) -> Self {
        Self { has_guests, ..self }
    }

    /// Takes the next event. If it completes a checkpoint, first reports the spans that ended before that.
    #[inline]
    pub fn push(&mut self, event: &Event, report: impl FnMut(SpanEnd)) -> Option<Checkpoint> {
        let (cpu, _) = of_cpu(&mut self.cpus, event.cpu);
        match event.hook {
            Hook::SYSCALL_ENTER => cpu.syscall(Action::Enter, event, self.counters),
            Hook::SYSCALL_EXIT => cpu.syscall(Action::Exit, event, self.counters),
            Hook::SWITCH => match event.switch() {
                Some((new, old)) => cpu.switch(new, old, event, self.counters),
                None => self.progress.lose_unsettled(),
            },
            Hook::MARKER => {
                let (marker, writer) = Marker::decode(event.payload)?;
                let is_ours = self.writer.is_none_or(|ours| ours == writer);
                match marker {
                    _ if !is_ours && !self.has_guests => return None,
                    Marker::Begin { .. } if event.thread == NOBODY => {}
                    Marker::Begin { span } => {
                        let thread = self.threads.entry(event.thread).or_default();
                        thread.latest_begin = thread.latest_begin.max(event.time);
                        cpu.marker(Action::Begin, [span, 0, 0], event);
                    }
                    Marker::End { span, tag } => cpu.marker(Action::End, [span, tag, writer.into()], event),
                    Marker::Cancel { span } => cpu.marker(Action::Cancel, [span, 0, 0], event),
                    _ if !is_ours => return None,
                    other => {
                        let checkpoint = self.progress.checkpoint(other, event.time)?;
                        self.settle(checkpoint.until, report);
                        return Some(checkpoint);
                    }
                }
            }
            Hook::THREAD_END => {
                if let Some(Record::Thread { tid, .. }) = event.decode() {
                    self.ended.push(Reverse((event.time, tid)));
                }
                return None;
            }
            _ => {
                self.progress.check_report(event);
                return None;
            }
        }
        self.progress.check_arrival(event);
        if cpu.steps.len() > MAX_STEPS {
            cpu.steps.clear();
            self.progress.lose_unsettled();
        }
        None
    }

    /// Reports the remaining spans of a trace that is known to be whole, such as a file.
    pub fn finish(mut self, report: impl FnMut(SpanEnd)) {
        self.progress.bound_losses(u64::MAX);
        self.settle(u64::MAX, report);
    }

    /// Only each thread's own order matters, so whole slices are taken in the order in which they began.
    #[inline(never)]
    fn settle(&mut self, until: u64, mut report: impl FnMut(SpanEnd)) {
        self.order.restart(self.cpus.iter().map(|(cpu, slice)| slice.turn(cpu, until)));
        while let Some((_, index)) = self.order.first() {
            self.check_owner(index);
            while self.run_slice(index, until, &mut report) {}
            let (cpu, slice) = &self.cpus[index];
            self.order.set(index, slice.turn(cpu, until));
        }
        while let Some(&Reverse((time, tid))) = self.ended.peek().filter(|Reverse((time, _))| *time < until) {
            self.ended.pop();
            if self.threads.get_mut(&tid).is_some_and(|thread| !thread.outlives(time)) {
                self.threads.remove(&tid);
            }
        }
        self.progress.settle(until);
    }

    /// Gives the CPU to the thread that its next step names. If that is another, a switch is missing.
    #[inline]
    fn check_owner(&mut self, index: usize) {
        let (cpu, slice) = &mut self.cpus[index];
        let Some(step) = cpu.steps.front().filter(|step| !slice.is_arriving && slice.is_ended_by(step)) else { return };
        if let Some(ousted) = self.threads.get_mut(&slice.owner).filter(|thread| thread.cpu == Some(index)) {
            ousted.fault();
            ousted.cpu = None;
        }
        (slice.owner, slice.since) = (step.thread, step.time());
        if let Some(thread) = self.threads.get_mut(&slice.owner) {
            thread.fault();
            thread.cpu = Some(index);
        }
    }

    /// True if the next slice can follow at once, as nothing depends on its place in the order.
    #[inline]
    fn run_slice(&mut self, index: usize, until: u64, report: &mut impl FnMut(SpanEnd)) -> bool {
        let (cpu, slice) = &mut self.cpus[index];
        let mut thread = self.threads.get_mut(&slice.owner);
        match (thread.as_deref_mut(), std::mem::take(&mut slice.is_arriving)) {
            (Some(thread), true) => {
                let was_running = thread.cpu.replace(index).is_some();
                if was_running || thread.time > slice.since {
                    thread.fault();
                }
            }
            // It is newly followed.
            (Some(thread), false) if thread.time == 0 && thread.cpu.is_none() => thread.cpu = Some(index),
            (Some(thread), false) if thread.cpu != Some(index) => {
                // It has turned up on another CPU without leaving this one.
                slice.owner = NOBODY;
                return true;
            }
            _ => {}
        }
        while let Some(step) = cpu.steps.front().filter(|step| step.time() < until && !slice.is_ended_by(step)) {
            let (action, [span, tag, writer, ..]) = (step.action, step.reading);
            match (action, thread.as_deref_mut()) {
                (Action::Begin, Some(thread)) => thread.begin(span, step.stamp(), step.time()),
                (Action::End, thread) => {
                    let ended = thread.and_then(|thread| thread.end(span, step.stamp()));
                    let whole = ended.filter(|it| !self.progress.is_lost(it.began..=step.time(), it.is_vouched));
                    report(SpanEnd {
                        writer: writer as u32,
                        thread: step.thread,
                        span,
                        tag,
                        is_vouched: whole.as_ref().is_some_and(|ended| ended.is_vouched),
                        counts: whole.map(|ended| ended.counts),
                    });
                }
                (Action::Cancel, Some(thread)) => _ = thread.end(span, step.stamp()),
                (Action::Begin | Action::Cancel, None) => {}
                (_, thread) => {
                    if let Some(thread) = thread {
                        thread.run(&slice.reading, step);
                    }
                    slice.reading = step.reading;
                }
            }
            cpu.steps.pop_front();
            if let Action::Switch { to } = action {
                (slice.owner, slice.since, slice.is_arriving) =
                    (to, slice.reading[TIME], self.threads.contains_key(&to));
                return !slice.is_arriving;
            }
        }
        false
    }
}
