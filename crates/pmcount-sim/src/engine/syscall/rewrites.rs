//! Code that changes with no store and no change of its mapping: through its file, or through `/proc/self/mem`.
//!
//! A private mapping shows what is written to its file. So each engine announces in the ledger the files that its guest
//! opens for writing, and all treat code from such a file like code in writable memory.

use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use crate::engine::guest;
use crate::engine::ledger::Ledger;
use crate::engine::sys::{self, Errno, FileId, SysResult};
use crate::engine::thread::Thread;
use crate::ledger::Word;

pub(super) fn announce_writes_through(ledger: &Ledger, descriptor: i32) {
    if let Ok(status) = sys::status(descriptor)
        && status.st_mode & libc::S_IFMT == libc::S_IFREG
    {
        ledger.add_written(FileId::of(&status));
    }
}

/// No engine has seen the command's first descriptors being opened.
pub fn announce_inherited_writers(ledger: &Ledger) {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    for descriptor in entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()) {
        // SAFETY: this only asks.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFL) } & libc::O_ACCMODE != libc::O_RDONLY {
            announce_writes_through(ledger, descriptor);
        }
    }
}

impl Thread {
    pub(super) fn truncate(&self, call: Call) -> SysResult {
        let path = guest::read_string(call.arguments[0], libc::PATH_MAX as usize, Errno(libc::ENAMETOOLONG));
        if let Ok(file) = path.and_then(|path| FileId::at(libc::AT_FDCWD, &path)) {
            self.engine.ledger.add_written(file);
        }
        self.pass(call)
    }

    /// Comes after every system call: it takes one to learn that another process has written something.
    #[inline]
    pub(super) fn follow_announced_writes(&self) {
        let announced = self.engine.ledger.get(Word::WrittenFiles);
        if announced != self.engine.written_files_seen.load(SeqCst) {
            self.distrust_written_files();
            self.engine.written_files_seen.fetch_max(announced, SeqCst);
        }
    }

    pub(super) fn distrust_written_files(&self) {
        let is_written = |file| self.engine.ledger.may_be_written(file);
        let ranges = self.engine.translator().space.trusted_code_of(is_written);
        for range in ranges {
            self.replacing_code(|_| [range.clone(), 0..0], |space| space.expect_other_writers(range.clone()));
        }
    }

    /// Some JIT compilers patch code through `/proc/self/mem`, whatever its protection.
    pub(super) fn expect_writes_to_all_memory(&self) {
        self.empty_code_cache_if(|translator| !std::mem::replace(&mut translator.space.is_all_writable, true));
    }
}
