//! One module for each subcommand.

mod annotate;
mod list;
mod report;
mod simulate;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    List(list::Arguments),
    Simulate(simulate::Arguments),
    Report(report::Arguments),
    Annotate(annotate::Arguments),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::List(arguments) => list::run(arguments),
            Self::Simulate(arguments) => simulate::run(arguments),
            Self::Report(arguments) => report::run(arguments),
            Self::Annotate(arguments) => annotate::run(arguments),
        }
    }
}
