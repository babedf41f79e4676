//! A trace outlives its process, and a process that is killed runs no handler. So a second process stops it.
//!
//! The keeper is Windows' own shell, waiting for a line from a pipe that only we can write to. However this process
//! ends, the kernel closes the pipe. A library therefore needs no executable of its own.

use std::io;
use std::os::windows::process::CommandExt;
use std::process::{ChildStdin, Command, Stdio};

use windows_sys::Win32::System::Threading::{CREATE_BREAKAWAY_FROM_JOB, CREATE_NEW_PROCESS_GROUP, CREATE_NO_WINDOW};

use super::system::system_folder;

/// Dropping it has the same effect, which is none if the trace has been stopped.
pub struct Keeper {
    _pipe: Option<ChildStdin>,
}

impl Keeper {
    pub fn start(trace: &str) -> io::Result<Self> {
        let folder = system_folder();
        let script = format!(r#""set /p line=& "{}" stop {trace} -ets""#, folder.join("logman.exe").display());
        let mut command = Command::new(folder.join("cmd.exe"));
        command.args(["/d", "/s", "/c"]).raw_arg(script).current_dir(&folder);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        // It must survive our console's Ctrl-C and, if the job allows that, the end of our job.
        let apart = CREATE_NO_WINDOW | CREATE_NEW_PROCESS_GROUP;
        let outside_job = command.creation_flags(apart | CREATE_BREAKAWAY_FROM_JOB).spawn();
        outside_job.or_else(|_| command.creation_flags(apart).spawn()).map(|keeper| Self { _pipe: keeper.stdin })
    }
}
