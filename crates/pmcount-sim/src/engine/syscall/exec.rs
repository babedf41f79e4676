//! `execve` starts another engine, with the new program as its guest.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};

use super::Call;
use super::files::names_own_executable;
use crate::engine::ledger::Ledger;
use crate::engine::load::{self, Invocation, Resolved, c_string};
use crate::engine::switch::{self, NOT_STARTED, RESTART};
use crate::engine::sys::{self, Errno, SysResult, lock};
use crate::engine::thread::Thread;
use crate::engine::{guest, signal};
use crate::handoff::{self, Handoff};
use crate::ledger::Word;

/// An invocation in the form that the kernel takes.
pub struct ExecArguments {
    invocation: Invocation,
    pointers: [Vec<u64>; 2],
}

impl ExecArguments {
    pub fn new(invocation: Invocation) -> Self {
        let pointers = [&invocation.arguments, &invocation.environment]
            .map(|strings| strings.iter().map(|text| sys::address_of(text.as_c_str())).chain([0]).collect());
        Self { invocation, pointers }
    }

    fn for_kernel(&self) -> [u64; 6] {
        let [arguments, environment] = self.pointers.each_ref().map(|pointers| sys::address_of(&pointers[..]));
        [sys::address_of(self.invocation.path.as_c_str()), arguments, environment, 0, 0, 0]
    }

    /// Runs the program without the engine, and says so in the ledger unless that fails.
    pub fn run_natively(&self, ledger: &Ledger, reason: &str, execve: impl FnOnce([u64; 6]) -> SysResult) -> Errno {
        ledger.add_unfollowed(&format!("{} ran natively: {reason}", load::path(&self.invocation.path).display()));
        let error = execve(self.for_kernel()).err().unwrap_or(Errno(libc::EINVAL));
        ledger.add(Word::Unfollowed, -1);
        error
    }
}

fn survives_exec(descriptor: i32) -> bool {
    // SAFETY: this only asks.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) == 0 }
}

/// A path for the target of `execveat`, and the descriptor that it needs if the guest's will be gone by then.
fn path_at(folder: i32, path: CString, flags: i32) -> SysResult<(CString, Option<OwnedFd>)> {
    if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
        return Err(Errno(libc::ENOENT));
    }
    if folder == libc::AT_FDCWD || path.as_bytes().starts_with(b"/") {
        return Ok((path, None));
    }
    let copy = (!survives_exec(folder)).then(|| sys::duplicate(folder, libc::F_DUPFD, 3)).transpose()?;
    let mut whole = std::path::PathBuf::from(format!("/dev/fd/{}", copy.as_ref().map_or(folder, AsRawFd::as_raw_fd)));
    if !path.is_empty() {
        whole.push(load::path(&path));
    }
    Ok((c_string(whole), copy))
}

impl Thread {
    pub(super) fn exec(&mut self, call: Call) -> SysResult {
        let is_at = call.number == libc::SYS_execveat;
        let [path, arguments, environment] = std::array::from_fn(|index| call.arguments[index + usize::from(is_at)]);
        let path = guest::read_string(path)?;
        let (mut path, borrowed) = if is_at { path_at(call.int(0), path, call.int(4))? } else { (path, None) };
        if path.to_str().is_ok_and(names_own_executable) {
            path = self.executable();
        }
        let (arguments, environment) = (guest::read_strings(arguments)?, guest::read_strings(environment)?);
        let invocation = Invocation { path, arguments, environment };

        let mut native_because = match load::resolve(&invocation)? {
            Resolved::Followed(_) => None,
            Resolved::Native { reason, .. } => Some(reason),
        };
        let ledger = native_because.is_none().then(|| self.ledger_for(&invocation.path)).flatten();
        if ledger.is_none() {
            native_because
                .get_or_insert("as another user, or in another root, it cannot reach the simulator's scratch folder");
        }
        if let Some(ledger) = ledger {
            let through_engine = self.through_engine(&invocation, &ledger, borrowed.as_ref())?;
            match self.replace_program(through_engine, None) {
                error @ (NOT_STARTED | RESTART) => return Err(error),
                _ => native_because = Some("the simulator cannot be started from there, or with so many arguments"),
            }
        }
        Err(self.replace_program(invocation, native_because))
    }

    fn through_engine(
        &self,
        invocation: &Invocation,
        ledger: &OwnedFd,
        borrowed: Option<&OwnedFd>,
    ) -> io::Result<Invocation> {
        let handoff = Handoff {
            settings: self.engine.settings,
            folder: self.engine.folder.clone(),
            ledger: Some(ledger.as_raw_fd()),
            spare_ledger: None,
            ignores_broken_pipes: lock(&self.process().actions).ignores(libc::SIGPIPE),
            closed: (0..3).filter(|&stream| !survives_exec(stream)).chain(borrowed.map(AsRawFd::as_raw_fd)).collect(),
            seed: self.process().next_seed(),
        };
        let ours = ["pmcount", handoff::FLAG, &serde_json::to_string(&handoff)?].map(c_string);
        let wrap = |(index, entry): (usize, &CString)| {
            CString::new([handoff::variable_name(index).as_bytes(), b"=", entry.as_bytes()].concat())
        };
        Ok(Invocation {
            path: c"/proc/thread-self/exe".into(),
            arguments: [&ours[..], std::slice::from_ref(&invocation.path), &invocation.arguments].concat(),
            environment: invocation.environment.iter().enumerate().map(wrap).collect::<Result<_, _>>()?,
        })
    }

    /// Returns only if the kernel refuses.
    fn replace_program(&mut self, invocation: Invocation, native_because: Option<&str>) -> Errno {
        let arguments = &*self.exec_arguments.insert(ExecArguments::new(invocation));
        let context = &self.seat.context;
        let stopped = self.seat.hand_in_process();
        let actions = lock(&self.seat.process.actions).clone();
        let execve = |arguments| {
            signal::expose_mask(context)?;
            // SAFETY: the arguments are alive, and on success nothing of this program is.
            actions.exposed_for(|| unsafe { switch::interruptible_syscall(libc::SYS_execve, &arguments) })
        };
        let error = match native_because {
            Some(reason) => arguments.run_natively(&self.engine.ledger, reason, execve),
            None => execve(arguments.for_kernel()).err().unwrap_or(Errno(libc::EINVAL)),
        };
        drop(stopped);
        self.engine.world.leave(&self.seat);
        self.resume();
        signal::apply_mask(context);
        error
    }
}
