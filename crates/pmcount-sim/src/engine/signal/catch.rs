//! The engine's signal handler. It notes what happened and lets the thread go on to where it can be dealt with.

use std::sync::atomic::Ordering::SeqCst;

use libc::{REG_CR2, REG_ERR, REG_RAX, REG_RCX, REG_RIP, REG_TRAPNO};

use super::frame::UserContext;
use super::{FAULTS, SignalInfo, bit, deliverable};
use crate::engine::context::{Context, Interrupt, Trap};
use crate::engine::failure::Shortage;
use crate::engine::switch::{self, NOT_STARTED, RESTART};
use crate::engine::thread::{FAULTED, POLLED};
use crate::engine::world::Seat;

const SYSCALL_SIZE: u64 = 2;

pub extern "C" fn handler(_: i32, info: &SignalInfo, interrupted: &mut UserContext) {
    // SAFETY: only guest threads take signals, and only while their context and its seat are installed. The host's
    // thread-local storage is in place for as long as the engine's code runs.
    unsafe {
        // The kernel leaves the guest's alignment-check flag set.
        std::arch::asm!("push 2", "popfq");
        let context = switch::current();
        let fs = switch::read_fs(context);
        switch::write_fs(context, context.host_fs.get());
        catch(&*context.seat.get(), info, interrupted);
        switch::write_fs(context, fs);
    }
}

#[inline(never)]
fn catch(seat: &Seat, info: &SignalInfo, interrupted: &mut UserContext) {
    if info.announces_kill() {
        return keep_for_later(seat, &SignalInfo { number: libc::SIGKILL, ..*info }, interrupted);
    }
    let at = interrupted[REG_RIP];
    let is_in_guest_call = at == switch::syscall_window().end;
    let is_in_engine = !is_in_guest_call && at != switch::copy_window().start && !seat.engine.code.contains(&at);
    // Rust aborts when an allocation fails, and a stack that cannot grow faults.
    if is_in_engine
        && matches!(info.number, libc::SIGABRT | libc::SIGSEGV)
        && let Some(shortage) = Shortage::found()
    {
        seat.engine.give_up(shortage);
    }
    // A crash handler may send itself a fault's own information again.
    let was_sent = info.code <= 0 || is_in_guest_call;
    if bit(info.number) & FAULTS == 0 || was_sent {
        keep_for_later(seat, info, interrupted);
    } else if at == switch::copy_window().start {
        interrupted[REG_RIP] = switch::copy_window().end;
    } else if seat.engine.code.contains(&at) {
        fault_in_translation(seat, info, interrupted);
    } else {
        seat.engine.give_up(format_args!("signal {} in the engine, at {at:#x}", info.number));
    }
}

fn keep_for_later(seat: &Seat, info: &SignalInfo, interrupted: &mut UserContext) {
    let context = &seat.context;
    context.caught_info[info.number as usize - 1].set(*info);
    context.caught.fetch_or(bit(info.number), SeqCst);
    if deliverable(context) == 0 {
        return;
    }
    context.attention.store(1, SeqCst);
    interrupted.mask = !FAULTS;
    let window = switch::syscall_window();
    if window.contains(&interrupted[REG_RIP]) {
        // To restart a call the kernel steps back to it, but `rcx` shows that it has run.
        let has_run = interrupted[REG_RIP] + SYSCALL_SIZE == window.end && interrupted[REG_RCX] == window.end;
        interrupted[REG_RAX] = -i64::from(if has_run { RESTART.0 } else { NOT_STARTED.0 }) as u64;
        interrupted[REG_RIP] = window.end;
    } else if context.running.load(SeqCst) {
        context.arm_poll();
    }
}

fn fault_in_translation(seat: &Seat, info: &SignalInfo, interrupted: &mut UserContext) {
    let context = &seat.context;
    if info.number == libc::SIGTRAP {
        seat.engine.give_up("it single-steps itself or sets hardware breakpoints");
    }
    if info.number == libc::SIGSEGV {
        if context.is_poll(info.address) {
            context.disarm_poll();
            if context.attention.load(SeqCst) != 0 || seat.engine.world.is_stopping() {
                leave_translation(context, POLLED, info, interrupted);
            }
            return;
        }
        if let Some(end) = seat.meter().replace_full_buffer(context, info.address) {
            // The trace pointer may be in any register, and no guest has this value.
            let pointers = interrupted.general_registers().iter_mut().filter(|value| **value == end);
            return pointers.for_each(|pointer| *pointer = context.trace.get());
        }
    }
    leave_translation(context, FAULTED, info, interrupted);
}

fn leave_translation(context: &Context, exit: u32, info: &SignalInfo, interrupted: &mut UserContext) {
    context.interrupt.set(Interrupt {
        at: interrupted[REG_RIP],
        slots: std::array::from_fn(|index| context.registers[index].get()),
        info: *info,
        trap: Trap { number: interrupted[REG_TRAPNO], error: interrupted[REG_ERR], address: interrupted[REG_CR2] },
    });
    context.exit.set(exit);
    interrupted[REG_RIP] = switch::leave_address();
}
