//! One benchmark executable's part of the baselines that the command line names.

use std::collections::HashSet;
use std::path::PathBuf;

use serde_json::json;

use super::arguments::Arguments;
use crate::Error;
use crate::gate::{Check, Results};
use crate::measure::Benchmark;
use crate::registry::{self, Case};

pub struct Baselines<'a> {
    arguments: &'a Arguments,
    registered: HashSet<&'a str>,
    to_check: Option<Results>,
    /// What a run of only some benchmarks must not lose when it saves.
    to_keep: Option<Results>,
}

impl<'a> Baselines<'a> {
    /// Reads them before anything is measured, so that a fault shows at once.
    pub fn open(arguments: &'a Arguments, all: &'a [Case]) -> Result<Self, Error> {
        let (store, suite) = (&arguments.store, registry::suite());
        let to_check = arguments.baseline.as_ref().map(|name| store.load(name, Some(&suite))).transpose()?;
        let to_keep = match arguments.save_baseline.as_ref().filter(|_| arguments.selects()) {
            Some(name) if store.path(name, Some(&suite)).exists() => Some(store.load(name, Some(&suite))?),
            _ => None,
        };
        Ok(Self { arguments, registered: all.iter().map(|case| case.name.as_str()).collect(), to_check, to_keep })
    }

    /// How many calls the baseline's counts of a benchmark cover.
    pub fn calls(&self, name: &str) -> Option<usize> {
        self.to_check.as_ref()?.simulated_calls(name)
    }

    pub fn check(&self, benchmarks: &[Benchmark]) -> Result<Option<Check>, Error> {
        let (Some(name), Some(baseline)) = (&self.arguments.baseline, &self.to_check) else { return Ok(None) };
        let mut check = Check::new(name, baseline, &results(benchmarks, None)?, &self.arguments.limits)?;
        check.removed.retain(|name| !(self.arguments.selects() && self.registered.contains(name.as_str())));
        // A target that has no benchmarks, and had none, has nothing to fail.
        Ok(Some(check).filter(|check| !benchmarks.is_empty() || !check.removed.is_empty()))
    }

    /// Where they were saved, if that was asked for.
    pub fn save(&self, benchmarks: &[Benchmark]) -> Result<Option<PathBuf>, Error> {
        let Some(name) = &self.arguments.save_baseline else { return Ok(None) };
        let mut kept: HashSet<&str> = self.registered.clone();
        benchmarks.iter().for_each(|benchmark| _ = kept.remove(benchmark.name.as_str()));
        if let Some(absence) = results(benchmarks, None)?.first_absence(&self.arguments.limits) {
            return Err(Error::NothingToGate(absence));
        }
        let merged = results(benchmarks, self.to_keep.as_ref().map(|earlier| (earlier, &kept)))?;
        self.arguments.store.save(name, Some(&registry::suite()), &merged).map(Some)
    }
}

/// The benchmarks without their samples, followed by the earlier ones of the given names.
fn results(benchmarks: &[Benchmark], earlier: Option<(&Results, &HashSet<&str>)>) -> Result<Results, Error> {
    let stored = |Benchmark { name, counts, simulated_calls, functions, .. }: &Benchmark| json!({"name": name, "counts": counts, "simulated_calls": simulated_calls, "functions": functions});
    let mut list: Vec<_> = benchmarks.iter().map(stored).collect();
    if let Some((earlier, names)) = earlier {
        let all = earlier.document()["benchmarks"].as_array().into_iter().flatten();
        list.extend(all.filter(|stored| stored["name"].as_str().is_some_and(|name| names.contains(name))).cloned());
    }
    Results::from_document(json!({"format": pmcount::FORMAT, "benchmarks": list}), "this run")
}
