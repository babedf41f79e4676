//! The few descriptors that the engine answers for.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::FromRawFd;
use std::os::unix::fs::FileExt;

use super::Call;
use crate::engine::sys::{self, Errno, SysResult, lock};
use crate::engine::thread::Thread;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Special {
    /// An event of the virtual PMU, by its id.
    Event(u64),
    /// `/dev/urandom` in a repeatable run.
    Random,
    /// Any other that has been read: whether a read may sleep until there is input.
    Input { may_wait: bool },
}

pub type Descriptors = BTreeMap<i32, Special>;

/// A new file in memory, to hand to the guest.
pub fn memory_file(contents: &[u8], closes_on_exec: bool) -> SysResult<File> {
    // Beyond the limit on a file's size comes a signal, not an error.
    if contents.len() as u64 > sys::limit(libc::RLIMIT_FSIZE as i32) {
        return Err(Errno(libc::EFBIG));
    }
    let flags = if closes_on_exec { libc::MFD_CLOEXEC } else { 0 };
    // SAFETY: the name is a C string, and the new descriptor has no other owner.
    let file = unsafe {
        File::from_raw_fd(sys::syscall(libc::SYS_memfd_create, [sys::address_of(c"pmcount"), flags.into()])? as i32)
    };
    file.write_all_at(contents, 0)?;
    Ok(file)
}

fn may_wait(descriptor: i32) -> SysResult<bool> {
    /// `/dev/zero` and the like.
    const MEMORY_DEVICES: u32 = 1;
    let status = sys::status(descriptor)?;
    Ok(status.st_mode & libc::S_IFMT != libc::S_IFREG && libc::major(status.st_rdev) != MEMORY_DEVICES)
}

impl Thread {
    pub fn special(&self, descriptor: i32) -> Option<Special> {
        lock(&self.process().descriptors).get(&descriptor).copied()
    }

    pub(super) fn read(&self, call: Call) -> SysResult {
        let [_, address, length, ..] = call.arguments;
        match self.special(call.int(0)) {
            Some(Special::Event(id)) => self.read_event(id, address, length),
            Some(Special::Random) => self.fill_with_random(address, length),
            Some(Special::Input { may_wait: false }) => self.pass(call),
            Some(Special::Input { may_wait: true }) => self.wait_for_input(call),
            None => {
                let may_wait = may_wait(call.int(0))?;
                lock(&self.process().descriptors).insert(call.int(0), Special::Input { may_wait });
                self.read(call)
            }
        }
    }

    pub(super) fn ioctl(&self, call: Call) -> SysResult {
        match self.special(call.int(0)) {
            Some(Special::Event(id)) => self.control_event(id, call),
            _ => self.pass(call),
        }
    }

    pub(super) fn change_descriptors(&self, call: Call) -> SysResult {
        let (first, second) = (call.int(0), call.int(1));
        let spare = self.spare_ledger();
        // The table changes first, since another thread may get the number as soon as it is free.
        match call.number {
            libc::SYS_close if spare == Some(first) => return Err(Errno(libc::EBADF)),
            libc::SYS_close => self.forget_descriptors(first..=first),
            libc::SYS_close_range if call.int(2) as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 => {
                let [first, last] = [first, second].map(|bound| i32::try_from(bound as u32).unwrap_or(i32::MAX));
                self.forget_descriptors(first..=last);
                if let Some(spare) = spare.filter(|spare| (first..=last).contains(spare)) {
                    return self.close_around(spare, first..=last, call);
                }
            }
            libc::SYS_close_range => {}
            libc::SYS_fcntl if !matches!(second, libc::F_DUPFD | libc::F_DUPFD_CLOEXEC) => {}
            _ => {
                let (special, copy) = (self.special(first), self.pass(call)? as i32);
                if copy != first {
                    self.forget_descriptors(copy..=copy);
                    lock(&self.process().descriptors).extend(special.map(|special| (copy, special)));
                }
                return Ok(copy as u64);
            }
        }
        self.pass(call)
    }

    fn close_around(&self, kept: i32, range: RangeInclusive<i32>, call: Call) -> SysResult {
        for (first, last) in [(*range.start(), kept - 1), (kept + 1, *range.end())] {
            if first <= last {
                self.pass(call.with(0, first as u64).with(1, last as u64))?;
            }
        }
        Ok(0)
    }

    fn forget_descriptors(&self, closed: RangeInclusive<i32>) {
        if closed.is_empty() {
            return;
        }
        let mut descriptors = lock(&self.process().descriptors);
        let event = |(_, special)| if let Special::Event(id) = special { Some(id) } else { None };
        let events: Vec<_> = descriptors.extract_if(closed, |_, _| true).filter_map(event).collect();
        let copy_of = |id| descriptors.iter().find(|(_, other)| **other == Special::Event(id)).map(|(&copy, _)| copy);
        let copies: Vec<_> = events.into_iter().map(|id| (id, copy_of(id))).collect();
        drop(descriptors);
        for (id, copy) in copies {
            match copy {
                Some(copy) => self.move_event(id, copy),
                None => self.close_event(id),
            }
        }
    }
}
