//! From the host's `main` to the guest's first instruction.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::failure::{Shortage, give_up};
use super::ledger::Ledger;
use super::load::{self, Invocation, Program, Resolved};
use super::process::Process;
use super::sys;
use super::thread::Thread;
use super::translate::{Reg, Translator};
use super::world::{Seat, World};
use super::{Engine, FAILURE, complain, inherited, meter, repeatable, signal, syscall};
use crate::handoff::{Handoff, VARIABLE_PREFIX};
use crate::ledger::Word;

const NOT_RUNNABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// A position-independent engine, if this program is not. Otherwise it is empty.
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/engine"));

pub fn main() -> ! {
    inherited::restore();
    if !EMBEDDED.is_empty() {
        // Should this fail, guests that leave this program's addresses alone can still be run.
        let _ = become_embedded();
    }
    std::panic::set_hook(Box::new(|panic| {
        complain(&format!("the simulator has a bug: {panic}"));
        sys::exit(FAILURE);
    }));
    // Once the ledger is mapped, other engines may send word of a kill.
    let inherited_mask = signal::block_all();
    let (mut handoff, ledger, file, invocation) = receive().unwrap_or_else(|error| {
        complain(&format!("the simulator cannot start: {error}"));
        sys::exit(FAILURE)
    });
    let blocked = *handoff.blocked.get_or_insert(inherited_mask);
    ledger.add(Word::Started, 1);
    let name = load::path(&invocation.path).to_owned();
    let error = match if handoff.is_root() { load::search(&invocation) } else { load::resolve(&invocation) } {
        Ok(Resolved::Followed(program)) => run(handoff, ledger, file, *program),
        Ok(Resolved::Native { path, reason }) => {
            signal::restore_mask(blocked);
            let arguments = syscall::ExecArguments::new(Invocation { path: path.clone(), ..invocation.clone() });
            // SAFETY: the arguments are alive, and on success nothing of this program is.
            let execve = |arguments| unsafe { sys::syscall(libc::SYS_execve, arguments) };
            let error = arguments.run_natively(&ledger, reason, execve);
            // As `execvp` does, take a file of no known format for a script.
            if handoff.is_root()
                && error.0 == libc::ENOEXEC
                && let Ok(Resolved::Followed(shell)) = load::resolve(&invocation.through_shell(path))
            {
                run(handoff, ledger, file, *shell);
            }
            error
        }
        Err(error) => error,
    };
    if !handoff.is_root() {
        give_up(&ledger, &name, io::Error::from(error));
    }
    ledger.add(Word::StartError, error.0.into());
    sys::exit(if error.0 == libc::ENOENT { NOT_FOUND } else { NOT_RUNNABLE })
}

fn become_embedded() -> io::Result<()> {
    let file = syscall::memory_file(EMBEDDED, true)?;
    let path = load::c_string(format!("/proc/self/fd/{}", file.as_raw_fd()));
    let environment =
        std::env::vars_os().map(|(name, value)| load::c_string([name, value].join("=".as_ref()))).collect();
    let invocation = Invocation { path, arguments: std::env::args_os().map(load::c_string).collect(), environment };
    // SAFETY: the arguments are alive, and on success nothing of this program is.
    unsafe { sys::syscall(libc::SYS_execve, syscall::ExecArguments::new(invocation).for_kernel()) }?;
    Ok(())
}

