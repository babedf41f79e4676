//! The few things that every operating system is asked for.

#[cfg_attr(target_os = "linux", path = "shared_linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "shared_none.rs")]
mod shared;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

pub(crate) use shared::SharedMemory;
#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// What the system has accounted to a thread or process so far. What it does not tell is `None`.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub faults: Option<u64>,
    pub switches: Option<u64>,
}
