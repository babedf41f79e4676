//! `pmcount completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  pmcount completions bash > ~/.local/share/bash-completion/completions/pmcount")]
pub struct Arguments {
    /// The shell
    #[arg(ignore_case = true)]
    shell: clap_complete::Shell,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Arguments::command(), "pmcount", &mut script);
    Output::Stdout.bytes(&script)?;
    Ok(ExitCode::SUCCESS)
}
