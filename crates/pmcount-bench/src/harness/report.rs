//! The benchmarks' results as a table, as Markdown and as JSON.

use std::fmt;

use pmcount::text::{self, Cell, Table, Tone};
use pmcount::{Count, Document, Source, Status};
use serde::Serialize;

use crate::gate::Check;
use crate::measure::Benchmark;

#[derive(Serialize)]
pub struct Report {
    pub benchmarks: Vec<Benchmark>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
}

/// A benchmark's name without its crate's.
pub fn short_name(name: &str) -> &str {
    name.split_once("::").map_or(name, |(_, rest)| rest)
}

impl Report {
    pub fn json(&self) -> String {
        serde_json::to_string_pretty(&Document::new(self)).expect("all keys are strings") + "\n"
    }

    pub fn markdown(&self) -> String {
        let notes: String = self.notes().iter().map(|note| format!("- {}\n", text::markdown(note))).collect();
        let check = self.check.as_ref().map(|check| check.markdown() + "\n").unwrap_or_default();
        format!("{check}{}\n{notes}\n", self.table().markdown())
    }

    fn table(&self) -> Table {
        let titles = self.benchmarks.first().into_iter().flat_map(|benchmark| benchmark.counts.iter().skip(1));
        let table = Table::new().left("benchmark").right("time").right("±");
        let table = titles.fold(table, |table, count| table.right(&count.event));
        let mut table = table.left("throughput").right("samples").left("remarks");
        for benchmark in &self.benchmarks {
            let timing = &benchmark.timing;
            let mut counts = benchmark.counts.iter().map(|count| cell(benchmark, count));
            let time = benchmark.counts[0].real().filter(|_| !timing.below_resolution);
            let spread = timing.uncertainty.zip(time).map(|(error, time)| format!("{:.1}%", 100.0 * error / time));
            let head = [
                short_name(&benchmark.name).into(),
                counts.next().unwrap_or_default(),
                Tone::Dim.of(spread.unwrap_or_default()),
            ];
            let samples =
                format!("{} × {}", timing.samples - timing.set_aside, text::grouped(timing.calls_per_sample as u64));
            let tail = [throughput(benchmark).into(), Tone::Dim.of(samples), Tone::Warn.of(remarks(benchmark))];
            table.row(head.into_iter().chain(counts).chain(tail));
        }
        table
    }

    fn notes(&self) -> Vec<String> {
        let counts = self.benchmarks.iter().flat_map(|benchmark| &benchmark.counts);
        let described: Vec<Count> = counts
            .map(|count| {
                let mut count = count.clone();
                let exactness = if count.status == Status::Counted { "exact, user mode" } else { "modelled" };
                if let Some(model) = count.model.as_mut().filter(|_| count.source == Source::Simulated) {
                    *model = if count.status == Status::Counted {
                        format!("simulated, {exactness}")
                    } else {
                        format!("simulated, {exactness} by {model}")
                    };
                }
                count
            })
            .collect();
        let mut notes = text::footnotes(&described);
        if self.benchmarks.iter().any(|benchmark| benchmark.timing.switched.is_none()) {
            notes.push("context switches cannot be counted here, so samples that had one were not set aside".into());
        }
        notes
    }
}

/// `~` marks what was estimated or scaled.
fn cell(benchmark: &Benchmark, count: &Count) -> Cell {
    let Some(value) = count.real() else { return Tone::Dim.of(count.status.as_str()) };
    let mark = if matches!(count.status, Status::Estimated | Status::Scaled) { "~" } else { "" };
    let timing = &benchmark.timing;
    let resolution = timing.resolution.filter(|_| timing.below_resolution);
    let bound = match count.unit.as_deref() {
        Some("ns") => resolution,
        _ if benchmark.count("cycles") == Some(count) => resolution.zip(timing.core_hz).map(|(ns, hz)| ns * hz / 1e9),
        _ => None,
    };
    match (bound, count.unit.as_deref()) {
        (Some(bound), unit) => Tone::Dim.of(format!("< {mark}{}", text::quantity(bound, unit))),
        (None, None) if count.status == Status::Counted && value >= 100.0 => text::grouped(value.round() as u64).into(),
        (None, unit) => format!("{mark}{}", text::quantity(value, unit)).into(),
    }
}

fn throughput(benchmark: &Benchmark) -> String {
    let rate = |count: &Count| match (count.event.as_str(), count.real()?) {
        ("bytes/s", rate) => Some(text::bytes(rate) + "/s"),
        (event, _) if event.starts_with("instructions") => None,
        (event, rate) if count.status == Status::Estimated => Some(format!("~{} {event}", text::scaled(rate))),
        (event, rate) => Some(format!("{} {event}", text::scaled(rate))),
    };
    benchmark.throughput.iter().filter_map(rate).collect::<Vec<_>>().join(", ")
}

fn remarks(benchmark: &Benchmark) -> String {
    let timing = &benchmark.timing;
    let kinds = [(timing.switched, "switched out"), (timing.migrated, "migrated")];
    let kinds = kinds.into_iter().filter_map(|(count, kind)| Some(format!("{} {kind}", count.filter(|&n| n > 0)?)));
    let disturbed = kinds.collect::<Vec<_>>().join(" and ");
    let fate = if timing.set_aside > 0 { "set aside" } else { "kept, being most samples" };
    let remarks = [
        timing.latency.then(|| "latency".into()),
        timing.below_resolution.then(|| "below resolution".into()),
        (!disturbed.is_empty()).then(|| format!("{disturbed}: {fate}")),
    ];
    remarks.into_iter().flatten().collect::<Vec<String>>().join("; ")
}

/// `{:#}` adds colour.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.table().fmt(f)?;
        self.notes().iter().try_for_each(|note| Tone::Dim.of(note).fmt(f).and_then(|()| writeln!(f)))?;
        self.check.iter().try_for_each(|check| writeln!(f).and_then(|()| check.fmt(f)))
    }
}
