//! Does with a signal what the guest asked for.

use std::sync::atomic::Ordering::SeqCst;

use super::actions::{self, Action, DEFAULT, STOPS};
use super::{FAULTS, KILL_PATIENCE, SET_SIZE, SignalInfo, UNBLOCKABLE, bit, deliverable};
use crate::Attribution;
use crate::engine::context::Trap;
use crate::engine::meter::PathRecord;
use crate::engine::sys::{self, lock};
use crate::engine::thread::Thread;
use crate::engine::translate::Reg;
use crate::engine::{FAILURE, guest};

/// The CPU's numbers for its exceptions.
const BREAKPOINT: u64 = 3;
const INVALID_OPCODE: u64 = 6;
const GENERAL_PROTECTION: u64 = 13;
const PAGE_FAULT: u64 = 14;
/// A page fault's error code: an instruction fetch in user mode.
const USER_FETCH: u64 = 0x14;

/// A signal that an instruction causes.
pub struct Fault {
    info: SignalInfo,
    trap: Trap,
}

impl Fault {
    fn new(number: i32, code: i32, address: u64, trap: Trap) -> Self {
        Self { info: SignalInfo { number, code, address, ..guest::zeroed() }, trap }
    }

    /// One that the CPU raised in the translation of the instruction at `pc`.
    pub fn caught(info: SignalInfo, trap: Trap, pc: u64) -> Self {
        let names_instruction = matches!(info.number, libc::SIGILL | libc::SIGFPE);
        Self { info: SignalInfo { address: if names_instruction { pc } else { info.address }, ..info }, trap }
    }

    pub fn breakpoint() -> Self {
        Self::new(libc::SIGTRAP, libc::SI_KERNEL, 0, Trap { number: BREAKPOINT, ..Trap::default() })
    }

    pub fn general_protection() -> Self {
        Self::new(libc::SIGSEGV, libc::SI_KERNEL, 0, Trap { number: GENERAL_PROTECTION, ..Trap::default() })
    }

    pub fn illegal(pc: u64) -> Self {
        const ILL_ILLOPN: i32 = 2;
        Self::new(libc::SIGILL, ILL_ILLOPN, pc, Trap { number: INVALID_OPCODE, ..Trap::default() })
    }

    pub fn not_code(address: u64, mapped: bool) -> Self {
        const SEGV_MAPERR: i32 = 1;
        const SEGV_ACCERR: i32 = 2;
        let trap = Trap { number: PAGE_FAULT, error: USER_FETCH | u64::from(mapped), address };
        Self::new(libc::SIGSEGV, if mapped { SEGV_ACCERR } else { SEGV_MAPERR }, address, trap)
    }

    pub fn beyond_file(address: u64) -> Self {
        Self::new(libc::SIGBUS, libc::BUS_ADRERR, address, Trap { number: PAGE_FAULT, error: USER_FETCH, address })
    }
}

impl Thread {
    fn action(&self, signal: i32) -> Action {
        lock(&self.process().actions).get(signal)
    }

    pub fn handles(&self, signal: i32) -> bool {
        self.action(signal).has_handler() && self.context().blocked.load(SeqCst) & bit(signal) == 0
    }

    /// Delivers one caught signal.
    pub fn deliver_caught(&mut self) {
        let ready = deliverable(self.context());
        // One that the kernel has let through goes first, before another's handler can block it.
        let first = if ready & !FAULTS != 0 { ready & !FAULTS } else { ready };
        if first == 0 {
            self.waiting_mask = None;
            return super::apply_mask(self.context());
        }
        self.deliver(first.trailing_zeros() as i32 + 1);
    }

    /// A fault's signal that was sent while blocked, so that the engine and not the kernel holds it, and that a
    /// call's own `mask` lets through.
    pub fn held_fault(&self, mask: Option<u64>) -> Option<i32> {
        let held = self.context().caught.load(SeqCst) & self.context().blocked.load(SeqCst) & FAULTS & !mask?;
        (held != 0).then(|| held.trailing_zeros() as i32 + 1)
    }

    pub fn take_caught(&self, signal: i32) -> SignalInfo {
        let info = self.context().caught_info[signal as usize - 1].get();
        self.context().caught.fetch_and(!bit(signal), SeqCst);
        info
    }

