//! `execve` starts another engine, with the new program as its guest.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use super::paths::names_own_executable;
use crate::engine::failure::Shortage;
use crate::engine::ledger::Ledger;
use crate::engine::load::{self, Invocation, Resolved, c_string};
use crate::engine::switch::{self, NOT_STARTED, RESTART};
use crate::engine::sys::{self, Errno, SysResult, lock};
use crate::engine::thread::Thread;
use crate::engine::{guest, signal};
use crate::handoff::{self, Handoff};
use crate::ledger::Word;

/// Asks only whether a file may be run.
const AT_EXECVE_CHECK: i32 = 0x10000;
/// With less, an engine may crash before it can say why.
const ENGINE_STACK_SIZE: u64 = 64 << 10;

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

    pub fn for_kernel(&self) -> [u64; 6] {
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

/// A path for the target of `execveat`, and the descriptor that it needs if the guest's will be gone by then.
fn path_at(folder: i32, path: CString, flags: i32) -> SysResult<(CString, Option<OwnedFd>)> {
    if path.is_empty() && flags & libc::AT_EMPTY_PATH == 0 {
        return Err(Errno(libc::ENOENT));
    }
    if folder == libc::AT_FDCWD || path.as_bytes().starts_with(b"/") {
        return Ok((path, None));
    }
    let copy = (!sys::survives_exec(folder)).then(|| sys::duplicate(folder, libc::F_DUPFD, 3)).transpose()?;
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
        let (folder, flags) = if is_at { (call.int(0), call.int(4)) } else { (libc::AT_FDCWD, 0) };
        if flags & AT_EXECVE_CHECK != 0 {
            return self.pass(call);
        }
        if flags & !(libc::AT_EMPTY_PATH | libc::AT_SYMLINK_NOFOLLOW) != 0 {
            return Err(Errno(libc::EINVAL));
        }
        let named = guest::read_string(path, libc::PATH_MAX as usize, Errno(libc::ENAMETOOLONG))?;
        let (mut path, borrowed) = path_at(folder, named.clone(), flags)?;
        if flags & libc::AT_SYMLINK_NOFOLLOW != 0 && !named.is_empty() && load::path(&path).is_symlink() {
            return Err(Errno(libc::ELOOP));
        }
        if names_own_executable(folder, named.as_bytes()) {
            path = self.executable();
        }
        let (arguments, environment) = (guest::read_strings(arguments)?, guest::read_strings(environment)?);
        let invocation = Invocation { path, arguments, environment };

        let mut native_because = match load::resolve(&invocation) {
            // The script's path would be gone by the time its interpreter opens it.
            Ok(Resolved::Followed(program)) if program.is_script && borrowed.is_some() => {
                return Err(Errno(libc::ENOENT));
            }
            Ok(Resolved::Followed(_)) => (sys::limit(libc::RLIMIT_STACK as i32) < ENGINE_STACK_SIZE)
                .then_some("it leaves the simulator too little stack; raise `ulimit -s`"),
            Ok(Resolved::Native { reason, .. }) => Some(reason),
            Err(Errno(libc::EMFILE)) => Some("it leaves the simulator no descriptors; raise `ulimit -n`"),
            Err(error) => return Err(error),
        };
        let ledger = native_because.is_none().then(|| self.ledger_for(&invocation.path)).flatten();
        if ledger.is_none() {
            native_because
                .get_or_insert("as another user, or in another root, it cannot reach the simulator's results");
        }
        if let Some(ledger) = ledger {
            let through_engine = self.through_engine(&invocation, &ledger, borrowed.as_ref())?;
            if Shortage::stops_loading() {
                self.engine.give_up(Shortage);
            }
            let _ = ledger.lock_shared();
            let error = self.replace_program(through_engine, None);
            let _ = ledger.unlock();
            match error {
                NOT_STARTED | RESTART => return Err(error),
                _ => native_because = Some("the simulator cannot be started from there, or with so many arguments"),
            }
        }
        Err(self.replace_program(invocation, native_because))
    }

    fn through_engine(
        &self,
        invocation: &Invocation,
        ledger: &File,
        borrowed: Option<&OwnedFd>,
    ) -> io::Result<Invocation> {
        let handoff = Handoff {
            settings: self.engine.settings,
            ledger_path: self.engine.ledger.path().into(),
            ledger: Some(ledger.as_raw_fd()),
            spare_ledger: None,
            blocked: Some(self.context().blocked.load(SeqCst)),
            borrowed: borrowed.map(AsRawFd::as_raw_fd),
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
            // Word of a kill waits for the next engine's handler.
            signal::expose_mask(
                context,
                if native_because.is_none() { signal::bit(signal::KILL_ANNOUNCEMENT) } else { 0 },
            )?;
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
