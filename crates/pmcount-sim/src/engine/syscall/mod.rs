//! The guest's system calls. Most go to the kernel as they are.

mod clone;
mod descriptors;
mod exec;
mod identity;
mod kill;
mod lifetime;
mod memory;
mod paths;
mod rewrites;
mod signals;

use std::sync::atomic::Ordering::SeqCst;

pub use descriptors::{Descriptors, Special, memory_file};
pub use exec::ExecArguments;
pub use identity::spare_ledger;
use libc::*;
pub use rewrites::announce_inherited_writers;

use super::switch::{self, ARCH_GET_FS, ARCH_GET_GS, ARCH_SET_FS, ARCH_SET_GS, NOT_STARTED, RESTART};
use super::sys::{self, Errno, SysResult, lock};
use super::thread::{Emulation, Thread};
use super::translate::Reg;
use super::{guest, signal};

const PR_SET_SYSCALL_USER_DISPATCH: i32 = 59;
const SYS_IO_PGETEVENTS: i64 = 333;

#[derive(Clone, Copy)]
pub struct Call {
    pub number: i64,
    pub arguments: [u64; 6],
}

impl Call {
    /// An argument of type `int`, whose high half means nothing.
    pub fn int(&self, index: usize) -> i32 {
        self.arguments[index] as i32
    }

    /// The same call with another value for one argument.
    pub fn with(mut self, index: usize, value: u64) -> Self {
        self.arguments[index] = value;
        self
    }
}

impl Thread {
    pub fn syscall(&mut self, instruction: Emulation) {
        for (address, word) in self.late_words.drain(..) {
            let _ = guest::write(address, word);
        }
        let context = self.context();
        if context.attention.load(SeqCst) != 0 {
            return self.take_back(instruction);
        }
        let arguments =
            [Reg::RDI, Reg::RSI, Reg::RDX, Reg::R10, Reg::R8, Reg::R9].map(|register| context.get(register));
        let call = Call { number: (context.get(Reg::RAX) as i32).into(), arguments };
        context.set(Reg::RCX, self.pc);
        context.set(Reg::R11, context.flags.get());
        let generation = self.engine.world.generation();
        match self.perform(call) {
            Ok(value) => self.context().set(Reg::RAX, value),
            Err(NOT_STARTED) if generation == self.engine.world.generation() => self.take_back(instruction),
            Err(NOT_STARTED | RESTART) => self.pc = instruction.start,
            Err(Errno(number)) => self.context().set(Reg::RAX, -i64::from(number) as u64),
        }
        if !self.has_ended {
            self.follow_announced_writes();
        }
    }

    #[allow(non_upper_case_globals, reason = "libc's names")]
    fn perform(&mut self, call: Call) -> SysResult {
        let [first, second, ..] = call.arguments;
        let repeatable = self.engine.settings.repeatable;
        match call.number {
            SYS_mmap | SYS_munmap | SYS_mprotect | SYS_pkey_mprotect | SYS_mremap | SYS_brk | SYS_shmat | SYS_shmdt => {
                self.change_memory(call)
            }
            SYS_madvise => self.advise(call),
            // Otherwise all of the engine's address space would be filled.
            SYS_mlockall if call.int(0) & (MCL_CURRENT | MCL_FUTURE) != 0 => {
                self.pass(call.with(0, first | MCL_ONFAULT as u64))
            }

            SYS_clone | SYS_clone3 | SYS_fork | SYS_vfork => self.clone_task(call),
            SYS_execve | SYS_execveat => self.exec(call),
            SYS_exit => self.exit_thread(call.int(0)),
            SYS_exit_group => self.exit_process(call.int(0)),
            SYS_set_tid_address => {
                self.clear_id_at = first;
                Ok(sys::thread_id() as u64)
            }
            SYS_setuid | SYS_setreuid | SYS_setresuid => self.change_user(call),
            SYS_unshare | SYS_setns => self.pass_alone(call),
            SYS_arch_prctl => self.arch_prctl(call),
            // The kernel would look for the guest's critical sections at the addresses of translated code.
            SYS_rseq => Err(Errno(ENOSYS)),
            // It would catch the engine's calls, which come from no address of the guest's.
            SYS_prctl if call.int(0) == PR_SET_SYSCALL_USER_DISPATCH => Err(Errno(EINVAL)),

            SYS_rt_sigaction => self.sigaction(call),
            SYS_rt_sigprocmask => self.sigprocmask(call),
            SYS_rt_sigpending => self.sigpending(call),
            SYS_sigaltstack => self.sigaltstack(first, second),
            SYS_rt_sigreturn => self.sigreturn(),
            SYS_rt_sigsuspend | SYS_ppoll | SYS_pselect6 | SYS_epoll_pwait | SYS_epoll_pwait2 | SYS_IO_PGETEVENTS => {
                self.wait_with_mask(call)
            }
            SYS_rt_sigtimedwait => self.sigtimedwait(call),
            SYS_signalfd | SYS_signalfd4 => self.signalfd(call),
            SYS_kill | SYS_tkill | SYS_tgkill | SYS_pidfd_send_signal => self.send_signal(call),

            SYS_perf_event_open => self.open_event(call),
            SYS_prctl if matches!(call.int(0), PR_TASK_PERF_EVENTS_ENABLE | PR_TASK_PERF_EVENTS_DISABLE) => {
                self.switch_all_events(call.int(0) == PR_TASK_PERF_EVENTS_ENABLE);
                self.pass(call)
            }
            SYS_read => self.read(call),
            SYS_ioctl => self.ioctl(call),
            SYS_fcntl if matches!(call.int(1), F_SETLKW | F_OFD_SETLKW) => self.sleep_in(call),
            SYS_close | SYS_close_range | SYS_dup | SYS_dup2 | SYS_dup3 | SYS_fcntl => self.change_descriptors(call),
            SYS_open | SYS_creat | SYS_openat | SYS_openat2 => self.open(call),
            SYS_memfd_create => {
                self.pass(call).inspect(|&file| rewrites::announce_writes_through(&self.engine.ledger, file as i32))
            }
            SYS_truncate => self.truncate(call),
            SYS_stat | SYS_newfstatat | SYS_statx => self.stat(call),
            SYS_readlink | SYS_readlinkat => self.read_link(call),

            SYS_getrandom if repeatable => self.fill_with_random(first, second),
            SYS_getcpu if repeatable => {
                guest::write_optional(first, 0u32).and(guest::write_optional(second, 0u32)).map(|()| 0)
            }
            SYS_sched_getaffinity if repeatable && second >= 8 => guest::write(call.arguments[2], 1u64).map(|()| 8),

            SYS_nanosleep | SYS_clock_nanosleep | SYS_pause | SYS_wait4 | SYS_waitid | SYS_select | SYS_accept
            | SYS_accept4 | SYS_flock | SYS_msgrcv | SYS_semop | SYS_semtimedop | SYS_futex_waitv
            | SYS_mq_timedreceive | SYS_io_getevents => self.sleep_in(call),
            SYS_io_uring_enter if call.int(2) != 0 => self.sleep_in(call),
            SYS_poll if call.int(2) != 0 => self.sleep_in(call),
            SYS_epoll_wait if call.int(3) != 0 => self.sleep_in(call),
            SYS_recvfrom | SYS_recvmsg | SYS_recvmmsg | SYS_readv => self.wait_for_input(call),
            SYS_futex if matches!(call.int(1) & FUTEX_CMD_MASK, FUTEX_WAIT | FUTEX_WAIT_BITSET) => self.sleep_in(call),
            _ => self.pass(call),
        }
    }

