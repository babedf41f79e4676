//! Why a command did not run.

use std::ffi::OsStr;
use std::io::{self, ErrorKind};
use std::path::Path;

use pmcount::text::printable;

/// Why a command did not run, or a process could not be watched.
///
/// ```
/// use pmcount_run::LaunchError;
///
/// let error = pmcount_run::launch(std::process::Command::new("no-such-command")).unwrap_err();
/// assert_eq!(error.exit_code(), 127);
/// assert_eq!(LaunchError::new("./app".as_ref(), std::io::ErrorKind::PermissionDenied.into()).exit_code(), 126);
/// ```
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// It does not exist.
    #[error("command not found: {}; check the spelling, or give its path", printable(.0))]
    NotFound(String),
    /// It exists, but the interpreter or the loader that it names does not.
    #[error("cannot run {}: its interpreter is missing; check its #! line (also for a carriage return), or `ldd` it", printable(.0))]
    NoInterpreter(String),
    /// It exists but cannot be run.
    #[error("cannot run {program}: {cause}; check that it is a program for this machine and may be executed", program = printable(.0), cause = .1)]
    NotRunnable(String, io::Error),
    /// No command at all could be started now.
    #[error("cannot start {program}: {cause}; raise the limit on open files, processes or memory (`ulimit -a`)", program = printable(.0), cause = .1)]
    Exhausted(String, io::Error),
    /// Nothing has this process id.
    #[error("there is no process {0}; `ps -e` shows those that run")]
    NoProcess(u32),
    /// The process exists, but its threads cannot be listed.
    #[error("cannot list the threads of process {0}: {1}; check `ulimit -n`, and that /proc shows it")]
    Unlisted(u32, io::Error),
    /// The system lost track of it.
    #[error("cannot wait for the command: {0}")]
    Wait(io::Error),
}

impl LaunchError {
    /// From the error that starting `program` gave.
    pub fn new(program: &OsStr, error: io::Error) -> Self {
        let (path, name) = (Path::new(program), program.to_string_lossy().into_owned());
        match error.kind() {
            ErrorKind::NotFound if path.components().count() > 1 && path.is_file() => Self::NoInterpreter(name),
            ErrorKind::NotFound => Self::NotFound(name),
            ErrorKind::WouldBlock | ErrorKind::OutOfMemory => Self::Exhausted(name, error),
            #[cfg(unix)]
            _ if matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE)) => Self::Exhausted(name, error),
            _ => Self::NotRunnable(name, error),
        }
    }

    /// The exit status that a shell would give, or 125 if the command is not to blame.
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::NotFound(_) | Self::NoInterpreter(_) => 127,
            Self::NotRunnable(..) => 126,
            Self::Exhausted(..) | Self::NoProcess(_) | Self::Unlisted(..) | Self::Wait(_) => 125,
        }
    }
}
