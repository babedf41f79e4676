//! The totals of a process tree: a file of 64-bit words that every engine maps.
//!
//! A thread adds its counts before it ends and before it sleeps, so they survive even `SIGKILL` at such a time. No
//! engine keeps a descriptor open, so no guest can close one.

use crate::model::{Counter, Counts};

pub const FILE_NAME: &str = "ledger";
pub const PROFILE_EXTENSION: &str = "profile";

/// The words that follow the counts.
#[derive(Clone, Copy)]
pub enum Word {
    /// Engines that have started.
    Started = Counter::COUNT as isize,
    /// The error number with which the user's command failed to start.
    StartError,
    /// Threads that have run since they last added their counts.
    Unsettled,
    /// Programs that ran natively, or that the engine had to stop.
    Unfollowed,
    /// Profiles written, which numbers their files.
    Profiles,
}

/// Where the reason for the first unfollowed program is, as text that zeroes pad.
pub const REASON: std::ops::Range<usize> = 1024..SIZE;
pub const SIZE: usize = 2048;

/// A ledger as read at one moment.
pub struct Snapshot(pub Vec<u8>);

impl Snapshot {
    fn word_at(&self, index: usize) -> u64 {
        self.0.as_chunks().0.get(index).map_or(0, |&bytes| u64::from_ne_bytes(bytes))
    }

    pub fn word(&self, word: Word) -> u64 {
        self.word_at(word as usize)
    }

    pub fn totals(&self) -> Counts {
        Counts(std::array::from_fn(|index| self.word_at(index)))
    }

    pub fn reason(&self) -> String {
        String::from_utf8_lossy(self.0.get(REASON).unwrap_or_default()).trim_end_matches('\0').into()
    }
}
