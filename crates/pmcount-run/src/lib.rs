//! Starts commands and counts what they do: the one launcher behind `stat`, `record`, `compare` and benchmarks.
//!
//! ```
//! # #[cfg(unix)] {
//! let events = pmcount::event::parse("time,page-faults")?;
//! let run = pmcount_run::measure(std::process::Command::new("true"), &events)?;
//! assert!(run.finished.status.success() && run.counts[0].value.is_some());
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod child;
mod meter;
#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows/mod.rs")]
mod system;

use std::process::Command;

pub use child::{Child, Finished, LaunchError, Usage, launch};
pub use meter::{Meter, Moment, Subject, default_events};
use pmcount::Count;
use pmcount::event::Event;
pub use system::{catch_interrupts, exit_code, exit_like, interruption, is_running, pause, raise_descriptor_limit};

/// One run of a command.
#[derive(Debug)]
pub struct Run {
    /// How it ended.
    pub finished: Finished,
    /// Its counts and its children's, in the order of the events.
    pub counts: Vec<Count>,
}

/// Runs `command` once and counts `events` from its `exec` to its end.
pub fn measure(command: Command, events: &[Event]) -> Result<Run, LaunchError> {
    let meter = Meter::start(events, &Subject::Command)?;
    let finished = launch(command)?.wait()?;
    Ok(Run { counts: meter.total(Some(&finished)), finished })
}