fn receive() -> io::Result<(Handoff, Ledger, File, Invocation)> {
    inherited::drop_file_capabilities()?;
    let text = |text: OsString| CString::new(text.into_vec()).expect("the kernel passes C strings");
    let mut arguments = std::env::args_os().skip(2).map(text);
    let mut next = || arguments.next().ok_or_else(|| io::Error::other("an argument is missing"));
    let (mut handoff, path): (Handoff, _) = (serde_json::from_slice(next()?.as_bytes())?, next()?);
    let wrapped = std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(VARIABLE_PREFIX.as_bytes()));
    let environment = wrapped.map(|(_, entry)| text(entry)).collect();
    let file = match handoff.ledger {
        // SAFETY: the engine before left it open for this one alone.
        Some(descriptor) => unsafe { File::from_raw_fd(descriptor) },
        None => Ledger::open(&handoff.ledger_path)?,
    };
    let ledger = Ledger::map(&file, handoff.ledger_path.clone())?;
    handoff.spare_ledger = syscall::spare_ledger(&ledger, &file);
    Ok((handoff, ledger, file, Invocation { path, arguments: arguments.collect(), environment }))
}

fn fail_to_start(ledger: &Ledger, program: &Path, error: io::Error) -> ! {
    match error.kind() {
        _ if pmcount::perf::is_simulated() => {
            give_up(ledger, program, "simulations do not nest; leave out one of the two")
        }
        io::ErrorKind::OutOfMemory => give_up(ledger, program, Shortage),
        _ => give_up(ledger, program, error),
    }
}

fn run(handoff: Handoff, ledger: Ledger, file: File, program: Program) -> ! {
    let (settings, is_root) = (handoff.settings, handoff.is_root());
    let (executable, comm) = (program.executable(), program.comm());
    signal::block_all();
    let prepare = || -> io::Result<_> {
        if !std::arch::is_x86_feature_detected!("xsave") {
            return Err(io::Error::other("this processor has no xsave"));
        }
        if settings.repeatable {
            repeatable::check_host()?;
        }
        let mut translator = Translator::new(&settings).map_err(|errno| {
            let error = io::Error::from(errno);
            io::Error::new(error.kind(), format!("it takes memory that is both writable and executable: {error}"))
        })?;
        let start = load::load(&mut translator.space, program, settings.repeatable)?;
        Ok((translator, start))
    };
    let (mut translator, start) = prepare().unwrap_or_else(|error| fail_to_start(&ledger, &executable, error));
    // Linux runs no program that is open for writing, so whoever built these has finished.
    translator.space.trusted_files.retain(|&file| !ledger.may_be_written(file));
    if let Some(descriptor) = handoff.borrowed {
        // SAFETY: it was left open for the loader alone.
        unsafe { libc::close(descriptor) };
    }
    ledger.add(Word::Processes, is_root.into());
    meter::allow_workers();
    #[cfg(target_env = "gnu")]
    if sys::limit(libc::RLIMIT_AS as i32) != libc::RLIM_INFINITY {
        // SAFETY: this only keeps each thread from reserving 64 MiB for a heap of its own.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }

    let code = translator.cache.memory.start..translator.cache.memory.start + translator.cache.memory.length;
    let (translator, world) = (Mutex::new(translator), World::default());
    let written_files_seen = 0.into();
    let engine =
        &*Box::leak(Box::new(Engine { settings, ledger, written_files_seen, executable, translator, code, world }));
    let process = Process::new(signal::Actions::take_over(), comm, handoff.seed);
    let process = Process { spare_ledger: handoff.spare_ledger.unwrap_or(-1).into(), ..process };
    let seat = Seat::new(engine, Arc::new(process))
        .unwrap_or_else(|errno| fail_to_start(&engine.ledger, &engine.executable, errno.into()));
    // The seat now says that there is work, so the lock of the engine before can go.
    let _ = file.unlock();
    drop(file);
    if is_root {
        syscall::announce_inherited_writers(&engine.ledger);
    }
    seat.context.set(Reg::RSP, start.stack.stack_pointer);
    seat.context.blocked.store(handoff.blocked.unwrap_or(0), std::sync::atomic::Ordering::Relaxed);
    Thread { late_words: start.stack.late_words, ..Thread::new(seat, start.entry) }.run();
    loop {
        // SAFETY: the guest's first thread has ended, and the others go on without it.
        let _ = unsafe { sys::syscall(libc::SYS_exit, [0]) };
    }
}
