//! The engine: one address space's worth of guest, run by translation.
//!
//! Each guest thread runs on a thread of the host, which alternates between translated code and [`thread`]'s loop.

mod context;
mod guest;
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
mod start;
mod switch;
mod sys;
mod syscall;
mod thread;
mod translate;
mod world;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard};

pub use start::main;
pub use sys::limit;

use crate::handoff::Settings;

/// The exit code when the engine itself fails.
const FAILURE: i32 = 125;

/// What all threads of an address space share.
struct Engine {
    settings: Settings,
    folder: PathBuf,
    ledger: ledger::Ledger,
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
        give_up(&self.ledger, &self.executable, reason)
    }
}

/// Ends the process, and makes sure that no count of its tree is taken for complete.
fn give_up(ledger: &ledger::Ledger, program: &std::path::Path, reason: impl std::fmt::Display) -> ! {
    let message = format!("cannot simulate {}: {reason}", program.display());
    ledger.add_unfollowed(&message);
    complain(&message);
    sys::exit(FAILURE)
}

fn complain(message: &str) {
    use std::io::Write;
    let _ = writeln!(std::io::stderr(), "pmcount: {message}");
}
