//! Signals. The engine catches all that the guest handles or would die of, and delivers them between instructions.
//!
//! The kernel still decides which thread gets which signal and when, since the real mask follows the guest's. After
//! one is caught, the rest stay blocked, and so queued in the kernel, until it has been delivered.

mod actions;
mod catch;
mod deliver;
mod frame;

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

pub use actions::{Action, Actions, is_really_ignored, really_ignore};
pub use deliver::Fault;
pub use frame::AltStack;

use super::context::Context;
use super::guest::{self, plain};
use super::switch;
use super::sys::{self, SysResult};

pub const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// What an instruction can cause. These are never really blocked, or the kernel would kill the engine with the guest.
pub const FAULTS: u64 =
    bit(libc::SIGSEGV) | bit(libc::SIGBUS) | bit(libc::SIGILL) | bit(libc::SIGFPE) | bit(libc::SIGTRAP);
const UNBLOCKABLE: u64 = bit(libc::SIGKILL) | bit(libc::SIGSTOP);

/// The size of a signal set, which the kernel wants to be told.
pub const SET_SIZE: u64 = 8;

/// Carries word from another engine that `SIGKILL` is coming. Being a fault's, it is never really blocked or ignored.
pub const KILL_ANNOUNCEMENT: i32 = libc::SIGILL;
/// In the field for an error number, which Linux leaves zero, this tells it from the guest's own.
const KILL_MARK: i32 = i32::from_be_bytes(*b"kill");
/// How long the sender waits for the victims to hand in their counts.
pub const KILL_PATIENCE: Duration = Duration::from_secs(2);

const HOST_STACK_SIZE: usize = 1 << 20;

/// `siginfo_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct SignalInfo {
    number: i32,
    errno: i32,
    code: i32,
    padding: i32,
    /// For a fault.
    address: u64,
    rest: [u64; 13],
}

plain!(SignalInfo);

impl SignalInfo {
    fn announces_kill(&self) -> bool {
        (self.number, self.errno, self.code) == (KILL_ANNOUNCEMENT, KILL_MARK, libc::SI_QUEUE)
    }
}

pub fn announce_kill(process: i32) -> SysResult {
    let info = SignalInfo { number: KILL_ANNOUNCEMENT, errno: KILL_MARK, code: libc::SI_QUEUE, ..guest::zeroed() };
    // SAFETY: the kernel only reads the information.
    unsafe { sys::syscall(libc::SYS_rt_sigqueueinfo, [process as u64, info.number as u64, sys::address_of(&info)]) }
}

fn change_real_mask(how: i32, mask: u64) -> u64 {
    let mut old = 0;
    let arguments = [how as u64, sys::address_of(&mask), sys::address_of_mut(&mut old), SET_SIZE];
    // SAFETY: only `old` is written.
    let _ = unsafe { sys::syscall(libc::SYS_rt_sigprocmask, arguments) };
    old
}

/// Gives the mask before.
pub fn block_all() -> u64 {
    change_real_mask(libc::SIG_SETMASK, u64::MAX)
}

/// Keeps signals away for good, or until [`apply_mask`]. Memory that may be bad can still be copied.
pub fn block_all_but_faults() {
    change_real_mask(libc::SIG_SETMASK, !FAULTS);
}

/// Sets the real mask, unless a caught signal must be delivered first.
fn try_real_mask(mask: u64) -> SysResult {
    let arguments = [libc::SIG_SETMASK as u64, sys::address_of(&mask), 0, SET_SIZE, 0, 0];
    // SAFETY: nothing is written.
    unsafe { switch::interruptible_syscall(libc::SYS_rt_sigprocmask, &arguments) }
}

/// Keeps signals away until [`apply_mask`], unless one must be delivered first.
pub fn hold() -> SysResult {
    try_real_mask(!FAULTS)
}

/// Sets the guest's mask, unless a signal must be delivered first.
pub fn set_mask(context: &Context, mask: u64) -> SysResult<()> {
    try_real_mask(mask & !FAULTS)?;
    context.blocked.store(mask & !UNBLOCKABLE, SeqCst);
    if deliverable(context) != 0 {
        context.attention.store(1, SeqCst);
    }
    Ok(())
}

/// Lets signals in again after they were held, or caught.
pub fn apply_mask(context: &Context) {
    context.attention.store(0, SeqCst);
    if deliverable(context) != 0 {
        context.attention.store(1, SeqCst);
    } else {
        let _ = try_real_mask(context.blocked.load(SeqCst) & !FAULTS);
    }
}

/// Makes the real mask the guest's and `more`, for another program to inherit.
pub fn expose_mask(context: &Context, more: u64) -> SysResult {
    try_real_mask(context.blocked.load(SeqCst) | more)
}

/// Sets the real mask of a thread that runs no guest.
pub fn restore_mask(mask: u64) {
    change_real_mask(libc::SIG_SETMASK, mask);
}

/// The caught signals that may be delivered. The kernel has already applied the mask to all but the faults.
fn deliverable(context: &Context) -> u64 {
    context.caught.load(SeqCst) & !(context.blocked.load(SeqCst) & FAULTS)
}

/// Starts a thread of the host with all signals blocked.
pub fn spawn_host_thread(work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    /// With its first thread, glibc takes over this signal, which the guest's own copy of it needs.
    const SIGSETXID: i32 = 33;
    let (mask, action) = (block_all(), actions::real(SIGSETXID));
    let spawned = sys::spawn(HOST_STACK_SIZE, work);
    actions::set_real(SIGSETXID, action);
    change_real_mask(libc::SIG_SETMASK, mask);
    spawned
}
