//! The `pmcount` command.

mod browser;
mod commands;
mod output;
mod recording;
mod simulation;

use std::io::ErrorKind;
use std::process::ExitCode;

use clap::Parser;
use pmcount::text::Tone;
use pmcount_run::LaunchError;

/// The exit status of our own failures, apart from any that a command is likely to have.
const OWN_FAILURE: u8 = 125;

/// CPU performance counters for commands and for regions inside them, with or without a PMU
#[derive(Parser)]
#[command(name = "pmcount", version, after_help = EXAMPLES)]
struct Arguments {
    #[command(subcommand)]
    command: commands::Command,
}

const EXAMPLES: &str = "\
Examples:
  pmcount doctor                             what this machine can count, and how to get more
  pmcount stat ./app                         its counts, and a table of its regions
  pmcount stat -e instructions -r 5 ./app    five runs, with their spread";

fn main() -> ExitCode {
    pmcount_sim::enter();
    let arguments = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return ExitCode::from(if error.use_stderr() { OWN_FAILURE } else { 0 });
        }
    };
    pmcount_machine::Tables::new().install();
    arguments.command.run().unwrap_or_else(|error| ExitCode::from(report_failure(&error)))
}

fn report_failure(error: &anyhow::Error) -> u8 {
    let io_errors = error.chain().filter_map(|cause| cause.downcast_ref::<std::io::Error>());
    if io_errors.map(std::io::Error::kind).any(|kind| kind == ErrorKind::BrokenPipe) {
        // The reader has what it wanted, as with `| head`.
        return 0;
    }
    output::remark(format_args!("{:#} {}", Tone::Bad.of("pmcount:"), Tone::Plain.of(format!("{error:#}"))));
    error.chain().find_map(|cause| cause.downcast_ref::<LaunchError>()).map_or(OWN_FAILURE, LaunchError::exit_code)
}
