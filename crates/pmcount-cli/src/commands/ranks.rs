//! `pmcount report` on result files: the minimum, mean and maximum over the ranks of a job.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pmcount::text::{Cell, Table, Tone, footnotes};
use pmcount::{Count, FORMAT, Mode, RegionReport, Source, Status, Value};
use serde::{Deserialize, Serialize};

/// Whether `path` is a file of JSON, and so no recording.
pub fn is_result(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read = path.is_file() && File::open(path).and_then(|file| file.take(1024).read_to_end(&mut start)).is_ok();
    is_read && encoding_rs::UTF_8.decode(&start).0.trim_start().starts_with('{')
}

/// What `stat --json` and `PMCOUNT_OUTPUT` both write.
#[derive(Deserialize)]
struct ResultFile {
    format: u32,
    rank: Option<u32>,
    #[serde(default)]
    counts: Vec<Count>,
    #[serde(default)]
    ratios: Vec<Count>,
    regions: Vec<RegionReport>,
}

/// One figure over the ranks that have it. The count's value is their mean.
#[derive(Serialize)]
struct Spread {
    #[serde(flatten)]
    count: Count,
    ranks: usize,
    min: Option<Value>,
    mean: Option<f64>,
    max: Option<Value>,
    min_rank: Option<u32>,
    max_rank: Option<u32>,
    #[serde(skip)]
    sum: f64,
}

impl Spread {
    fn add(&mut self, count: Count, rank: u32) {
        let Some(value) = count.value else { return };
        if self.min.is_none_or(|min| value.as_f64() < min.as_f64()) {
            (self.min, self.min_rank) = (Some(value), Some(rank));
        }
        if self.max.is_none_or(|max| value.as_f64() > max.as_f64()) {
            (self.max, self.max_rank) = (Some(value), Some(rank));
        }
        if self.ranks == 0 || count.status > self.count.status {
            self.count = count;
        }
        (self.ranks, self.sum) = (self.ranks + 1, self.sum + value.as_f64());
        self.mean = Some(self.sum / self.ranks as f64);
        self.count.value = self.mean.map(Value::Real);
    }

    fn cells(&self) -> [Cell; 8] {
        let estimated = if matches!(self.count.status, Status::Scaled | Status::Estimated) { "~" } else { "" };
        let text = |value: Option<Value>| match value {
            Some(_) => format!("{estimated}{}", Count { value, ..self.count.clone() }.short_text()),
            None => "-".into(),
        };
        let rank = |rank: Option<u32>| Tone::Dim.of(rank.map(|rank| rank.to_string()).unwrap_or_default());
        let imbalance = self.max.zip(self.mean).filter(|&(_, mean)| mean > 0.0).map(|(max, mean)| max.as_f64() / mean);
        [
            (&self.count.event).into(),
            self.ranks.to_string().into(),
            text(self.min).into(),
            rank(self.min_rank),
            Tone::Strong.of(text(self.count.value)),
            text(self.max).into(),
            rank(self.max_rank),
            imbalance.map(|ratio| format!("{ratio:.2}")).unwrap_or_default().into(),
        ]
    }
}

/// The whole command, or one region.
#[derive(Default, Serialize)]
struct Part {
    name: String,
    /// How many ranks entered it.
    ranks: usize,
    /// Over all ranks.
    calls: u64,
    counts: Vec<Spread>,
    children: Vec<Part>,
    #[serde(skip)]
    places: HashMap<String, usize>,
    /// Where the counts are that came under one name, and that many times after others of the name in their list.
    #[serde(skip)]
    namesakes: HashMap<(String, usize), Vec<usize>>,
}

