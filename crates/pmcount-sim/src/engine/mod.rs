//! The engine: one address space's worth of guest, run by translation.
//!
//! Each guest thread runs on a thread of the host, which alternates between translated code and [`thread`]'s loop.

mod context;
mod failure;
mod gaps;
mod guest;
mod inherited;
mod ledger;
mod load;
mod meter;
mod pmu;
mod process;
mod ranges;
mod repeatable;
mod scatter;
mod signal;
mod space;
mod spare;
mod start;
mod switch;
mod sys;
mod syscall;
mod thread;
mod translate;
mod vectors;
mod world;

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;
use std::sync::{Mutex, MutexGuard};

use failure::{FAILURE, complain};
pub use start::main;
pub use sys::limit;

use crate::handoff::Settings;

/// What all threads of an address space share.
struct Engine {
    settings: Settings,
    ledger: ledger::Ledger,
    /// The ledger's count of written files when this engine last looked at them.
    written_files_seen: AtomicU64,
    /// What `/proc/self/exe` would be natively.
    executable: PathBuf,
    translator: Mutex<translate::Translator>,
    /// Where translated code lies, for signal handlers, which cannot take the lock.
    code: std::ops::Range<u64>,
    world: world::World,
}

impl Engine {
    /// A thread must not stop the world while it holds this.
    fn translator(&self) -> MutexGuard<'_, translate::Translator> {
        sys::lock(&self.translator)
    }

    fn give_up(&self, reason: impl std::fmt::Display) -> ! {
        failure::give_up(&self.ledger, &self.executable, reason)
    }
}
