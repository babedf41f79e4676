//! An arena that `stat` supplies and the processes of its command join.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::{Arena, LARGEST_PAGE, VERSION, affordable_size};
use crate::Report;
use crate::os::SharedMemory;

/// Gathers the regions of other processes, however they end.
///
/// ```standalone_crate
/// # if cfg!(feature = "disable-regions") { return Ok(()); }
/// # if cfg!(not(any(target_os = "linux", windows))) { return Ok(()); }
/// use pmcount::Collector;
///
/// // This program runs itself as the child.
/// if std::env::var_os(Collector::VARIABLE).is_some() {
///     pmcount::Region::begin("work").end();
///     std::process::exit(1);
/// }
/// let collector = Collector::new()?;
/// std::process::Command::new(std::env::current_exe()?).env(Collector::VARIABLE, collector.address()).status()?;
/// assert_eq!(collector.report().regions()[0].name, "work");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Collector {
    arena: Arena,
}

impl Collector {
    /// The environment variable that gives a process the [`address`](Self::address).
    pub const VARIABLE: &str = "PMCOUNT_ARENA";

    /// Creates memory that only this user's processes can join. It is gone when the last of them is.
    pub fn new() -> io::Result<Self> {
        let memory = SharedMemory::create(affordable_size())?;
        let arena = Arena::at(memory.base(), memory.size(), Some(memory)).ok_or_else(io::Error::last_os_error)?;
        Ok(Self { arena: arena.initialised() })
    }

    /// Where to find it. Its length never varies, so that neither does a command's stack, and its digits are
    /// decimal, which all take the same instructions to read.
    pub fn address(&self) -> String {
        format!(
            "{:020}:{}",
            self.arena.identity(),
            self.arena.shared.as_ref().map(SharedMemory::name).unwrap_or_default()
        )
    }

    /// The regions of all processes so far.
    pub fn report(&self) -> Report {
        #[cfg(windows)]
        crate::region::late::complete(&self.arena);
        Report::read(&self.arena, None)
    }
}

impl Arena {
    /// Joins a [`Collector`]'s arena.
    pub(crate) fn join(address: &str) -> Option<Self> {
        let (identity, name) = address.split_once(':')?;
        let memory = SharedMemory::open(name, LARGEST_PAGE..=affordable_size())?;
        let arena = Self::at(memory.base(), memory.size(), Some(memory))?;
        if identity.parse() != Ok(arena.identity()) {
            return None;
        }
        if arena.header().version.load(Acquire) != VERSION {
            arena.header().strangers.fetch_add(1, Relaxed);
            return None;
        }
        Some(arena)
    }
}