impl Part {
    fn add(&mut self, counts: impl IntoIterator<Item = Count>, children: Vec<RegionReport>, rank: u32) {
        self.ranks += 1;
        let mut repeats = HashMap::new();
        for count in counts {
            let repeat = *repeats.entry(count.event.clone()).and_modify(|repeat| *repeat += 1).or_insert(0);
            let namesakes = self.namesakes.entry((count.event.clone(), repeat)).or_default();
            // Counts of other modes or sources are not the same figure.
            let is_same = |known: &Count| {
                let alike = (known.mode, known.source) == (count.mode, count.source);
                alike || known.value.is_none() || count.value.is_none()
            };
            let known = namesakes.iter().copied().find(|&index| is_same(&self.counts[index].count));
            let index = known.unwrap_or_else(|| {
                let (min, mean, max, min_rank, max_rank) = Default::default();
                let count = count.clone();
                namesakes.push(self.counts.len());
                self.counts.push(Spread { count, ranks: 0, min, mean, max, min_rank, max_rank, sum: 0.0 });
                self.counts.len() - 1
            });
            self.counts[index].add(count, rank);
        }
        for RegionReport { name, calls, counts, ratios, children, .. } in children {
            let place = *self.places.entry(name.clone()).or_insert(self.children.len());
            if place == self.children.len() {
                self.children.push(Self { name, ..Self::default() });
            }
            let child = &mut self.children[place];
            child.calls = child.calls.saturating_add(calls);
            let calls = Count::new("calls", Source::Software, Mode::All).with_value(calls);
            child.add([calls].into_iter().chain(counts).chain(ratios), children, rank);
        }
    }
}

fn add_rows<'a>(table: &mut Table, shown: &mut Vec<&'a Count>, label: String, counts: &'a [Spread]) {
    let labels = [Tone::Strong.of(label)].into_iter().chain(std::iter::repeat_with(Cell::default));
    for (spread, label) in counts.iter().filter(|spread| spread.ranks > 0).zip(labels) {
        table.row([label].into_iter().chain(spread.cells()));
    }
    shown.extend(counts.iter().map(|spread| &spread.count));
}

/// Result files as one. A file that names no rank has its place in the list as its rank.
#[derive(Serialize)]
pub struct Merged {
    ranks: usize,
    counts: Vec<Spread>,
    regions: Vec<Part>,
}

impl Merged {
    pub fn read(paths: &[PathBuf]) -> Result<Self> {
        let mut whole = Part::default();
        for (path, place) in paths.iter().zip(0..) {
            let source = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
            let file: ResultFile = pmcount_bench::gate::read_json(source)
                .with_context(|| format!("{} is no result of `stat --json` or PMCOUNT_OUTPUT", path.display()))?;
            ensure!(
                file.format == FORMAT,
                "{} has format {}; use the pmcount that wrote it",
                path.display(),
                file.format
            );
            whole.add(file.counts.into_iter().chain(file.ratios), file.regions, file.rank.unwrap_or(place));
        }
        Ok(Self { ranks: whole.ranks, counts: whole.counts, regions: whole.children })
    }
}

impl fmt::Display for Merged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let titles = ["ranks", "minimum", "at rank", "mean", "maximum", "at rank", "max/mean"];
        let mut table =
            titles.iter().fold(Table::new().left("region").left("event"), |table, title| table.right(title));
        let mut shown = Vec::new();
        add_rows(&mut table, &mut shown, "(command)".into(), &self.counts);
        let mut stack: Vec<_> = self.regions.iter().rev().map(|region| (0, region)).collect();
        while let Some((depth, region)) = stack.pop() {
            add_rows(&mut table, &mut shown, "  ".repeat(depth) + &region.name, &region.counts);
            stack.extend(region.children.iter().rev().map(|child| (depth + 1, child)));
        }
        table.fmt(f)?;
        let scope = format!("{} result files. Each figure covers the ranks that have it.", self.ranks);
        [scope]
            .into_iter()
            .chain(footnotes(shown))
            .try_for_each(|note| Tone::Dim.of(note).fmt(f).and_then(|()| writeln!(f)))
    }
}
