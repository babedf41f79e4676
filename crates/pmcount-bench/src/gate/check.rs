//! Results against a baseline.

use std::collections::BTreeMap;

use pmcount::Count;
use serde::Serialize;

use super::results::Subject;
use super::{BaselineName, Limit, Limits, Results};
use crate::Error;

/// How many functions a regression names.
const FUNCTIONS: usize = 5;

/// What a check found. `{}` shows it as text and `{:#}` in colour.
///
/// ```
/// # use pmcount_bench::gate::*;
/// # let stat = |lex: u64| Results::from_document(serde_json::json!({"format": 1,
/// #     "counts": [{"event": "instructions", "value": lex, "source": "simulated", "status": "counted", "mode": "user"}],
/// #     "functions": [{"name": "lex", "counts": {"instructions": lex}}]}), "stat");
/// let check = Check::new(&"main".parse()?, &stat(1000)?, &stat(1010)?, &Limits::default())?;
/// assert!(!check.passed);
/// assert!(check.markdown().starts_with("### Failed against baseline main"));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Serialize)]
pub struct Check {
    /// What the results were checked against.
    pub baseline: BaselineName,
    /// Whether there are gated counts, and each exists and is within its limit.
    pub passed: bool,
    /// The events that were gated.
    pub limits: Vec<Limit>,
    /// One for each of those, in everything that both results have.
    pub changes: Vec<Change>,
    /// What only the results have.
    pub added: Vec<String>,
    /// What only the baseline has.
    pub removed: Vec<String>,
}

/// What became of one gated count.
///
/// ```
/// # use pmcount_bench::gate::*;
/// # let stat = |lex: u64| Results::from_document(serde_json::json!({"format": 1,
/// #     "counts": [{"event": "instructions", "value": lex, "source": "simulated", "status": "counted", "mode": "user"}],
/// #     "functions": [{"name": "lex", "counts": {"instructions": lex}}]}), "stat");
/// let check = Check::new(&"main".parse()?, &stat(1000)?, &stat(1010)?, &Limits::default())?;
/// assert_eq!(check.changes[0].outcome, Outcome::Regressed);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    /// It moved by no more than its limit.
    WithinLimit,
    /// It fell by more.
    Improved,
    /// It grew by more, which fails the check.
    Regressed,
    /// One side has no value, which fails the check.
    Absent,
}

/// One gated count, then and now.
///
/// ```
/// # use pmcount_bench::gate::*;
/// # let stat = |lex: u64| Results::from_document(serde_json::json!({"format": 1,
/// #     "counts": [{"event": "instructions", "value": lex, "source": "simulated", "status": "counted", "mode": "user"}],
/// #     "functions": [{"name": "lex", "counts": {"instructions": lex}}]}), "stat");
/// let check = Check::new(&"main".parse()?, &stat(1000)?, &stat(1010)?, &Limits::default())?;
/// let change = &check.changes[0];
/// assert_eq!((change.name.as_str(), change.values()), ("the command", Some((1000.0, 1010.0))));
/// assert!(change.fails());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Serialize)]
pub struct Change {
    /// The benchmark, the command or the region.
    pub name: String,
    /// The event, as its limit names it.
    pub event: String,
    /// What became of it.
    pub outcome: Outcome,
    /// The baseline's count, if it has a value.
    pub baseline: Option<Count>,
    /// Today's.
    pub current: Option<Count>,
    /// Why one of them has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// If it or one of its regions regressed: the functions that changed most, if both sides have counts by function.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<FunctionChange>,
}

/// One function's own part of a count, then and now.
///
/// ```
/// # use pmcount_bench::gate::*;
/// # let stat = |lex: u64| Results::from_document(serde_json::json!({"format": 1,
/// #     "counts": [{"event": "instructions", "value": lex, "source": "simulated", "status": "counted", "mode": "user"}],
/// #     "functions": [{"name": "lex", "counts": {"instructions": lex}}]}), "stat");
/// let check = Check::new(&"main".parse()?, &stat(1000)?, &stat(1010)?, &Limits::default())?;
/// let worst = &check.changes[0].functions[0];
/// assert_eq!((worst.function.as_str(), worst.current - worst.baseline), ("lex", 10.0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Serialize)]
pub struct FunctionChange {
    /// Its name.
    pub function: String,
    /// Its count in the baseline; 0 if it did not run.
    pub baseline: f64,
    /// Today's.
    pub current: f64,
}

