//! `stat`'s result, and its formats.

use std::process::ExitStatus;

use anyhow::Result;
use pmcount::report::{RegionTable, ThreadReport};
use pmcount::text::{Cell, CountTable, Tone, footnotes};
use pmcount::{Count, Mode, RegionReport, Report, Source, Value};
use pmcount_run::Subject;
use serde::Serialize;

use super::advice::{missing_hardware, missing_regions};
use super::run::{Job, Run};
use super::simulated::{is_simulators, join_regions};
use crate::output::Output;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Text,
    Json,
    JsonLines,
    Csv,
}

/// How regions are arranged.
pub struct View {
    pub flat: bool,
    pub per_thread: bool,
}

/// How one event varied between runs.
#[derive(Serialize)]
struct Spread {
    event: String,
    /// The standard deviation of a single run.
    deviation: f64,
    min: Value,
    max: Value,
    values: Vec<Value>,
}

#[derive(Serialize)]
pub struct Outcome {
    command: String,
    /// Whose work the counts cover.
    scope: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    rank: Option<u32>,
    exit_code: i32,
    runs: usize,
    /// How many of them were simulated.
    simulated_runs: usize,
    /// Means, if there were several runs.
    counts: Vec<Count>,
    ratios: Vec<Count>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    spread: Vec<Spread>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peak_memory: Option<Count>,
    regions: Vec<RegionReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    threads: Vec<ThreadReport>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
    #[serde(skip)]
    had_intervals: bool,
}

/// One event's mean over runs, which is absent if one run's count is, and its spread.
fn summarise(counts: &[&Count]) -> (Count, Option<Spread>) {
    let weakest = counts.iter().copied().max_by_key(|count| count.status).unwrap_or(counts[0]);
    let Some(values) =
        counts.iter().map(|count| count.value).collect::<Option<Vec<Value>>>().filter(|values| values.len() > 1)
    else {
        return (weakest.clone(), None);
    };
    let (runs, numbers) = (values.len() as f64, values.iter().map(|value| value.as_f64()));
    let mean = numbers.clone().sum::<f64>() / runs;
    let deviation = (numbers.map(|number| (number - mean).powi(2)).sum::<f64>() / (runs - 1.0)).sqrt();
    let mut sorted = values.clone();
    sorted.sort_by(|a, b| a.as_f64().total_cmp(&b.as_f64()));
    let value = if let Value::Whole(_) = values[0] { Value::Whole(mean.round() as u64) } else { Value::Real(mean) };
    let spread =
        Spread { event: weakest.event.clone(), deviation, min: sorted[0], max: sorted[sorted.len() - 1], values };
    (weakest.clone().with_value(value), Some(spread))
}

