//! `pmcount manual`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Command, CommandFactory};
use clap_mangen::Man;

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
    match &arguments.output {
        Some(folder) => {
            std::fs::create_dir_all(folder).with_context(|| format!("cannot write to {}", folder.display()))?;
            write_pages(&command, folder)?;
        }
        None => Output::Stdout.stream(|to| Man::new(command).render(to))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn write_pages(command: &Command, folder: &Path) -> Result<()> {
    let page = Man::new(command.clone());
    Output::Stdout.or_file(Some(&folder.join(page.get_filename())))?.stream(|to| page.render(to))?;
    command.get_subcommands().try_for_each(|subcommand| write_pages(subcommand, folder))
}
