//! Any of pmcount's JSON results, as a list of things that have counts.

use std::collections::HashMap;

use pmcount::{Count, find_count};
use serde::Deserialize;
use serde_json::Value;

use super::Limit;
use crate::Error;
use crate::functions::Function;

/// A result of benchmarks, of `stat`, or a program's report of its regions.
#[derive(Debug)]
pub struct Results {
    document: Value,
    pub(super) subjects: Vec<Subject>,
    index: HashMap<Vec<String>, usize>,
}

/// A benchmark, the command, or a region.
#[derive(Debug)]
pub(super) struct Subject {
    /// Its kind, and its name after those of the regions around it.
    key: Vec<String>,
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
    pub fn name(&self) -> String {
        match self.key[0].as_str() {
            "command" => "the command".into(),
            "region" => format!("region {}", self.key[1..].join(" > ")),
            _ => self.key[1..].concat(),
        }
    }

    pub fn is_region(&self) -> bool {
        self.key[0] == "region"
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
    pub fn parse(json: &[u8], origin: &str) -> Result<Self, Error> {
        Self::from_document(pmcount::report::from_json(json).map_err(|fault| damaged(origin, fault))?, origin)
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
        let Whole { exit_code, counts, functions, benchmarks, regions } =
            Whole::deserialize(&document).map_err(|fault| damaged(origin, fault))?;
        if let Some(status) = exit_code.filter(|&status| status != 0) {
            return Err(Error::FailedRun { origin: origin.into(), status });
        }
        if counts.is_none() && benchmarks.is_none() && regions.is_none() {
            return Err(damaged(origin, "it has no `benchmarks`, `counts` or `regions`"));
        }
        let command =
            counts.map(|counts| Subject { key: vec!["command".into()], counts, functions, simulated_calls: None });
        let mut subjects = Vec::from_iter(command);
        flatten(&["benchmark".into()], benchmarks.unwrap_or_default(), &mut subjects);
        flatten(&["region".into()], regions.unwrap_or_default(), &mut subjects);

        let mut index = HashMap::new();
        for (position, subject) in subjects.iter().enumerate() {
            if index.insert(subject.key.clone(), position).is_some() {
                return Err(damaged(origin, format_args!("it has {} twice", subject.name())));
            }
        }
        Ok(Self { document, subjects, index })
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
    pub fn first_absence(&self, limits: &[Limit]) -> Option<String> {
        let mut pairs =
            self.subjects.iter().flat_map(|subject| limits.iter().map(move |limit| (subject, &limit.event)));
        pairs.find_map(|(subject, event)| {
            Some(format!("{} has no count of {event} ({})", subject.name(), subject.counted(event).err()?))
        })
    }

    pub(super) fn counterpart(&self, subject: &Subject) -> Option<&Subject> {
        self.index.get(&subject.key).map(|&position| &self.subjects[position])
    }

    pub(crate) fn simulated_calls(&self, benchmark: &str) -> Option<usize> {
        self.subjects[*self.index.get(&["benchmark".into(), benchmark.into()][..])?].simulated_calls
    }
}

fn damaged(origin: &str, fault: impl ToString) -> Error {
    Error::Damaged { origin: origin.into(), fault: fault.to_string() }
}

fn flatten(parent: &[String], parts: Vec<Part>, subjects: &mut Vec<Subject>) {
    for Part { name, counts, functions, simulated_calls, children } in parts {
        let key = [parent, &[name]].concat();
        subjects.push(Subject { key: key.clone(), counts, functions, simulated_calls });
        flatten(&key, children, subjects);
    }
}