impl Outcome {
    /// `runs` is not empty.
    pub fn new(job: &Job, mut runs: Vec<Run>, status: ExitStatus, view: View) -> Self {
        let (number_of_runs, simulated_runs) = (runs.len(), usize::from(runs[0].is_simulated));
        let simulated = (runs.len() > 1 && runs[0].is_simulated).then(|| runs.remove(0));
        let of_event = |index: usize| match simulated.as_ref().map(|run| &run.counts[index]) {
            Some(count) if is_simulators(count) => (count.clone(), None),
            _ => summarise(&runs.iter().map(|run| &run.counts[index]).collect::<Vec<_>>()),
        };
        let (mut counts, spread): (Vec<Count>, Vec<_>) = (0..job.events.len()).map(of_event).unzip();
        job.figures.complete(&mut counts);
        let spread = spread
            .into_iter()
            .flatten()
            .filter(|spread| counts.iter().any(|count| count.event == spread.event))
            .collect();
        let peak = runs.iter().filter_map(|run| run.peak_memory).max();
        let failure = runs.iter().find_map(|run| run.regions.as_ref().err()).cloned();
        let changed_user = runs.iter().any(|run| run.changed_user);
        let report = Report::mean(runs.into_iter().filter_map(|run| run.regions.ok()));
        let arranged = |report: &Report| if view.flat { report.flat() } else { report.regions() };
        let mut regions = arranged(&report);
        if let Some(Ok(simulated)) = simulated.map(|run| run.regions) {
            join_regions(&mut regions, arranged(&simulated));
        }
        let missing = match failure {
            Some(cause) => Some(format!("Regions cannot be gathered: {cause}")),
            None => regions.is_empty().then(|| missing_regions(job, changed_user)).flatten(),
        };
        let warnings = missing.into_iter().chain(report.warnings()).chain(missing_hardware(job)).collect();
        job.figures.complete_regions(&mut regions);
        let mut threads = if view.per_thread { report.by_thread() } else { Vec::new() };
        threads.iter_mut().for_each(|thread| job.figures.complete_regions(&mut thread.regions));
        Self {
            rank: pmcount::report::rank(),
            command: shell_words::join(job.command.iter().map(|word| word.to_string_lossy())),
            scope: match &job.subject {
                Subject::Command => "all its threads and children".into(),
                Subject::Process(id) => format!("all threads of process {id}, and its new children"),
                Subject::Cpus(cpus) if cpus.len() == 1 => format!("everything on CPU {}", cpus[0]),
                Subject::Cpus(cpus) => format!("everything on {} CPUs", cpus.len()),
            },
            exit_code: pmcount_run::exit_code(status),
            runs: number_of_runs,
            simulated_runs,
            ratios: pmcount::ratios(&counts),
            counts,
            spread,
            peak_memory: peak.map(|bytes| {
                Count::new("peak-memory", Source::Software, Mode::All).with_unit("bytes").with_value(bytes)
            }),
            regions,
            threads,
            warnings,
            had_intervals: job.interval.is_some(),
        }
    }

    pub fn remarking(mut self, remark: Option<String>) -> Self {
        self.warnings.extend(remark);
        self
    }

    fn all_counts(&self) -> Vec<Count> {
        self.counts.iter().chain(&self.peak_memory).cloned().collect()
    }

    pub fn write(&self, format: Format, output: &mut Output) -> Result<()> {
        match format {
            Format::Json => output.json(self),
            Format::JsonLines => output.json_line(self),
            // One file has one set of columns.
            Format::Csv if self.had_intervals => Ok(()),
            Format::Csv => {
                output.text(RegionTable(&self.regions).csv(&[self.all_counts(), self.ratios.clone()].concat()))
            }
            Format::Text => output.text(self),
        }
    }
}

impl std::fmt::Display for Outcome {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let line = |f: &mut std::fmt::Formatter<'_>, cell: Cell| cell.fmt(f).and_then(|()| writeln!(f));
        let subject =
            if self.command.is_empty() { self.scope.clone() } else { format!("{} ({})", self.command, self.scope) };
        let mean = match (self.runs - self.simulated_runs, self.simulated_runs) {
            _ if self.runs == 1 => String::new(),
            (native, 0) => format!(", mean of {native} runs"),
            (1, _) => ", one simulated run and one native".into(),
            (native, _) => format!(", one simulated run and the mean of {native} native ones"),
        };
        let failure = if self.exit_code != 0 { format!(", exit status {}", self.exit_code) } else { String::new() };
        writeln!(f)?;
        line(f, Tone::Strong.of(format!("Counts of {subject}{mean}{failure}")))?;
        writeln!(f)?;

        let counts = self.all_counts();
        let spread_beside = |index: usize| {
            let (count, mean) = (&counts[index], counts[index].real().filter(|&mean| mean > 0.0)?);
            let spread = self.spread.iter().find(|spread| spread.event == count.event)?;
            let [min, max] = [spread.min, spread.max].map(|value| count.clone().with_value(value).short_text());
            Some(format!("± {:.1}%  ({min} to {max})", 100.0 * spread.deviation / mean))
        };
        CountTable(&counts).table(|index| spread_beside(index).unwrap_or_default().into()).fmt(f)?;
        writeln!(f)?;
        footnotes(&counts).iter().try_for_each(|note| line(f, Tone::Dim.of(note)))?;
        self.warnings.iter().try_for_each(|warning| line(f, Tone::Warn.of(warning)))?;
        if !self.regions.is_empty() {
            writeln!(f)?;
            RegionTable(&self.regions).fmt(f)?;
        }
        self.threads.iter().try_for_each(|thread| writeln!(f).and_then(|()| thread.fmt(f)))
    }
}