    /// Delivers a signal that was caught.
    pub fn deliver(&mut self, signal: i32) {
        const SYS_SECCOMP: i32 = 1;
        let mut info = self.take_caught(signal);
        if (signal, info.code) == (libc::SIGSYS, SYS_SECCOMP) {
            // The filter saw the engine make the call.
            info.address = self.pc;
        }
        match self.action(signal) {
            _ if signal == libc::SIGKILL => self.die_of(self.fatal_before_kill().unwrap_or(signal)),
            action if action.has_handler() => self.enter_handler(action, info, Trap::default()),
            action if action.is_fatal(signal) => self.die_of(signal),
            action if action.handler == DEFAULT && bit(signal) & STOPS != 0 => raise(signal),
            _ => {}
        }
        self.waiting_mask = None;
        super::apply_mask(self.context());
    }

    /// Linux ends a process as soon as a fatal signal is sent, so a later `SIGKILL` does not change its status.
    fn fatal_before_kill(&self) -> Option<i32> {
        let (context, mut pending) = (self.context(), 0u64);
        // SAFETY: only `pending` is written.
        let _ = unsafe { sys::syscall(libc::SYS_rt_sigpending, [sys::address_of_mut(&mut pending), SET_SIZE]) };
        let sent = (pending | context.caught.load(SeqCst)) & !(context.blocked.load(SeqCst) | FAULTS | UNBLOCKABLE);
        (1..=64).find(|&signal| sent & bit(signal) != 0 && self.action(signal).is_fatal(signal))
    }

    pub fn deliver_fault(&mut self, Fault { info, trap }: Fault) {
        if !self.handles(info.number) {
            self.die_of(info.number);
        }
        super::block_all_but_faults();
        self.enter_handler(self.action(info.number), info, trap);
        self.requeue_blocked();
        super::apply_mask(self.context());
    }

    /// Hands back to the kernel a signal that was caught just before a fault's handler blocked it.
    fn requeue_blocked(&self) {
        let context = self.context();
        let blocked = context.caught.load(SeqCst) & context.blocked.load(SeqCst) & !FAULTS;
        if blocked != 0 {
            let info = self.take_caught(blocked.trailing_zeros() as i32 + 1);
            let arguments =
                [std::process::id().into(), sys::thread_id() as u64, info.number as u64, sys::address_of(&info)];
            // SAFETY: the kernel only reads the information.
            let _ = unsafe { sys::syscall(libc::SYS_rt_tgsigqueueinfo, arguments) };
        }
    }

    fn enter_handler(&mut self, action: Action, info: SignalInfo, trap: Trap) {
        if self.push_frame(&action, info, trap).is_err() {
            if info.number == libc::SIGSEGV {
                self.die_of(libc::SIGSEGV);
            }
            return self.deliver_fault(Fault::general_protection());
        }
        let before = self.waiting_mask.take().unwrap_or_else(|| self.context().blocked.load(SeqCst));
        let own = if action.has(libc::SA_NODEFER) { 0 } else { bit(info.number) };
        self.context().blocked.store((before | action.mask | own) & !UNBLOCKABLE, SeqCst);
        if action.has(libc::SA_RESETHAND) {
            lock(&self.process().actions).set(info.number, Action { handler: DEFAULT, ..action });
        }
        if self.engine.settings.attribution == Attribution::CallPath {
            let record = u64::from(PathRecord::Signal.tag(0)) << 32 | self.context().get(Reg::RSP) & 0xffff_ffff;
            self.seat.meter().record(self.context(), record);
        }
    }

    /// Hands in the counts, and then dies as the guest would have.
    pub fn die_of(&self, signal: i32) -> ! {
        super::block_all_but_faults();
        let _stopped = self.seat.hand_in_for_good();
        if signal == libc::SIGKILL && !self.process().borrows_memory {
            // The sender takes this for the answer, and kills all its victims at once.
            self.engine.ledger.withdraw();
            std::thread::sleep(2 * KILL_PATIENCE);
        }
        actions::set_real(signal, Action::default());
        raise(signal);
        super::change_real_mask(libc::SIG_UNBLOCK, bit(signal));
        sys::exit(FAILURE)
    }
}

fn raise(signal: i32) {
    // SAFETY: the signal takes its default action.
    let _ =
        unsafe { sys::syscall(libc::SYS_tgkill, [std::process::id().into(), sys::thread_id() as u64, signal as u64]) };
}
