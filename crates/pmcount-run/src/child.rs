//! A running command.

use std::io::{self, ErrorKind};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use pmcount::text::printable;

use crate::system;

/// Why a command did not run, or a process could not be watched.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// It does not exist.
    #[error("command not found: {}; check the spelling, or give its path", printable(.0))]
    NotFound(String),
    /// It exists but cannot be run.
    #[error("cannot run {program}: {cause}; check that it is a program for this machine and may be executed", program = printable(.0), cause = .1)]
    NotRunnable(String, io::Error),
    /// Nothing has this process id.
    #[error("there is no process {0}")]
    NoProcess(u32),
    /// The system lost track of it.
    #[error("cannot wait for the command: {0}")]
    Wait(io::Error),
}

impl LaunchError {
    /// From the error that starting `program` gave.
    pub fn new(program: &std::ffi::OsStr, error: io::Error) -> Self {
        let program = program.to_string_lossy().into_owned();
        if error.kind() == ErrorKind::NotFound { Self::NotFound(program) } else { Self::NotRunnable(program, error) }
    }

    /// The exit status that a shell would give.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound(_) => 127,
            Self::NotRunnable(..) => 126,
            Self::NoProcess(_) | Self::Wait(_) => 125,
        }
    }
}

/// What the system accounted to one command and the children that it waited for. What it does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    /// CPU time in user mode.
    pub user: Option<Duration>,
    /// CPU time in the kernel.
    pub system: Option<Duration>,
    /// Page faults of both kinds.
    pub faults: Option<u64>,
    /// Page faults served from memory.
    pub minor_faults: Option<u64>,
    /// Page faults that waited for storage.
    pub major_faults: Option<u64>,
    /// Context switches.
    pub switches: Option<u64>,
    /// Those of the switches at which it could have run on.
    pub preemptions: Option<u64>,
    /// The resident size of its largest process at its largest, in bytes.
    pub peak_memory: Option<u64>,
}

/// A command that has ended.
#[derive(Clone, Copy, Debug)]
pub struct Finished {
    /// How.
    pub status: ExitStatus,
    /// From just before its start to its end.
    pub elapsed: Duration,
    /// What it used.
    pub usage: Usage,
}

/// A command that has started.
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    started: Instant,
    told_to_stop: bool,
    #[cfg(windows)]
    job: system::Job,
}

/// Starts `command`, with the limits that this process was started with.
pub fn launch(mut command: Command) -> Result<Child, LaunchError> {
    system::prepare(&mut command);
    let started = Instant::now();
    let process = command.spawn().map_err(|error| LaunchError::new(command.get_program(), error))?;
    Ok(Child {
        #[cfg(windows)]
        job: system::Job::adopt(&process),
        process,
        started,
        told_to_stop: false,
    })
}

impl Child {
    /// A signal sent to our whole process group has reached the command too. It gets this long to act on that one.
    const GRACE: Duration = Duration::from_millis(250);

    /// The process, for its id and its pipes. Wait for it through this type only.
    pub fn process(&mut self) -> &mut std::process::Child {
        &mut self.process
    }

    /// Waits for its end.
    pub fn wait(mut self) -> Result<Finished, LaunchError> {
        loop {
            if let Some(finished) = self.wait_for(None)? {
                return Ok(finished);
            }
        }
    }

    /// Waits for its end, a signal or the time-out. After [`catch_interrupts`](crate::catch_interrupts), a signal
    /// that another process sent to this one is passed on.
    pub fn wait_for(&mut self, timeout: Option<Duration>) -> Result<Option<Finished>, LaunchError> {
        let signal = system::take_signal_to_pass_on();
        let timeout = if signal.is_some() && !self.told_to_stop { Some(Self::GRACE) } else { timeout };
        if let Some(signal) = signal.filter(|_| self.told_to_stop) {
            system::send(&mut self.process, signal);
        }
        let ended = system::wait(&mut self.process, timeout).map_err(LaunchError::Wait)?;
        if let Some(signal) = signal.filter(|_| ended.is_none() && !self.told_to_stop) {
            system::send(&mut self.process, signal);
            self.told_to_stop = true;
        }
        let elapsed = self.started.elapsed();
        #[cfg(windows)]
        let ended = ended.map(|(status, _)| (status, self.job.usage(&self.process)));
        Ok(ended.map(|(status, usage)| Finished { status, usage, elapsed }))
    }
}
