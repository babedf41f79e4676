//! One run: start counting, start the command, wait, read.

use std::ffi::OsString;
use std::process::{Command, ExitStatus};
use std::time::Duration;

use anyhow::Result;
use pmcount::event::{Event, Handover};
use pmcount::{Collector, Count, Report};
use pmcount_run::{Child, Finished, Meter, Subject, launch};

use super::figures::{Figures, powercap_for};
use super::interval::Interval;
use crate::output::reader_has_left;

/// How often a process that is not our child is checked for its end.
const LIVENESS_CHECK: Duration = Duration::from_millis(20);

/// What to run and what to count.
pub struct Job<'a> {
    /// Empty if only a process or CPUs are watched.
    pub command: &'a [OsString],
    pub subject: Subject,
    pub events: Vec<Event>,
    /// The events as the user wrote them, unless they are the defaults.
    pub named: Option<String>,
    pub interval: Option<Duration>,
    pub interval_count: Option<u64>,
    pub figures: Figures,
}

/// What one run gave.
pub struct Run {
    pub status: ExitStatus,
    pub counts: Vec<Count>,
    pub peak_memory: Option<u64>,
    /// The regions, or why they could not be gathered.
    pub regions: Result<Report, String>,
    pub is_simulated: bool,
    pub changed_user: bool,
}

/// The regions that have arrived, or why none could.
pub fn regions_of(collector: std::io::Result<Collector>) -> Result<Report, String> {
    collector.map(|collector| collector.report()).map_err(|error| error.to_string())
}

impl Job<'_> {
    /// The command, set up to give its regions to `collector`.
    pub fn command(&self, collector: Option<&Collector>) -> Option<Command> {
        let (program, arguments) = self.command.split_first()?;
        let mut command = Command::new(program);
        command.args(arguments).envs(collector.map(|collector| (Collector::VARIABLE, collector.address())));
        let chosen = std::env::var_os("PMCOUNT_EVENTS").is_some_and(|list| !list.is_empty());
        command.envs(self.named.as_ref().filter(|_| !chosen).map(|list| ("PMCOUNT_EVENTS", list)));
        let handover = self.named.clone().zip(self.figures.region_events(&self.events));
        let value = handover.and_then(|(list, events)| Handover { list, events }.to_value());
        command.envs(value.filter(|_| !chosen).map(|value| (Handover::VARIABLE, value)));
        Some(command)
    }

    /// Runs natively, and gives each interval's counts to `show` meanwhile.
    pub fn run(&self, show: impl FnMut(Interval) -> Result<()>) -> Result<Run> {
        let collector = (!self.command.is_empty()).then(Collector::new);
        let command = self.command(collector.as_ref().and_then(|collector| collector.as_ref().ok()));
        let meter = Meter::start(&self.events, &self.subject)?;
        let powercap = self.events.iter().any(Event::is_machine_wide).then(|| powercap_for(&meter));
        let finished = self.watch(&meter, command.map(launch).transpose()?, show)?;
        let mut counts = meter.total(finished.as_ref());
        if let Some(powercap) = powercap {
            powercap.fill(&mut counts);
        }
        Ok(Run {
            counts,
            status: finished.map(|finished| finished.status).unwrap_or_default(),
            peak_memory: finished
                .filter(|_| self.subject == Subject::Command)
                .and_then(|finished| finished.usage.peak_memory),
            regions: collector.map_or_else(|| Ok(Report::default()), regions_of),
            is_simulated: false,
            changed_user: finished.is_some_and(|finished| finished.usage.changed_user),
        })
    }

    fn watch(
        &self,
        meter: &Meter,
        mut child: Option<Child>,
        mut show: impl FnMut(Interval) -> Result<()>,
    ) -> Result<Option<Finished>> {
        let mut earlier = meter.start_moment().clone();
        let (start, mut due, mut number) = (earlier.time(), self.interval, 0);
        let process = if let Subject::Process(id) = self.subject { Some(id) } else { None };
        loop {
            let left = due.map(|due| due.saturating_sub(start.elapsed()));
            let left = left.into_iter().chain(process.map(|_| LIVENESS_CHECK)).min();
            let (ended, finished) = match &mut child {
                Some(child) => child.wait_for(left).map(|finished| (finished.is_some(), finished))?,
                None => (pause(left, process), None),
            };
            meter.keep_up();
            if let Some(interval) = self.interval.filter(|_| ended || due.is_some_and(|due| start.elapsed() >= due)) {
                let later = meter.now();
                let (mut counts, elapsed) = (meter.between(&earlier, &later), later.time() - start);
                self.figures.complete(&mut counts);
                if let Err(error) = show(Interval { number, elapsed: elapsed.as_nanos() as u64, counts }) {
                    // The command is not to blame, and runs to its end.
                    let finished = child.filter(|_| !ended).map(Child::wait).transpose()?.or(finished);
                    return if reader_has_left(&error) { Ok(finished) } else { Err(error) };
                }
                (earlier, number) = (later, number + 1);
                due =
                    Some(elapsed + interval - Duration::from_nanos((elapsed.as_nanos() % interval.as_nanos()) as u64));
            }
            if ended || Some(number) == self.interval_count {
                return Ok(finished);
            }
        }
    }
}

/// Waits without a command. True once there is nothing more to watch.
fn pause(left: Option<Duration>, process: Option<u32>) -> bool {
    // A signal that comes just before the sleep does not end it.
    const LONGEST: Duration = Duration::from_secs(1);
    pmcount_run::pause(left.map_or(LONGEST, |left| left.min(LONGEST)));
    pmcount_run::interruption().is_some() || process.is_some_and(|id| !pmcount_run::is_running(id))
}
