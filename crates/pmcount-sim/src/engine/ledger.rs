//! The engine's side of the ledger.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::sys::Pages;
use crate::ledger::{FILE_NAME, REASON, SIZE, Word};
use crate::model::Counts;

pub struct Ledger(Pages);

impl Ledger {
    pub fn open(folder: &Path) -> io::Result<Self> {
        let file = File::options().read(true).write(true).open(folder.join(FILE_NAME))?;
        Ok(Self(Pages::shared(file.as_raw_fd(), SIZE as u64)?))
    }

    fn words(&self) -> &[AtomicU64] {
        // SAFETY: the file is this long, and every process uses it atomically.
        unsafe { std::slice::from_raw_parts(self.0.start as *const AtomicU64, SIZE / 8) }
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
