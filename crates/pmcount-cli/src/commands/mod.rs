//! One module for each subcommand.

mod list;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Command {
    List(list::Arguments),
}

impl Command {
    pub fn run(self) -> Result<ExitCode> {
        match self {
            Self::List(arguments) => list::run(arguments),
        }
    }
}
