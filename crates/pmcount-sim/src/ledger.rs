//! The totals of a process tree: a file of 64-bit words that every engine maps.
//!
//! A thread adds its counts before it ends and before it sleeps, so they survive even `SIGKILL` at such a time. That
//! takes no descriptor, which the guest could close, and no right to open files, which it could give up.
//!
//! Profiles follow in a sparse tail. Each starts with two words: its length, and whether it is complete.

use crate::model::{Counter, Counts};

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
    /// The bytes set aside for profiles so far.
    ProfileBytes,
    /// How often [`WRITTEN`] has changed. Every system call reads this, so it keeps away from the busy words.
    WrittenFiles = 120,
}

/// Where the reason for the first unfollowed program is, as text that zeroes pad.
pub const REASON: std::ops::Range<usize> = 1024..2048;
/// A Bloom filter of the files that any guest has opened for writing.
pub const WRITTEN: std::ops::Range<usize> = REASON.end..SIZE;
pub const SIZE: usize = 20 << 10;

pub const PROFILE_HEADER_SIZE: usize = 16;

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

    /// The complete profiles, if the snapshot goes that far.
    pub fn profiles(&self) -> impl Iterator<Item = &[u8]> {
        let mut next = SIZE;
        let records = std::iter::from_fn(move || {
            let (start, length) = (next + PROFILE_HEADER_SIZE, self.word_at(next / 8) as usize);
            let is_complete = self.word_at(next / 8 + 1) != 0;
            let bytes = self.0.get(start..)?.get(..length)?;
            next = start + length.next_multiple_of(8);
            Some((is_complete, bytes))
        });
        records.filter_map(|(is_complete, bytes)| is_complete.then_some(bytes))
    }
}
