//! The engine's side of the ledger.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::guest;
use super::sys::{self, Pages, SysResult};
use crate::ledger::{FILE_NAME, PROFILE_HEADER_SIZE, REASON, SIZE, Word};
use crate::model::Counts;

pub struct Ledger {
    pages: Pages,
    identity: (u64, u64),
}

fn identity(descriptor: i32) -> SysResult<(u64, u64)> {
    sys::status(descriptor).map(|status| (status.st_dev, status.st_ino))
}

impl Ledger {
    pub fn file(folder: &Path) -> io::Result<File> {
        File::options().read(true).write(true).open(folder.join(FILE_NAME))
    }

    pub fn map(file: &File) -> SysResult<Self> {
        Ok(Self { pages: Pages::shared(file.as_raw_fd(), SIZE as u64)?, identity: identity(file.as_raw_fd())? })
    }

    pub fn is_behind(&self, descriptor: i32) -> bool {
        identity(descriptor) == Ok(self.identity)
    }

    /// Whether the next program will be able to open it. `access` leaves out the capabilities that `exec` drops.
    pub fn is_reachable(folder: &Path) -> bool {
        let path = super::load::c_string(folder.join(FILE_NAME));
        // SAFETY: the path is a C string.
        Self::file(folder).is_ok() && unsafe { libc::access(path.as_ptr(), libc::R_OK | libc::W_OK) } == 0
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the file is this long, and every process uses it atomically.
        unsafe { std::slice::from_raw_parts(self.pages.start as *const AtomicU64, SIZE / 8) }
    }

    /// Gives the value before.
    pub fn add(&self, word: Word, amount: i64) -> u64 {
        self.words()[word as usize].fetch_add(amount as u64, SeqCst)
    }

    pub fn add_counts(&self, counts: &Counts) {
        for (total, &count) in self.words().iter().zip(&counts.0).filter(|(_, count)| **count != 0) {
            total.fetch_add(count, SeqCst);
        }
    }

    /// Fails if the disk or the ledger is full.
    pub fn add_profile(&self, bytes: &[u8]) -> SysResult<()> {
        let room = (PROFILE_HEADER_SIZE + bytes.len().next_multiple_of(8)) as u64;
        let offset = SIZE as u64 + self.add(Word::ProfileBytes, room as i64);
        let whole = self.pages.alias(offset + room)?;
        let header = whole.start + offset;
        guest::write(header, bytes.len() as u64)?;
        guest::write_bytes(header + PROFILE_HEADER_SIZE as u64, bytes)?;
        guest::write(header + 8, 1u64)
    }

    /// Marks the totals as incomplete.
    pub fn add_unfollowed(&self, reason: &str) {
        if self.add(Word::Unfollowed, 1) == 0 {
            let mut text = reason.as_bytes().to_vec();
            text.resize(REASON.len(), 0);
            for (word, &bytes) in self.words()[REASON.start / 8..].iter().zip(text.as_chunks().0) {
                word.store(u64::from_ne_bytes(bytes), SeqCst);
            }
        }
    }
}
