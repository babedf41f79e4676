//! `pmcount simulate`: gives a program a PMU, and otherwise stays out of its way.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;
use pmcount_sim::Simulation;
use pmcount_sim::model::CounterSet;

use crate::simulation::{self, Machine};

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Offer only these events and the exact ones, which is faster
    #[arg(short, long = "event", value_name = "EVENTS")]
    events: Vec<String>,
    #[command(flatten)]
    machine: Machine,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

const EXAMPLES: &str = "\
Examples:
  pmcount simulate ./app
  CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER='pmcount simulate --repeatable' cargo test";

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let simulation = match &arguments.events[..] {
        [] => Simulation::of(CounterSet::ALL),
        lists => Simulation::new(&pmcount::event::parse(&super::joined(lists))?),
    };
    let mut native = Command::new(&arguments.command[0]);
    native.args(&arguments.command[1..]);
    let (command, run) = simulation::prepare(&arguments.machine.apply(simulation), &native)?;
    pmcount_run::catch_interrupts();
    let status = pmcount_run::launch(command)?.wait()?.status;
    // Only with these may the program not have started. No counts are wanted, so no straggler is waited for.
    if matches!(status.code(), Some(126 | 127)) {
        simulation::finish(run)?;
    } else {
        drop(run);
    }
    pmcount_run::exit_like(status)
}
