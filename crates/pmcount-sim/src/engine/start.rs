//! From the host's `main` to the guest's first instruction.

use std::ffi::{CString, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::{Arc, Mutex};

use super::ledger::Ledger;
use super::load::{self, Invocation, Program, Resolved};
use super::process::Process;
use super::sys;
use super::thread::Thread;
use super::translate::{Reg, Translator};
use super::world::{Seat, World};
use super::{Engine, FAILURE, complain, give_up, meter, repeatable, signal, syscall};
use crate::handoff::{Handoff, VARIABLE_PREFIX};
use crate::ledger::Word;

const NOT_RUNNABLE: i32 = 126;
const NOT_FOUND: i32 = 127;

/// A position-independent engine, if this program is not. Otherwise it is empty.
static EMBEDDED: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/engine"));

pub fn main() -> ! {
    if !EMBEDDED.is_empty() {
        // Should this fail, guests that leave this program's addresses alone can still be run.
        let _ = become_embedded();
    }
    std::panic::set_hook(Box::new(|panic| {
        complain(&format!("the simulator has a bug: {panic}"));
        sys::exit(FAILURE);
    }));
    let (handoff, ledger, invocation) = receive().unwrap_or_else(|error| {
        complain(&format!("the simulator cannot start: {error}"));
        sys::exit(FAILURE)
    });
    ledger.add(Word::Started, 1);
    let name = load::path(&invocation.path).to_owned();
    let error = match if handoff.is_root() { load::search(&invocation) } else { load::resolve(&invocation) } {
        Ok(Resolved::Followed(program)) => run(handoff, ledger, *program),
        Ok(Resolved::Native { path, reason }) => {
            signal::restore_inherited(handoff.ignores_broken_pipes);
            let arguments = syscall::ExecArguments::new(Invocation { path: path.clone(), ..invocation.clone() });
            // SAFETY: the arguments are alive, and on success nothing of this program is.
            let execve = |arguments| unsafe { sys::syscall(libc::SYS_execve, arguments) };
            let error = arguments.run_natively(&ledger, reason, execve);
            // As `execvp` does, take a file of no known format for a script.
            if handoff.is_root()
                && error.0 == libc::ENOEXEC
                && let Ok(Resolved::Followed(shell)) = load::resolve(&invocation.through_shell(path))
            {
                run(handoff, ledger, *shell);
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
    Err(Command::new(format!("/proc/self/fd/{}", file.as_raw_fd())).args(std::env::args_os().skip(1)).exec())
}

fn receive() -> io::Result<(Handoff, Ledger, Invocation)> {
    let text = |text: OsString| CString::new(text.into_vec()).expect("the kernel passes C strings");
    let mut arguments = std::env::args_os().skip(2).map(text);
    let mut next = || arguments.next().ok_or_else(|| io::Error::other("an argument is missing"));
    let (mut handoff, path): (Handoff, _) = (serde_json::from_slice(next()?.as_bytes())?, next()?);
    let wrapped = std::env::vars_os().filter(|(name, _)| name.as_bytes().starts_with(VARIABLE_PREFIX.as_bytes()));
    let environment = wrapped.map(|(_, entry)| text(entry)).collect();
    let file = match handoff.ledger {
        // SAFETY: the engine before left it open for this one alone.
        Some(descriptor) => unsafe { File::from_raw_fd(descriptor) },
        None => Ledger::file(&handoff.folder)?,
    };
    let ledger = Ledger::map(&file)?;
    handoff.spare_ledger = syscall::spare_ledger(&handoff.folder, &file);
    Ok((handoff, ledger, Invocation { path, arguments: arguments.collect(), environment }))
}

fn run(handoff: Handoff, ledger: Ledger, program: Program) -> ! {
    let Handoff { settings, folder, .. } = handoff;
    let (executable, comm) = (program.executable(), program.comm());
    let blocked = signal::block_all();
    let prepare = || -> io::Result<_> {
        if !std::arch::is_x86_feature_detected!("xsave") {
            return Err(io::Error::other("this processor has no xsave"));
        }
        if settings.repeatable {
            repeatable::check_host()?;
        }
        let mut translator = Translator::new(&settings).map_err(|errno| {
            io::Error::other(format!(
                "it takes 512 MiB of writable and executable address space: {}",
                io::Error::from(errno)
            ))
        })?;
        let start = load::load(&mut translator.space, program, settings.repeatable)?;
        Ok((translator, start))
    };
    let (translator, start) = prepare().unwrap_or_else(|error| give_up(&ledger, &executable, error));
    for descriptor in handoff.closed {
        // SAFETY: none of these is the engine's.
        unsafe { libc::close(descriptor) };
    }
    meter::allow_workers();

    let code = translator.cache.memory.start..translator.cache.memory.start + translator.cache.memory.length;
    let (translator, world) = (Mutex::new(translator), World::default());
    let engine = &*Box::leak(Box::new(Engine { settings, folder, ledger, executable, translator, code, world }));
    let process = Process::new(signal::Actions::take_over(handoff.ignores_broken_pipes), comm, handoff.seed);
    let process = Process { spare_ledger: handoff.spare_ledger.unwrap_or(-1).into(), ..process };
    let seat = Seat::new(engine, Arc::new(process)).unwrap_or_else(|errno| engine.give_up(io::Error::from(errno)));
    seat.context.set(Reg::RSP, start.stack.stack_pointer);
    seat.context.blocked.store(blocked, std::sync::atomic::Ordering::Relaxed);
    Thread { late_words: start.stack.late_words, ..Thread::new(seat, start.entry) }.run();
    loop {
        // SAFETY: the guest's first thread has ended, and the others go on without it.
        let _ = unsafe { sys::syscall(libc::SYS_exit, [0]) };
    }
}
