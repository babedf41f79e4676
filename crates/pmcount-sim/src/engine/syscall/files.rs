//! The few descriptors and paths that the engine answers for.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::{FromRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

use super::Call;
use crate::engine::space::STACK_TOP;
use crate::engine::sys::{self, Errno, SysResult, lock};
use crate::engine::thread::Thread;
use crate::engine::{guest, load, repeatable};

/// Longer than any path that the engine cares about.
const SHORT_PATH: usize = 128;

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

/// The path at `address`, if it is short.
fn short_path(address: u64, buffer: &mut [u8; SHORT_PATH]) -> &str {
    let length = guest::read_some(address, buffer);
    std::ffi::CStr::from_bytes_until_nul(&buffer[..length]).ok().and_then(|path| path.to_str().ok()).unwrap_or_default()
}

/// Whether `path` is this process's `file` in /proc.
fn names_own(file: &str, path: &str) -> bool {
    path.strip_prefix("/proc/").and_then(|rest| rest.split_once('/')).is_some_and(|(process, name)| {
        name == file && (matches!(process, "self" | "thread-self") || process.parse() == Ok(std::process::id()))
    })
}

pub fn names_own_executable(path: &str) -> bool {
    names_own("exe", path)
}

impl Call {
    /// Which argument is the path.
    fn path_index(&self) -> usize {
        usize::from(!matches!(self.number, libc::SYS_open | libc::SYS_stat | libc::SYS_readlink))
    }

    fn names_own_executable(&self) -> bool {
        names_own_executable(short_path(self.arguments[self.path_index()], &mut [0; SHORT_PATH]))
    }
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
        // The table changes first, since another thread may get the number as soon as it is free.
        match call.number {
            libc::SYS_close => self.forget_descriptors(first..=first),
            libc::SYS_close_range if call.int(2) as u32 & libc::CLOSE_RANGE_CLOEXEC == 0 => {
                let [first, last] = [first, second].map(|bound| i32::try_from(bound as u32).unwrap_or(i32::MAX));
                self.forget_descriptors(first..=last);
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

    fn forget_descriptors(&self, closed: RangeInclusive<i32>) {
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

    pub fn executable(&self) -> CString {
        load::c_string(&self.engine.executable)
    }

    fn pass_with_executable(&self, mut call: Call) -> SysResult {
        let path = self.executable();
        call.arguments[call.path_index()] = sys::address_of(path.as_c_str());
        self.pass(call)
    }

    pub(super) fn open(&self, call: Call) -> SysResult {
        let mut buffer = [0; SHORT_PATH];
        let path = short_path(call.arguments[call.path_index()], &mut buffer);
        if names_own_executable(path) {
            return self.pass_with_executable(call);
        }
        if names_own("maps", path) {
            return Ok(memory_file(&self.guest_mappings()?, true)?.into_raw_fd() as u64);
        }
        if names_own("mem", path) {
            return self.pass(call).inspect(|&descriptor| self.expect_writes_through(descriptor as i32));
        }
        if ["stat", "status", "task", "task/"].iter().any(|file| names_own(file, path)) {
            return self.pass_alone(call);
        }
        if !self.engine.settings.repeatable {
            return self.pass(call);
        }
        if let Some((_, contents)) = repeatable::FILES.iter().find(|(name, _)| *name == path) {
            return Ok(memory_file(contents.ok_or(Errno(libc::ENOENT))?.as_bytes(), true)?.into_raw_fd() as u64);
        }
        let descriptor = self.pass(call)?;
        if matches!(path, "/dev/urandom" | "/dev/random") {
            lock(&self.process().descriptors).insert(descriptor as i32, Special::Random);
        }
        Ok(descriptor)
    }

    /// Some JIT compilers patch code through `/proc/self/mem`, whatever its protection.
    fn expect_writes_through(&self, descriptor: i32) {
        // SAFETY: this only asks.
        if unsafe { libc::fcntl(descriptor, libc::F_GETFL) } & libc::O_ACCMODE != libc::O_RDONLY {
            self.empty_code_cache_if(|translator| !std::mem::replace(&mut translator.space.is_all_writable, true));
        }
    }

    /// `/proc/self/maps` without the engine's lines. Every Rust program parses it as it starts, and their random
    /// addresses would make its counts vary.
    fn guest_mappings(&self) -> SysResult<Vec<u8>> {
        let translator = self.engine.translator();
        let range_of = |line: &[u8]| {
            let mut bounds = line.split(|byte| matches!(byte, b'-' | b' '));
            let mut bound = || u64::from_str_radix(str::from_utf8(bounds.next()?).ok()?, 16).ok();
            Some(bound()?..bound()?)
        };
        let mut lines = Vec::new();
        for line in std::fs::read("/proc/thread-self/maps")?.split_inclusive(|&byte| byte == b'\n') {
            match range_of(line) {
                // Not every kernel can be told which stack to label.
                Some(range) if range.end == STACK_TOP => {
                    let fields: Vec<_> = str::from_utf8(line).unwrap_or_default().split_whitespace().take(5).collect();
                    lines.extend(format!("{:72} [stack]\n", fields.join(" ")).bytes());
                }
                Some(range) if translator.space.has_any_of(range.clone()) => lines.extend(line),
                _ => {}
            }
        }
        Ok(lines)
    }

    pub(super) fn stat(&self, call: Call) -> SysResult {
        let flags = match call.number {
            libc::SYS_newfstatat => call.int(3),
            libc::SYS_statx => call.int(2),
            _ => 0,
        };
        let follows = flags & (libc::AT_SYMLINK_NOFOLLOW | libc::AT_EMPTY_PATH) == 0;
        if follows && call.names_own_executable() { self.pass_with_executable(call) } else { self.pass(call) }
    }

    pub(super) fn read_link(&self, call: Call) -> SysResult {
        let (buffer, room) = (call.arguments[call.path_index() + 1], call.int(call.path_index() + 2));
        if room <= 0 || !call.names_own_executable() {
            return self.pass(call);
        }
        let target = self.engine.executable.as_os_str().as_bytes();
        let target = &target[..target.len().min(room as usize)];
        guest::write_bytes(buffer, target).map(|()| target.len() as u64)
    }
}
