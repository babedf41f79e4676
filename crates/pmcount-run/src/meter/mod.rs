//! Counts for a command, a running process or CPUs: from the system's counters where they open, and else from its
//! accounting.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(windows, path = "windows.rs")]
#[cfg_attr(not(any(target_os = "linux", windows)), path = "portable.rs")]
mod counters;

use std::time::{Duration, Instant};

use pmcount::event::Event;
use pmcount::{Absence, Count, Mode, Status};

use crate::{Finished, LaunchError, Usage};

/// What is counted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The commands that this thread launches while the meter exists, with their children.
    Command,
    /// A running process: all its threads, and the children that it starts from now on.
    Process(u32),
    /// Whatever runs on these CPUs.
    Cpus(Vec<u32>),
}

/// The events of `stat` without `-e`: the software ones, and as many hardware ones as the PMU counts at once.
pub fn default_events(subject: &Subject) -> Vec<Event> {
    let software = match subject {
        Subject::Command => "time,task-clock,user-time,system-time,page-faults,context-switches",
        Subject::Process(_) => "time,task-clock,page-faults,context-switches",
        Subject::Cpus(_) => "time,page-faults,context-switches,cpu-migrations",
    };
    let parse = |list| pmcount::event::parse(list).unwrap_or_default();
    [parse(software), counters::fitting(&parse("cycles,instructions,branch-misses,cache-misses,branches"))].concat()
}

/// Events that are being counted.
#[derive(Debug)]
pub struct Meter {
    events: Vec<Event>,
    counters: counters::Counters,
    is_command: bool,
    start: Moment,
}

/// A [`Meter`]'s readings at one time.
#[derive(Clone, Debug)]
pub struct Moment {
    at: Instant,
    snapshot: counters::Snapshot,
}

impl Meter {
    /// Starts counting. For a command, do so just before launching it.
    pub fn start(events: &[Event], subject: &Subject) -> Result<Self, LaunchError> {
        crate::raise_descriptor_limit();
        let counters = counters::Counters::open(events, subject)?;
        let start = Moment { snapshot: counters.snapshot(), at: Instant::now() };
        Ok(Self { events: events.into(), counters, is_command: *subject == Subject::Command, start })
    }

    /// What each event will give: a count without a value, which is absent if it cannot be counted.
    pub fn prospects(&self) -> Vec<Count> {
        let usage = self.is_command.then(crate::system::usage_of_nothing);
        let counts = self.counts(&self.start, &self.start, Duration::ZERO, usage.as_ref());
        counts.into_iter().map(|count| Count { value: None, ..count }).collect()
    }

    /// When it started.
    pub fn start_moment(&self) -> &Moment {
        &self.start
    }

    /// Reads the counters.
    pub fn now(&self) -> Moment {
        Moment { snapshot: self.counters.snapshot(), at: Instant::now() }
    }

    /// The counts of an interval, in the order of the events.
    pub fn between(&self, earlier: &Moment, later: &Moment) -> Vec<Count> {
        self.counts(earlier, later, later.at - earlier.at, None)
    }

    /// The counts so far. A command that has `finished` adds what only its end tells.
    pub fn total(&self, finished: Option<&Finished>) -> Vec<Count> {
        let now = self.now();
        let elapsed = finished.map_or(now.at - self.start.at, |finished| finished.elapsed);
        let usage = finished.filter(|_| self.is_command).map(|finished| &finished.usage);
        let believable = |(count, event): (Count, &Event)| match count.whole() {
            Some(0) if usage.is_some() && event.always_occurs(count.mode) => count.absent(Absence::broken_pmu()),
            _ => count,
        };
        self.counts(&self.start, &now, elapsed, usage).into_iter().zip(&self.events).map(believable).collect()
    }

    fn counts(&self, earlier: &Moment, later: &Moment, elapsed: Duration, usage: Option<&Usage>) -> Vec<Count> {
        let counted = self.counters.between(&earlier.snapshot, &later.snapshot);
        let is_partial = usage.is_some_and(|usage| leaves_processes_out(usage, &self.events, &counted));
        let completed = |(event, count): (&Event, Count)| {
            let is_accounted = count.value.is_none() && !event.is("time") && !event.is("wall-time");
            let count = complete(event, count, elapsed, usage);
            if !(is_partial && is_accounted && count.value.is_some()) {
                return count;
            }
            let note = "too low: it leaves out the children that the command did not wait for";
            Count { note: Some(note.into()), ..count.weakened(Status::Estimated) }
        };
        self.events.iter().zip(counted).map(completed).collect()
    }
}

/// Counters follow every child, and `usage` only those that were waited for. One counter may exceed it for other
/// reasons (stolen time, faults that end in a signal), so all that can tell must agree.
fn leaves_processes_out(usage: &Usage, events: &[Event], counted: &[Count]) -> bool {
    let exceeds = |name: &str, accounted: Option<u64>| {
        let (_, count) = events.iter().zip(counted).find(|(event, _)| event.is(name))?;
        Some(count.whole()? > accounted?)
    };
    let on_cpu = usage.user.zip(usage.system).map(|(user, system)| (user + system).as_nanos() as u64);
    exceeds("page-faults", usage.faults) == Some(true) && exceeds("task-clock", on_cpu) != Some(false)
}

/// Fills in the times, and takes from `usage` what no counter gave.
fn complete(event: &Event, counted: Count, elapsed: Duration, usage: Option<&Usage>) -> Count {
    let is_time = event.definition.generic.as_ref().is_some_and(|generic| generic.code.is_none());
    if counted.value.is_some() || !is_time && event.modifiers.mode.is_some_and(|mode| mode != Mode::All) {
        return counted;
    }
    let nanoseconds = |time: Option<Duration>| time.map(|time| time.as_nanos() as u64);
    let usage = usage.copied().unwrap_or_default();
    let on_cpu = usage.user.zip(usage.system).map(|(user, system)| user + system);
    let (value, mode) = match event.generic_name() {
        "time" | "wall-time" => (nanoseconds(Some(elapsed)), Mode::All),
        "user-time" => (nanoseconds(usage.user), Mode::User),
        "system-time" => (nanoseconds(usage.system), Mode::Kernel),
        "wait-time" => (nanoseconds(on_cpu.map(|on_cpu| elapsed.saturating_sub(on_cpu))), Mode::All),
        "task-clock" | "cpu-clock" => (nanoseconds(on_cpu), Mode::All),
        "page-faults" => (usage.faults, Mode::All),
        "minor-faults" => (usage.minor_faults, Mode::All),
        "major-faults" => (usage.major_faults, Mode::All),
        "context-switches" => (usage.switches, Mode::All),
        _ => return counted,
    };
    match value {
        Some(value) if event.is("wait-time") => Count {
            note: Some("elapsed time less CPU time, which understates it when threads run side by side".into()),
            ..event.blank(mode).with_value(value).weakened(Status::Estimated)
        },
        // Windows keeps CPU time in ticks of its scheduler, and in cycles that only a measured rate turns into time.
        Some(value)
            if cfg!(windows) && event.blank(mode).unit.is_some() && !event.is("time") && !event.is("wall-time") =>
        {
            event.blank(mode).with_value(value).weakened(Status::Estimated)
        }
        Some(value) => event.blank(mode).with_value(value),
        None if is_time => event.blank(mode).absent(Absence::not_counted(
            "it is known only for a whole command that pmcount starts; task-clock gives CPU time",
        )),
        None => counted,
    }
}
