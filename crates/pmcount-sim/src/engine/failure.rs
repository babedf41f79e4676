//! How the engine ends when it cannot go on. Nothing here allocates, since memory may be what has run out.

use std::fmt::{self, Display};
use std::io::Write;
use std::path::Path;

use super::ledger::Ledger;
use super::sys::{self, Pages, READ_WRITE};
use crate::ledger::REASON;

/// The exit code when the engine itself fails.
pub const FAILURE: i32 = 125;

/// More than the engine asks for at once while a guest runs.
const ROOM_TO_WORK: u64 = 64 << 20;

/// Ends the process, and makes sure that no count of its tree is taken for complete.
pub fn give_up(ledger: &Ledger, program: &Path, reason: impl Display) -> ! {
    let mut buffer = [0; REASON.end - REASON.start];
    let mut rest = &mut buffer[..];
    let _ = write!(rest, "cannot simulate {}: {reason}", program.display());
    let unused = rest.len();
    let message = buffer[..buffer.len() - unused].utf8_chunks().next().map_or("", |chunk| chunk.valid());
    ledger.add_unfollowed(message);
    complain(message);
    sys::exit(FAILURE)
}

pub fn complain(message: &str) {
    let _ = writeln!(std::io::stderr(), "pmcount: {message}");
}

/// A limit on the process's memory, as the reason for giving up.
pub struct MemoryLimit {
    option: char,
    bytes: u64,
}

impl MemoryLimit {
    /// The tighter of the two, if any is set.
    pub fn in_force() -> Option<Self> {
        let limits = [('v', libc::RLIMIT_AS), ('d', libc::RLIMIT_DATA)]
            .map(|(option, resource)| Self { option, bytes: sys::limit(resource as i32) });
        limits.into_iter().filter(|limit| limit.bytes != libc::RLIM_INFINITY).min_by_key(|limit| limit.bytes)
    }

    /// The limit, if it leaves the engine no room.
    pub fn reached() -> Option<Self> {
        Self::in_force().filter(|_| Pages::zeroed(0, ROOM_TO_WORK, READ_WRITE).is_err())
    }
}

impl Display for MemoryLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { option, bytes } = self;
        write!(
            f,
            "memory is limited to {} MiB, and the simulator adds 600 MiB or more to the program's; raise `ulimit -{option}`",
            bytes >> 20
        )
    }
}
