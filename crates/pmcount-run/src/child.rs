//! A running command.

use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::{LaunchError, system};

/// What the system accounted to one command and the children that it waited for. What it does not tell is `None`.
///
/// ```
/// # #[cfg(unix)] {
/// let usage = pmcount_run::launch(std::process::Command::new("true"))?.wait()?.usage;
/// assert!(usage.faults > Some(0) && usage.peak_memory > Some(0) && !usage.changed_user);
/// # }
/// # Ok::<(), pmcount_run::LaunchError>(())
/// ```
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
    /// It ended as another user than the one who started it.
    pub changed_user: bool,
}

impl Usage {
    /// What was used between `earlier` and this.
    #[cfg(target_os = "linux")]
    pub(crate) fn since(&self, earlier: &Self) -> Self {
        let time = |of: fn(&Self) -> Option<Duration>| Some(of(self)?.saturating_sub(of(earlier)?));
        let number = |of: fn(&Self) -> Option<u64>| Some(of(self)?.saturating_sub(of(earlier)?));
        Self {
            user: time(|usage| usage.user),
            system: time(|usage| usage.system),
            faults: number(|usage| usage.faults),
            minor_faults: number(|usage| usage.minor_faults),
            major_faults: number(|usage| usage.major_faults),
            switches: number(|usage| usage.switches),
            preemptions: number(|usage| usage.preemptions),
            ..*self
        }
    }
}

/// A command that has ended.
///
/// ```
/// # #[cfg(unix)] {
/// let finished = pmcount_run::launch(std::process::Command::new("false"))?.wait()?;
/// assert!(finished.status.code() == Some(1) && !finished.elapsed.is_zero());
/// # }
/// # Ok::<(), pmcount_run::LaunchError>(())
/// ```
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
///
/// ```
/// # #[cfg(unix)] {
/// use std::process::{Command, Stdio};
///
/// let mut cat = Command::new("cat");
/// cat.stdin(Stdio::piped());
/// let mut child = pmcount_run::launch(cat)?;
/// assert!(child.wait_for(Some(std::time::Duration::from_millis(1)))?.is_none());
/// drop(child.process().stdin.take());
/// assert!(child.wait()?.status.success());
/// # }
/// # Ok::<(), pmcount_run::LaunchError>(())
/// ```
#[derive(Debug)]
pub struct Child {
    process: std::process::Child,
    started: Instant,
    told_to_stop: bool,
    #[cfg(windows)]
    job: system::Job,
}

/// Starts `command`, with the limits, ignored signals and closed streams that this process was started with.
///
/// ```
/// # #[cfg(unix)] {
/// let child = pmcount_run::launch(std::process::Command::new("true"))?;
/// assert!(child.wait()?.status.success());
/// # }
/// # Ok::<(), pmcount_run::LaunchError>(())
/// ```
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
