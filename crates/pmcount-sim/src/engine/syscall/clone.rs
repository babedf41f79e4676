//! New threads and processes.

use std::ffi::c_void;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};

use libc::{
    CLONE_CHILD_CLEARTID, CLONE_CHILD_SETTID, CLONE_FILES, CLONE_FS, CLONE_PARENT_SETTID, CLONE_PIDFD, CLONE_SETTLS,
    CLONE_SIGHAND, CLONE_THREAD, CLONE_VFORK, CLONE_VM, SIGCHLD,
};

use super::Call;
use crate::engine::failure::Shortage;
use crate::engine::process::Process;
use crate::engine::sys::{self, Errno, Pages, READ_WRITE, SysResult, lock};
use crate::engine::thread::Thread;
use crate::engine::translate::Reg;
use crate::engine::world::Seat;
use crate::engine::{guest, signal};
use crate::ledger::Word;

const CLONE_CLEAR_SIGHAND: u64 = 1 << 32;
/// What the engine does itself, in the child.
const EMULATED: i32 = CLONE_SETTLS | CLONE_CHILD_SETTID | CLONE_CHILD_CLEARTID;
const NOT_FOR_THREADS: i32 = libc::CLONE_NEWUSER | libc::CLONE_NEWPID;
const VFORK_STACK_SIZE: u64 = 1 << 20;

#[derive(Clone, Copy, Default)]
struct Request {
    /// With the signal that the parent gets at the child's end.
    flags: i32,
    clears_handlers: bool,
    stack_pointer: u64,
    /// Where the parent wants the child's id or a descriptor for it.
    parent_slot: u64,
    child_slot: u64,
    tls: u64,
}

impl Request {
    #[allow(non_upper_case_globals, reason = "libc's names")]
    fn of(call: Call) -> SysResult<Self> {
        let [first, stack_pointer, parent_slot, child_slot, tls, _] = call.arguments;
        Ok(match call.number {
            libc::SYS_fork => Self { flags: SIGCHLD, ..Self::default() },
            libc::SYS_vfork => Self { flags: CLONE_VM | CLONE_VFORK | SIGCHLD, ..Self::default() },
            libc::SYS_clone3 => Self::of_clone3(first, call.arguments[1])?,
            _ => Self { flags: first as i32, clears_handlers: false, stack_pointer, parent_slot, child_slot, tls },
        })
    }

    /// What `clone` cannot express is refused as an old kernel would, and callers fall back.
    fn of_clone3(address: u64, size: u64) -> SysResult<Self> {
        if size < 64 {
            return Err(Errno(libc::EINVAL));
        }
        let words: [u64; 11] = guest::read_extensible(address, size)?;
        let [flags, pidfd, child_slot, parent_id, exit_signal, stack, stack_size, tls, _, chosen_ids, _] = words;
        let has = |some: i32| flags & some as u64 != 0;
        if exit_signal > if has(CLONE_THREAD | libc::CLONE_PARENT) { 0 } else { 64 }
            || (stack == 0) != (stack_size == 0)
            || has(libc::CLONE_DETACHED)
            || has(CLONE_SIGHAND) && flags & CLONE_CLEAR_SIGHAND != 0
        {
            return Err(Errno(libc::EINVAL));
        }
        let both = (CLONE_PIDFD | CLONE_PARENT_SETTID) as u64;
        if flags & !(CLONE_CLEAR_SIGHAND | 0xffff_ff00) != 0 || flags & both == both || chosen_ids != 0 {
            return Err(Errno(libc::ENOSYS));
        }
        Ok(Self {
            flags: (flags | exit_signal) as i32,
            clears_handlers: flags & CLONE_CLEAR_SIGHAND != 0,
            stack_pointer: stack.wrapping_add(stack_size),
            parent_slot: if flags & CLONE_PIDFD as u64 != 0 { pidfd } else { parent_id },
            child_slot,
            tls,
        })
    }

    fn has(&self, flags: i32) -> bool {
        self.flags & flags == flags
    }
}

impl Thread {
    pub(super) fn clone_task(&mut self, call: Call) -> SysResult {
        let request = Request::of(call)?;
        self.holding_signals(|thread| match (request.has(CLONE_VM), request.has(CLONE_THREAD)) {
            (true, true) if request.has(CLONE_SIGHAND) && request.flags & NOT_FOR_THREADS == 0 => {
                thread.spawn_thread(request)
            }
            (_, true) => Err(Errno(libc::EINVAL)),
            (false, false) => thread.counting_process(|thread| thread.fork(request)),
            (true, false) if request.has(CLONE_VFORK) && !request.has(CLONE_SIGHAND) => {
                thread.counting_process(|thread| thread.vfork(request))
            }
            (true, false) => thread.engine.give_up("it runs two processes in the same memory"),
        })
    }

    fn counting_process(&mut self, start: impl FnOnce(&mut Self) -> SysResult) -> SysResult {
        let ledger = &self.engine.ledger;
        ledger.add(Word::Processes, 1);
        start(self).inspect_err(|_| _ = ledger.add(Word::Processes, -1))
    }

    /// A thread with this one's registers.
    fn twin(&self, process: Arc<Process>) -> SysResult<Self> {
        let twin = Self::new(Seat::new(self.engine, process)?, self.pc);
        let (from, to) = (self.context(), twin.context());
        to.registers.iter().zip(&from.registers).for_each(|(to, from)| to.set(from.get()));
        to.flags.set(from.flags.get());
        to.fs.set(from.fs.get());
        to.vectors.set(from.vectors.get());
        to.blocked.store(from.blocked.load(SeqCst), SeqCst);
        Ok(twin)
    }

