//! A guest that becomes another user, to whom the ledger is closed, and the programs that it then runs.

use std::ffi::CStr;
use std::fs::File;
use std::io::ErrorKind;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use crate::engine::ledger::Ledger;
use crate::engine::sys::{self, SysResult};
use crate::engine::thread::Thread;

/// A descriptor for the ledger that stays open, out of the guest's way, if it cannot be opened again.
pub fn spare_ledger(ledger: &Ledger, file: &File) -> Option<i32> {
    if ledger.is_reachable() {
        return None;
    }
    let lowest = sys::limit(libc::RLIMIT_NOFILE as i32).min(1024) / 2;
    sys::duplicate(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, lowest).ok().map(IntoRawFd::into_raw_fd)
}

/// Whether the next engine, which has lost this one's capabilities, can load `program`.
fn is_open_to_next_engine(program: &CStr) -> bool {
    // SAFETY: the path is a C string.
    unsafe { libc::access(program.as_ptr(), libc::R_OK | libc::X_OK) == 0 }
}

impl Thread {
    /// The guest cannot close it, but may have put another file in its place.
    pub(super) fn spare_ledger(&self) -> Option<i32> {
        Some(self.process().spare_ledger.load(SeqCst))
            .filter(|&spare| spare >= 0 && self.engine.ledger.is_behind(spare))
    }

    pub(super) fn change_user(&self, call: Call) -> SysResult {
        let ledger = &self.engine.ledger;
        let file = ledger.reopen().ok().filter(|_| self.spare_ledger().is_none());
        let result = self.pass_alone(call);
        if let Some(spare) = file.and_then(|file| spare_ledger(ledger, &file)) {
            self.process().spare_ledger.store(spare, SeqCst);
        }
        result
    }

    /// The ledger, for the engine of `program` to inherit. In another root there is none: that root's libraries may
    /// not do for the engine.
    pub(super) fn ledger_for(&self, program: &CStr) -> Option<File> {
        let ledger = &self.engine.ledger;
        let file = ledger.reopen();
        let descriptor = match &file {
            // `exec` would close `/proc/self` to the next engine.
            _ if !sys::has_one_identity() => return None,
            Ok(file) if ledger.is_reachable() || is_open_to_next_engine(program) => file.as_raw_fd(),
            Err(error) if error.kind() == ErrorKind::PermissionDenied && is_open_to_next_engine(program) => {
                self.spare_ledger()?
            }
            _ => return None,
        };
        sys::duplicate(descriptor, libc::F_DUPFD, 3).ok().map(File::from)
    }
}