    /// Lets the kernel do it.
    pub fn pass(&self, call: Call) -> SysResult {
        self.engine.world.leave(&self.seat);
        // SAFETY: the calls that could reach the engine's own state are not passed as they are.
        let result = unsafe { switch::interruptible_syscall(call.number, &call.arguments) };
        self.resume();
        result
    }

    /// Passes a call whose outcome depends on what other threads the process has.
    fn pass_alone(&self, call: Call) -> SysResult {
        self.seat.meter().dismiss_worker();
        self.pass(call)
    }

    /// Passes a call in which the thread may well be killed, or outlive the command.
    fn sleep_in(&self, call: Call) -> SysResult {
        self.seat.settle();
        self.pass(call)
    }

    /// Passes a call that sleeps unless its descriptor has input.
    fn wait_for_input(&self, call: Call) -> SysResult {
        let mut descriptor = pollfd { fd: call.int(0), events: POLLIN, revents: 0 };
        // SAFETY: only `descriptor` is written.
        match unsafe { sys::syscall(SYS_poll, [sys::address_of_mut(&mut descriptor), 1, 0]) } {
            Ok(0) => self.sleep_in(call),
            _ => self.pass(call),
        }
    }

    fn arch_prctl(&self, call: Call) -> SysResult {
        const SHADOW_STACK_CALLS: std::ops::RangeInclusive<u64> = 0x5001..=0x5005;
        let [_, argument, ..] = call.arguments;
        match call.int(0) as u64 {
            ARCH_SET_FS if argument >= (1 << 47) - sys::PAGE => return Err(Errno(EPERM)),
            ARCH_SET_FS => self.context().fs.set(argument),
            ARCH_GET_FS => guest::write(argument, self.context().fs.get())?,
            ARCH_GET_GS => guest::write(argument, 0u64)?,
            ARCH_SET_GS => self.engine.give_up("it uses the gs segment"),
            operation if SHADOW_STACK_CALLS.contains(&operation) => return Err(Errno(EINVAL)),
            _ => return self.pass(call),
        }
        Ok(0)
    }

    fn fill_with_random(&self, address: u64, length: u64) -> SysResult {
        let mut bytes = vec![0; length.min(32 << 20) as usize];
        lock(&self.process().random).fill(&mut bytes);
        guest::write_bytes(address, &bytes).map(|()| bytes.len() as u64)
    }

    /// Does something with no signal in between, unless one must be delivered first.
    fn holding_signals(&mut self, action: impl FnOnce(&mut Self) -> SysResult) -> SysResult {
        signal::hold()?;
        let result = action(self);
        if !self.has_ended {
            signal::apply_mask(self.context());
        }
        result
    }
}
