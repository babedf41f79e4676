//! `pmcount manual`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::CommandFactory;

use crate::output::Output;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  pmcount manual | man -l -\n  pmcount manual -o ~/.local/share/man/man1")]
pub struct Arguments {
    /// Write pmcount.1, pmcount-stat.1 and so on into this folder
    #[arg(short, long, value_name = "FOLDER")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut command = crate::Arguments::command().disable_help_subcommand(true);
    command.build();
    if let Some(folder) = arguments.output {
        std::fs::create_dir_all(&folder)
            .and_then(|()| clap_mangen::generate_to(command, &folder))
            .with_context(|| format!("cannot write to {}", folder.display()))?;
    } else {
        let mut page = Vec::new();
        clap_mangen::Man::new(command).render(&mut page)?;
        Output::Stdout.bytes(&page)?;
    }
    Ok(ExitCode::SUCCESS)
}
