//! One module for each subcommand.

mod annotate;
mod baseline;
mod compare;
mod completions;
mod doctor;
mod events;
mod list;
mod manual;
mod monitor;
mod ranks;
mod record;
mod report;
mod simulate;
mod stat;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    Stat(stat::Arguments),
    Doctor(doctor::Arguments),
    List(list::Arguments),
    Events(events::Arguments),
    Monitor(monitor::Arguments),
    Simulate(simulate::Arguments),
    Compare(compare::Arguments),
    Record(record::Arguments),
    Report(report::Arguments),
    Annotate(annotate::Arguments),
    Baseline(baseline::Arguments),
    Completions(completions::Arguments),
    Manual(manual::Arguments),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::Stat(arguments) => stat::run(arguments),
            Self::Doctor(arguments) => doctor::run(arguments),
            Self::List(arguments) => list::run(arguments),
            Self::Events(arguments) => events::run(arguments),
            Self::Monitor(arguments) => monitor::run(arguments),
            Self::Simulate(arguments) => simulate::run(arguments),
            Self::Compare(arguments) => compare::run(arguments),
            Self::Record(arguments) => record::run(arguments),
            Self::Report(arguments) => report::run(arguments),
            Self::Annotate(arguments) => annotate::run(arguments),
            Self::Baseline(arguments) => baseline::run(arguments),
            Self::Completions(arguments) => completions::run(arguments),
            Self::Manual(arguments) => manual::run(arguments),
        }
    }
}

/// The lists of a repeated option as one.
fn joined(lists: &[String]) -> String {
    lists.iter().map(|list| list.trim_end().trim_end_matches(',')).collect::<Vec<_>>().join(",")
}
