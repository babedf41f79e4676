//! What the guest wants done with each signal, and what the kernel is told instead.

use super::{FAULTS, SET_SIZE, UNBLOCKABLE, bit, catch};
use crate::engine::guest::plain;
use crate::engine::{switch, sys};

pub const DEFAULT: u64 = libc::SIG_DFL as u64;
pub const IGNORE: u64 = libc::SIG_IGN as u64;
pub const SA_RESTORER: i32 = 0x0400_0000;
const SA_EXPOSE_TAGBITS: i32 = 0x800;
/// Linux clears the others, so that programs can find out which it knows.
const KNOWN_FLAGS: i32 = libc::SA_NOCLDSTOP
    | libc::SA_NOCLDWAIT
    | libc::SA_SIGINFO
    | libc::SA_ONSTACK
    | libc::SA_RESTART
    | libc::SA_NODEFER
    | libc::SA_RESETHAND
    | SA_EXPOSE_TAGBITS
    | SA_RESTORER;

/// The signals whose default action does not end the process.
const HARMLESS: u64 = bit(libc::SIGCHLD) | bit(libc::SIGCONT) | bit(libc::SIGURG) | bit(libc::SIGWINCH) | STOPS;
pub const STOPS: u64 = bit(libc::SIGSTOP) | bit(libc::SIGTSTP) | bit(libc::SIGTTIN) | bit(libc::SIGTTOU);

/// The kernel's `sigaction`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Action {
    pub handler: u64,
    pub flags: u64,
    pub restorer: u64,
    pub mask: u64,
}

plain!(Action);

impl Action {
    fn plain(handler: u64) -> Self {
        Self { handler, ..Self::default() }
    }

    pub fn has(&self, flag: i32) -> bool {
        self.flags & u64::from(flag as u32) != 0
    }

    pub fn has_handler(&self) -> bool {
        self.handler > IGNORE
    }

    pub fn is_fatal(&self, signal: i32) -> bool {
        self.handler == DEFAULT && bit(signal) & HARMLESS == 0
    }

    /// What to tell the kernel.
    fn real(self, signal: i32) -> Self {
        if !self.has_handler() && !self.is_fatal(signal) && bit(signal) & FAULTS == 0 {
            return self;
        }
        let kept = self.flags & (libc::SA_RESTART | libc::SA_NOCLDSTOP | libc::SA_NOCLDWAIT) as u64;
        let restarts = if self.has_handler() { 0 } else { libc::SA_RESTART };
        Self {
            handler: catch::handler as *const () as u64,
            flags: kept | (restarts | libc::SA_SIGINFO | libc::SA_ONSTACK | SA_RESTORER) as u64,
            restorer: switch::restorer_address(),
            mask: u64::MAX,
        }
    }
}

pub fn real(signal: i32) -> Action {
    let mut action = Action::default();
    // SAFETY: only `action` is written.
    let _ =
        unsafe { sys::syscall(libc::SYS_rt_sigaction, [signal as u64, 0, sys::address_of_mut(&mut action), SET_SIZE]) };
    action
}

pub fn set_real(signal: i32, action: Action) {
    // SAFETY: a handler, if any, is the engine's.
    let _ = unsafe { sys::syscall(libc::SYS_rt_sigaction, [signal as u64, sys::address_of(&action), 0, SET_SIZE]) };
}

pub fn is_really_ignored(signal: i32) -> bool {
    real(signal).handler == IGNORE
}

/// Has the kernel ignore a signal, or take the default action.
pub fn really_ignore(signal: i32, ignores: bool) {
    set_real(signal, Action::plain(if ignores { IGNORE } else { DEFAULT }));
}

#[derive(Clone)]
pub struct Actions([Action; 64]);

impl Actions {
    /// What a new program inherits. Signals are blocked.
    pub fn take_over() -> Self {
        let mut actions = Self([Action::default(); 64]);
        for signal in (1..=64).filter(|&signal| Self::can_change(signal)) {
            actions.set(signal, Action::plain(if is_really_ignored(signal) { IGNORE } else { DEFAULT }));
        }
        actions
    }

    pub fn can_change(signal: i32) -> bool {
        bit(signal) & UNBLOCKABLE == 0
    }

    pub fn get(&self, signal: i32) -> Action {
        self.0[signal as usize - 1]
    }

    pub fn set(&mut self, signal: i32, action: Action) {
        let flags = action.flags & u64::from(KNOWN_FLAGS as u32);
        self.0[signal as usize - 1] = Action { mask: action.mask & !UNBLOCKABLE, flags, ..action };
        set_real(signal, action.real(signal));
    }

    fn ignores(&self, signal: i32) -> bool {
        self.get(signal).handler == IGNORE
    }

    /// Runs `exec` with the faults that the guest ignores really ignored, for another program to inherit.
    pub fn exposed_for<T>(&self, exec: impl FnOnce() -> T) -> T {
        let ignored = || (1..=64).filter(|&signal| bit(signal) & FAULTS != 0 && self.ignores(signal));
        ignored().for_each(|signal| really_ignore(signal, true));
        let result = exec();
        ignored().for_each(|signal| set_real(signal, self.get(signal).real(signal)));
        result
    }

    /// `CLONE_CLEAR_SIGHAND`.
    pub fn clear_handlers(&mut self) {
        for signal in 1..=64 {
            if self.get(signal).has_handler() {
                self.set(signal, Action::default());
            }
        }
    }
}
