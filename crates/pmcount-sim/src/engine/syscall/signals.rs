//! The system calls about signals.

use std::sync::atomic::Ordering::SeqCst;

use super::Call;
use crate::engine::guest;
use crate::engine::signal::{self, Action, Actions, FAULTS, Fault, KILL_ANNOUNCEMENT, SET_SIZE, bit};
use crate::engine::sys::{self, Errno, SysResult, lock};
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
        let (context, [address, size, ..], mut pending) = (self.context(), call.arguments, 0u64);
        self.pass(call.with(0, sys::address_of_mut(&mut pending)))?;
        pending = (pending | context.caught.load(SeqCst)) & context.blocked.load(SeqCst);
        guest::write_bytes(address, &pending.to_ne_bytes()[..size as usize]).map(|()| 0)
    }

    /// The engine, not the kernel, holds the faults' signals while the guest blocks them.
    pub(super) fn sigtimedwait(&self, call: Call) -> SysResult {
        let [set, info, _, SET_SIZE, ..] = call.arguments else { return Err(INVALID) };
        let set: u64 = guest::read(set)?;
        let (for_kernel, held) = (set & !FAULTS, || self.held_fault(Some(!set)));
        let result =
            if held().is_some() { Err(INTERRUPTED) } else { self.sleep_in(call.with(0, sys::address_of(&for_kernel))) };
        match (result, held()) {
            (Err(INTERRUPTED), Some(number)) => {
                guest::write_optional(info, self.take_caught(number)).map(|()| number as u64)
            }
            _ => result,
        }
    }

    pub(super) fn signalfd(&self, call: Call) -> SysResult {
        let [_, set, SET_SIZE, ..] = call.arguments else { return Err(INVALID) };
        let set = guest::read::<u64>(set)? & !bit(KILL_ANNOUNCEMENT);
        self.pass(call.with(1, sys::address_of(&set)))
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
        let position = match call.number {
            libc::SYS_rt_sigsuspend => 0,
            libc::SYS_ppoll => 3,
            libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2 => 4,
            _ => 5,
        };
        // The last argument has no room for a size after it, and so points to both.
        let (argument, is_pair) = (call.arguments[position], position == 5);
        let [address, size] = if is_pair { guest::read_optional(argument)?.unwrap_or([0; 2]) } else { [argument, 0] };
        let mask: Option<u64> = guest::read_optional(address)?;
        let real_mask = mask.unwrap_or(0) & !bit(KILL_ANNOUNCEMENT);
        let pair = [sys::address_of(&real_mask), size];
        let call = mask.map_or(call, |_| call.with(position, if is_pair { sys::address_of(&pair) } else { pair[0] }));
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
