//! One run of one command, with its streams.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::process::{Command, Stdio};

use pmcount::Absence;
use pmcount::event::Event;
use pmcount_run::{Finished, LaunchError};
use pmcount_sim::{Attribution, Outcome, Simulation};

use crate::{Error, Plan, Script};

/// How much of the end of a failed command's standard error is searched for its last line.
const LAST_WORDS: u64 = 400;

/// A run that is ready to start.
pub struct Launch<'a> {
    plan: &'a Plan,
    script: &'a Script,
    is_measured: bool,
    errors: Option<File>,
}

/// Runs a set-up command.
pub fn run_aside(plan: &Plan, script: &Script) -> Result<(), Error> {
    Launch { plan, script, is_measured: false, errors: None }.keeping_errors()?.run().map(drop)
}

impl<'a> Launch<'a> {
    /// Runs the command's preparation.
    pub fn prepared(plan: &'a Plan, index: usize) -> Result<Self, Error> {
        let contender = &plan.contenders[index];
        contender.prepare.iter().try_for_each(|script| run_aside(plan, script))?;
        Ok(Self { plan, script: &contender.script, is_measured: true, errors: None })
    }

    /// Keeps standard error, to quote it after a failure. That would disturb a timed run.
    pub fn keeping_errors(self) -> Result<Self, Error> {
        Ok(Self { errors: Some(tempfile::tempfile()?), ..self })
    }

    pub fn not_started(&self, source: LaunchError) -> Error {
        Error::Launch { role: format!("'{}'", self.script.text()), source }
    }

    pub fn run(&self) -> Result<Finished, Error> {
        self.run_as(self.script.command())
    }

    /// The inner error is the simulator's, or that of a command that fails only under it.
    pub fn simulate(self, events: &[Event], attribution: Attribution) -> Result<Result<Outcome, Absence>, Error> {
        let simulation = Simulation::new(events).geometry(self.plan.geometry).repeatable(self.plan.repeatable);
        let simulation = simulation.attribution(attribution);
        let native = self.script.command();
        let mut environment: std::collections::BTreeMap<_, _> = std::env::vars_os().collect();
        environment.extend(native.get_envs().filter_map(|(name, value)| Some((name.into(), value?.into()))));
        let (command, run) = match simulation.prepare(native.get_program(), native.get_args(), environment) {
            Ok(prepared) => prepared,
            Err(error) => return Ok(Err(Absence::unsupported(error.to_string()))),
        };
        match self.keeping_errors()?.run_as(command) {
            Ok(_) => Ok(run.finish().map_err(|error| Absence::not_counted(error.to_string()))),
            Err(Error::Failed { status, said, .. }) => {
                Ok(Err(Absence::not_counted(format!("the command failed under the simulator ({status}){said}"))))
            }
            Err(error) => Err(error),
        }
    }

    fn run_as(&self, mut command: Command) -> Result<Finished, Error> {
        let shown = || if self.plan.show_output { io::stderr().into() } else { Stdio::null() };
        let kept = self.errors.as_ref().filter(|_| !self.plan.show_output).map(File::try_clone).transpose()?;
        command.stdin(self.input()?).stdout(shown()).stderr(kept.map_or_else(shown, Stdio::from));
        let stop_if_asked = || pmcount_run::interruption().map_or(Ok(()), |status| Err(Error::Interrupted(status)));
        stop_if_asked()?;
        let finished = pmcount_run::launch(command).and_then(|child| child.wait());
        stop_if_asked()?;
        let finished = finished.map_err(|error| self.not_started(error))?;
        let is_accepted = self.is_measured && self.plan.ignore_failure && finished.status.code().is_some();
        if finished.status.success() || is_accepted {
            return Ok(finished);
        }
        let said = self.errors.as_ref().and_then(last_line).map(|line| format!(": {line}")).unwrap_or_default();
        Err(Error::Failed { command: self.script.text().into(), status: finished.status, said })
    }

    fn input(&self) -> Result<Stdio, Error> {
        let Some(path) = self.plan.input.as_ref().filter(|_| self.is_measured) else { return Ok(Stdio::null()) };
        // A pipe would be empty after the first run.
        let opened = path.metadata().and_then(|about| match about.is_file() || path == "/dev/null" {
            true => File::open(path),
            false => Err(io::Error::other("every run reads it anew, so it must be a file")),
        });
        opened.map(Stdio::from).map_err(|source| Error::Input { path: path.clone(), source })
    }
}

fn last_line(mut file: &File) -> Option<String> {
    let mut end = Vec::new();
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(LAST_WORDS))).ok()?;
    file.take(LAST_WORDS).read_to_end(&mut end).ok()?;
    String::from_utf8_lossy(&end).lines().map(str::trim).rfind(|line| !line.is_empty()).map(String::from)
}
