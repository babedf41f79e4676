//! Any of pmcount's JSON results, as a list of things that have counts.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};

use pmcount::{Count, find_count};
use serde::Deserialize;
use serde_json::Value;

use super::json::with_deep_stack;
use super::{Limits, read_json};
use crate::Error;
use crate::functions::Function;

/// A result of benchmarks, of `stat`, or a program's report of its regions.
///
/// ```
/// use pmcount_bench::gate::{Limits, Results};
///
/// let json = r#"{"format": 1, "regions": [{"name": "parse", "counts": []}], "warnings": ["a call never ended"]}"#;
/// let results = Results::read(json.as_bytes(), "the report")?;
/// assert!(results.warnings().eq(["a call never ended"]));
/// assert!(results.first_absence(&Limits::default()).unwrap().starts_with("region parse has no count of instructions"));
///
/// let mut document = results.document().clone();
/// document["exit_code"] = 1.into();
/// assert!(Results::from_document(document, "a failed run").is_err());
/// # Ok::<(), pmcount_bench::Error>(())
/// ```
#[derive(Debug)]
pub struct Results {
    document: Value,
    /// Each region comes after the one around it.
    pub(super) subjects: Vec<Subject>,
    index: HashMap<Key, usize>,
}

/// Where a subject is, and its name there.
type Key = (Home, String);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Home {
    Command,
    Benchmarks,
    Regions,
    /// The region at this position.
    Inside(usize),
}

/// A benchmark, the command, or a region.
#[derive(Debug)]
pub(super) struct Subject {
    key: Key,
    pub counts: Vec<Count>,
    pub functions: Vec<Function>,
    simulated_calls: Option<usize>,
}

#[derive(Deserialize)]
struct Whole {
    exit_code: Option<i64>,
    counts: Option<Vec<Count>>,
    #[serde(default)]
    functions: Vec<Function>,
    benchmarks: Option<Vec<Part>>,
    regions: Option<Vec<Part>>,
}

#[derive(Deserialize)]
struct Part {
    name: String,
    counts: Vec<Count>,
    #[serde(default)]
    functions: Vec<Function>,
    simulated_calls: Option<usize>,
    #[serde(default)]
    children: Vec<Part>,
}

impl Subject {
    pub fn is_region(&self) -> bool {
        matches!(self.key.0, Home::Regions | Home::Inside(_))
    }

    /// The count of an event, or why it has no value.
    pub fn counted(&self, event: &str) -> Result<&Count, String> {
        match find_count(&self.counts, event) {
            Some(count) if count.value.is_some() => Ok(count),
            Some(count) => Err(count.reason.clone().unwrap_or_else(|| count.status.to_string())),
            None => Err(format!("it is not among the events that were counted; count it with -e {event}")),
        }
    }
}

impl Results {
    /// Reads JSON. `origin` names it in errors.
    pub fn read(json: impl Read, origin: &str) -> Result<Self, Error> {
        let document = read_json(json).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidData => damaged(origin, cause),
            _ => Error::file("read", origin)(cause),
        });
        Self::from_document(document?, origin)
    }

    /// Takes JSON that is already parsed.
    pub fn from_document(document: Value, origin: &str) -> Result<Self, Error> {
        match document["format"].as_u64() {
            Some(format) if format > pmcount::FORMAT.into() => {
                return Err(Error::Newer { origin: origin.into(), format });
            }
            Some(1..) => {}
            _ => return Err(damaged(origin, "it has no `format`")),
        }
        let whole = with_deep_stack(|| Whole::deserialize(&document)).map_err(Error::file("read", origin))?;
        let Whole { exit_code, counts, functions, benchmarks, regions } =
            whole.map_err(|fault| damaged(origin, fault))?;
        if let Some(status) = exit_code.filter(|&status| status != 0) {
            return Err(Error::FailedRun { origin: origin.into(), status });
        }
        if counts.is_none() && benchmarks.is_none() && regions.is_none() {
            return Err(damaged(origin, "it has no `benchmarks`, `counts` or `regions`"));
        }
        let name = "the command".into();
        let command =
            counts.map(|counts| Part { name, counts, functions, simulated_calls: None, children: Vec::new() });
        let lists =
            [(Home::Regions, regions), (Home::Benchmarks, benchmarks), (Home::Command, command.map(|it| vec![it]))];
        let mut pending = Vec::from(lists.map(|(home, parts)| (home, parts.unwrap_or_default().into_iter())));
        let mut results = Self { document, subjects: Vec::new(), index: HashMap::new() };
        while let Some((home, parts)) = pending.last_mut() {
            let Some(Part { name, counts, functions, simulated_calls, children }) = parts.next() else {
                pending.pop();
                continue;
            };
            let (position, subject) =
                (results.subjects.len(), Subject { key: (*home, name), counts, functions, simulated_calls });
            if results.index.insert(subject.key.clone(), position).is_some() {
                return Err(damaged(origin, format_args!("it has {} twice", results.name(&subject))));
            }
            results.subjects.push(subject);
            pending.push((Home::Inside(position), children.into_iter()));
        }
        Ok(results)
    }

    /// The JSON that it was made from.
    pub fn document(&self) -> &Value {
        &self.document
    }

    /// What the result says about calls or processes that are missing from it.
    pub fn warnings(&self) -> impl Iterator<Item = &str> {
        self.document["warnings"].as_array().into_iter().flatten().filter_map(Value::as_str)
    }

    /// What lacks the count of a gated event and why, if anything does.
    pub fn first_absence(&self, limits: &Limits) -> Option<String> {
        let mut pairs =
            self.subjects.iter().flat_map(|subject| limits.iter().map(move |limit| (subject, &limit.event)));
        pairs.find_map(|(subject, event)| {
            let absence = subject.counted(event).err()?;
            Some(format!("{} has no count of {event} ({absence})", self.name(subject)))
        })
    }

    /// A region's name follows those of the regions around it.
    pub(super) fn name(&self, subject: &Subject) -> String {
        let around = |inner: &&Subject| match inner.key.0 {
            Home::Inside(position) => Some(&self.subjects[position]),
            _ => None,
        };
        let mut path: Vec<&str> = std::iter::successors(Some(subject), around).map(|it| it.key.1.as_str()).collect();
        path.reverse();
        format!("{}{}", if subject.is_region() { "region " } else { "" }, path.join(" > "))
    }

    /// Each subject, with the same one in `others` if they have it.
    pub(super) fn matched<'a>(&'a self, others: &'a Self) -> impl Iterator<Item = (&'a Subject, Option<&'a Subject>)> {
        let mut positions: Vec<Option<usize>> = Vec::new();
        self.subjects.iter().map(move |subject| {
            let home = match subject.key.0 {
                Home::Inside(around) => positions[around].map(Home::Inside),
                home => Some(home),
            };
            let position = home.and_then(|home| others.index.get(&(home, subject.key.1.clone())).copied());
            positions.push(position);
            (subject, position.map(|position| &others.subjects[position]))
        })
    }

    pub(crate) fn simulated_calls(&self, benchmark: &str) -> Option<usize> {
        self.subjects[*self.index.get(&(Home::Benchmarks, benchmark.into()))?].simulated_calls
    }
}

fn damaged(origin: &str, fault: impl ToString) -> Error {
    Error::Damaged { origin: origin.into(), fault: fault.to_string() }
}
