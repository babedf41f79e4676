//! Waiting on Windows.

use std::io;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use crate::Usage;

/// Ctrl-C reaches the command through the console.
pub fn catch_interrupts() {}

/// The status of a process that Ctrl-C ended, if that was pressed.
pub fn interruption() -> Option<ExitStatus> {
    None
}

pub(crate) fn take_signal_to_pass_on() -> Option<i32> {
    None
}

pub(crate) fn send(child: &mut Child, _: i32) {
    let _ = child.kill();
}

/// Windows has no such limit.
pub fn raise_descriptor_limit() {}

pub(crate) fn prepare(_: &mut Command) {}

/// Sleeps, unless or until there is an [`interruption`].
pub fn pause(duration: Duration) {
    std::thread::sleep(duration);
}

pub(crate) fn wait(child: &mut Child, timeout: Option<Duration>) -> io::Result<Option<(ExitStatus, Usage)>> {
    let Some(timeout) = timeout else { return Ok(Some((child.wait()?, Usage::default()))) };
    let start = Instant::now();
    while child.try_wait()?.is_none() && start.elapsed() < timeout {
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(child.try_wait()?.map(|status| (status, Usage::default())))
}

/// Zero for each figure that this system tells.
pub(crate) fn usage_of_nothing() -> Usage {
    Usage::default()
}

/// The status as a number.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or(1)
}

/// Ends this process as the command ended.
pub fn exit_like(status: ExitStatus) -> ! {
    std::process::exit(exit_code(status))
}