    /// Runs in the child, before its first instruction.
    fn become_child(&mut self, request: Request) {
        let context = self.context();
        context.set(Reg::RAX, 0);
        if request.stack_pointer != 0 {
            context.set(Reg::RSP, request.stack_pointer);
        }
        if request.has(CLONE_SETTLS) {
            context.fs.set(request.tls);
        }
        if request.has(CLONE_CHILD_SETTID) {
            let _ = guest::write(request.child_slot, sys::thread_id() as u32);
        }
        if request.clears_handlers {
            lock(&self.process().actions).clear_handlers();
        }
        self.clear_id_at = if request.has(CLONE_CHILD_CLEARTID) { request.child_slot } else { 0 };
    }

    fn spawn_thread(&self, request: Request) -> SysResult {
        let mut child = self.twin(self.seat.process.clone())?;
        let (seat, (started, id)) = (child.seat.clone(), mpsc::sync_channel(1));
        self.process().threads.fetch_add(1, SeqCst);
        self.pass_events_on(&seat);
        let work = move || {
            signal::block_all();
            // SAFETY: this only gives the thread its own copy of what the guest does not want shared.
            let _ = unsafe { sys::syscall(libc::SYS_unshare, [(!request.flags & (CLONE_FS | CLONE_FILES)) as u64]) };
            child.become_child(request);
            let id = sys::thread_id() as u32;
            child.seat.thread_id.store(id, SeqCst);
            if request.has(CLONE_PARENT_SETTID) {
                let _ = guest::write(request.parent_slot, id);
            }
            let _ = started.send(id);
            child.run();
        };
        signal::spawn_host_thread(work).ok().and_then(|()| id.recv().ok()).map(u64::from).ok_or_else(|| {
            self.process().threads.fetch_sub(1, SeqCst);
            seat.settle();
            self.engine.world.remove(&seat);
            Errno(libc::EAGAIN)
        })
    }

    fn fork(&mut self, request: Request) -> SysResult {
        let (seat, engine) = (self.seat.clone(), self.engine);
        let seed = self.process().next_seed();
        let stopped = engine.world.stop(&seat);
        // With nothing left in the trace, the worker holds no lock and the child inherits no half-counted work.
        seat.attribute();
        self.break_inherited_events();
        engine.ledger.add(Word::Unsettled, 1);
        let mut seats = engine.world.seats();
        let result = fork_host(request);
        match result {
            Ok(0) => engine.world.keep_only(&mut seats, &seat),
            Ok(_) => {}
            Err(_) => _ = engine.ledger.add(Word::Unsettled, -1),
        }
        drop(seats);
        drop(stopped);
        if result == Ok(0) {
            let process = self.process();
            seat.thread_id.store(sys::thread_id() as u32, SeqCst);
            seat.context.caught.store(0, SeqCst);
            seat.meter().start_child(&seat.context);
            process.threads.store(1, SeqCst);
            lock(&process.profile).discard_rows();
            lock(&process.random).seed(seed);
            lock(&process.pmu).leave_to_parent();
            self.become_child(request);
        }
        result
    }

    /// The child is a real process in this memory. It borrows this host thread's local storage, which is idle.
    fn vfork(&self, request: Request) -> SysResult {
        extern "C" fn start(argument: *mut c_void) -> i32 {
            // SAFETY: the parent keeps both alive, and sleeps until the child has left this memory.
            let (child, request) = unsafe { &mut *argument.cast::<(Thread, Request)>() };
            child.become_child(*request);
            child.run();
            0
        }
        let stack = Pages::zeroed(0, VFORK_STACK_SIZE, READ_WRITE).unwrap_or_else(|_| self.engine.give_up(Shortage));
        let twin = self.twin(Arc::new(self.process().vfork_child())).unwrap_or_else(|_| self.engine.give_up(Shortage));
        let mut child = (twin, request);
        child.0.alt_stack = self.alt_stack;
        self.break_inherited_events();
        signal::block_all();
        self.seat.settle();
        self.engine.world.leave(&self.seat);
        let (top, flags) = ((stack.start + stack.length) as *mut c_void, request.flags & !EMULATED);
        // SAFETY: the child has a stack and a context of its own, and this thread does nothing until it is gone.
        let result = match unsafe { libc::clone(start, top, flags, (&raw mut child).cast(), request.parent_slot) } {
            -1 => Err(std::io::Error::last_os_error().into()),
            id => Ok(id as u64),
        };
        self.engine.world.leave(&child.0.seat);
        self.engine.world.remove(&child.0.seat);
        self.resume();
        if result.is_err() {
            child.0.seat.settle();
        }
        result
    }
}

fn fork_host(request: Request) -> SysResult {
    let flags = request.flags & !EMULATED;
    // SAFETY: the other threads are stopped where they hold no lock of the engine's. The C library's `fork` does the
    // same for the allocator's, but cannot take other flags.
    unsafe {
        if flags != SIGCHLD {
            return sys::syscall(libc::SYS_clone, [flags as u32 as u64, 0, request.parent_slot]);
        }
        match libc::fork() {
            -1 => Err(std::io::Error::last_os_error().into()),
            id => Ok(id as u64),
        }
    }
}