impl Check {
    /// Compares the gated events. It refuses counts that differ in source, mode, model or unit.
    pub fn new(name: &BaselineName, baseline: &Results, current: &Results, limits: &Limits) -> Result<Self, Error> {
        let mut changes = Vec::new();
        let pairs: Vec<_> = current.matched(baseline).filter_map(|(now, then)| Some((then?, now))).collect();
        for limit in limits.iter() {
            let of_pair = |&(then, now): &(&Subject, &Subject)| Change::new(current.name(now), then, now, limit);
            let mut of_event = pairs.iter().map(of_pair).collect::<Result<Vec<_>, _>>()?;
            // Regions have no counts by function, so the command's explain them.
            let in_regions = of_event.iter().zip(&pairs).filter(|(_, (_, now))| now.is_region());
            let in_regions = in_regions.filter_map(|(change, _)| change.excess()).reduce(f64::min);
            for (change, &(then, now)) in of_event.iter_mut().zip(&pairs) {
                if let (Some(growth), Some(before), Some(after)) =
                    (change.excess().or(in_regions), &change.baseline, &change.current)
                {
                    change.functions = most_changed([(then, &before.event), (now, &after.event)], growth);
                }
            }
            changes.extend(of_event);
        }
        let only_in = |these: &Results, others: &Results| {
            these.matched(others).filter(|(_, other)| other.is_none()).map(|(subject, _)| these.name(subject)).collect()
        };
        Ok(Self {
            baseline: name.clone(),
            passed: !changes.is_empty() && !changes.iter().any(Change::fails),
            limits: limits.iter().cloned().collect(),
            changes,
            added: only_in(current, baseline),
            removed: only_in(baseline, current),
        })
    }
}

impl Change {
    fn new(name: String, then: &Subject, now: &Subject, limit: &Limit) -> Result<Self, Error> {
        let (before, after) = (then.counted(&limit.event), now.counted(&limit.event));
        let mut change = Self {
            name,
            event: limit.event.clone(),
            outcome: Outcome::Absent,
            baseline: before.clone().ok().cloned(),
            current: after.clone().ok().cloned(),
            reason: after.clone().err().or_else(|| before.clone().err().map(|why| format!("in the baseline, {why}"))),
            functions: Vec::new(),
        };
        let (Ok(before), Ok(after), Some((old, new))) = (before, after, change.values()) else { return Ok(change) };
        let mut aspects = provenance(before).into_iter().zip(provenance(after));
        if let Some(((aspect, baseline), (_, current))) = aspects.find(|(before, after)| before != after) {
            return Err(Error::Incomparable { subject: change.name, event: change.event, aspect, baseline, current });
        }
        change.outcome = match limit.allowance(old) {
            allowance if new - old > allowance => Outcome::Regressed,
            allowance if old - new > allowance => Outcome::Improved,
            _ => Outcome::WithinLimit,
        };
        Ok(change)
    }

    /// By how much it grew, if that is a regression.
    fn excess(&self) -> Option<f64> {
        self.values().filter(|_| self.outcome == Outcome::Regressed).map(|(old, new)| new - old)
    }

    /// Whether it fails the check.
    pub fn fails(&self) -> bool {
        matches!(self.outcome, Outcome::Regressed | Outcome::Absent)
    }

    /// The baseline's value and today's.
    pub fn values(&self) -> Option<(f64, f64)> {
        self.baseline.as_ref()?.real().zip(self.current.as_ref()?.real())
    }
}

fn provenance(count: &Count) -> [(&'static str, String); 4] {
    let or_none = |text: &Option<String>| text.clone().unwrap_or_else(|| "none".into());
    [
        ("source", count.source.to_string()),
        ("mode", count.mode.to_string()),
        ("model", or_none(&count.model)),
        ("unit", or_none(&count.unit)),
    ]
}

/// Largest change first, without those under a hundredth of the total's `growth`.
fn most_changed(sides: [(&Subject, &String); 2], growth: f64) -> Vec<FunctionChange> {
    if sides.iter().any(|(subject, _)| subject.functions.is_empty()) {
        return Vec::new();
    }
    let mut counts: BTreeMap<&str, [f64; 2]> = BTreeMap::new();
    for (side, (subject, event)) in sides.into_iter().enumerate() {
        for function in &subject.functions {
            counts.entry(&function.name).or_default()[side] += function.counts.get(event).unwrap_or(&0.0);
        }
    }
    let size = |[baseline, current]: [f64; 2]| (current - baseline).abs();
    let mut changed: Vec<_> = counts.into_iter().filter(|&(_, pair)| size(pair) >= growth / 100.0).collect();
    changed.sort_by(|a, b| size(b.1).total_cmp(&size(a.1)));
    let change =
        |(name, [baseline, current]): (&str, [f64; 2])| FunctionChange { function: name.into(), baseline, current };
    changed.into_iter().take(FUNCTIONS).map(change).collect()
}
