//! The system calls about signals.

use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use crate::engine::guest;
use crate::engine::signal::{self, Action, Actions, Fault, SET_SIZE};
use crate::engine::sys::{Errno, SysResult, lock};
use crate::engine::thread::Thread;
use crate::engine::translate::Reg;

const INVALID: Errno = Errno(libc::EINVAL);
const INTERRUPTED: Errno = Errno(libc::EINTR);

impl Thread {
    pub(super) fn sigaction(&self, call: Call) -> SysResult {
        let (number, [_, new, old, size, ..]) = (call.int(0), call.arguments);
        let new: Option<Action> = guest::read_optional(new)?;
        if size != SET_SIZE || !(1..=64).contains(&number) || new.is_some() && !Actions::can_change(number) {
            return Err(INVALID);
        }
        let mut actions = lock(&self.process().actions);
        let before = actions.get(number);
        if let Some(new) = new {
            actions.set(number, new);
        }
        guest::write_optional(old, before).map(|()| 0)
    }

    pub(super) fn sigprocmask(&self, call: Call) -> SysResult {
        let [_, new, old, SET_SIZE, ..] = call.arguments else { return Err(INVALID) };
        let before = self.context().blocked.load(SeqCst);
        if let Some(set) = guest::read_optional::<u64>(new)? {
            let mask = match call.int(0) {
                libc::SIG_BLOCK => before | set,
                libc::SIG_UNBLOCK => before & !set,
                libc::SIG_SETMASK => set,
                _ => return Err(INVALID),
            };
            signal::set_mask(self.context(), mask)?;
        }
        guest::write_optional(old, before).map(|()| 0)
    }

    pub(super) fn sigpending(&self, call: Call) -> SysResult {
        self.pass(call)?;
        let (context, address) = (self.context(), call.arguments[0]);
        let pending = guest::read::<u64>(address)? | context.caught.load(SeqCst);
        guest::write(address, pending & context.blocked.load(SeqCst)).map(|()| 0)
    }

    pub(super) fn sigaltstack(&mut self, new: u64, old: u64) -> SysResult {
        let stack_pointer = self.context().get(Reg::RSP);
        let before = self.alt_stack.seen_from(stack_pointer);
        if let Some(new) = guest::read_optional(new)? {
            self.alt_stack.change(new, stack_pointer)?;
        }
        guest::write_optional(old, before).map(|()| 0)
    }

    pub(super) fn sigreturn(&mut self) -> SysResult {
        match self.pop_frame() {
            Err(Errno(libc::EFAULT)) => {
                self.deliver_fault(Fault::general_protection());
                Ok(0)
            }
            result => result,
        }
    }

    /// A call that waits under a mask of its own, which then applies to the handler that ends it.
    pub(super) fn wait_with_mask(&mut self, call: Call) -> SysResult {
        let address = match call.number {
            libc::SYS_rt_sigsuspend => call.arguments[0],
            libc::SYS_ppoll => call.arguments[3],
            libc::SYS_pselect6 => guest::read_optional(call.arguments[5])?.unwrap_or(0),
            _ => call.arguments[4],
        };
        let mask = guest::read_optional(address)?;
        let result = match self.held_fault(mask) {
            Some(_) => Err(INTERRUPTED),
            None if call.number == libc::SYS_epoll_pwait && call.int(3) == 0 => self.pass(call),
            None => self.sleep_in(call),
        };
        if result == Err(INTERRUPTED) && self.context().attention.load(SeqCst) != 0 {
            self.waiting_mask = mask;
        } else if let (Err(INTERRUPTED), Some(number)) = (result, self.held_fault(mask)) {
            signal::hold()?;
            self.context().set(Reg::RAX, -i64::from(libc::EINTR) as u64);
            self.waiting_mask = mask;
            self.deliver(number);
            return Ok(self.context().get(Reg::RAX));
        }
        result
    }
}
