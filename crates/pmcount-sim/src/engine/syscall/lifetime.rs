//! The end of a guest thread or process.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use crate::engine::sys::{self, SysResult};
use crate::engine::thread::Thread;
use crate::engine::{guest, signal};

/// The kernel's limit on the length of a robust list.
const MAX_ROBUST_LOCKS: usize = 2048;
const ROBUST_HEAD_SIZE: u64 = 24;

fn wake_one(address: u64) {
    // SAFETY: waking touches no memory.
    let _ = unsafe { sys::syscall(libc::SYS_futex, [address, libc::FUTEX_WAKE as u64, 1]) };
}

impl Thread {
    pub(super) fn exit_process(&self, code: i32) -> ! {
        signal::block_all_but_faults();
        let _stopped = self.seat.hand_in_for_good();
        sys::exit(code)
    }

    pub(super) fn exit_thread(&mut self, code: i32) -> SysResult {
        signal::hold()?;
        // Others may end the process as soon as this thread no longer counts, but not while it is running.
        if self.process().threads.fetch_sub(1, SeqCst) == 1 {
            self.exit_process(code);
        }
        self.seat.attribute();
        self.seat.settle();
        self.seat.meter().retire(self.context());
        self.leave_inherited_events();
        let _ = release_robust_locks();
        if self.clear_id_at != 0 && guest::write(self.clear_id_at, 0u32).is_ok() {
            wake_one(self.clear_id_at);
        }
        signal::block_all();
        self.engine.world.remove(&self.seat);
        self.engine.world.leave(&self.seat);
        self.has_ended = true;
        Ok(0)
    }
}

/// The kernel would do this when the host's thread ends, by when the guest may have reused the list's memory.
fn release_robust_locks() -> SysResult<()> {
    let (mut head, mut size) = (0u64, 0u64);
    // SAFETY: only `head` and `size` are written, and the host's code holds no robust lock.
    unsafe {
        sys::syscall(libc::SYS_get_robust_list, [0, sys::address_of_mut(&mut head), sys::address_of_mut(&mut size)])?;
        sys::syscall(libc::SYS_set_robust_list, [0, ROBUST_HEAD_SIZE])?;
    }
    let Some([mut entry, offset, pending]) = guest::read_optional::<[u64; 3]>(head)? else { return Ok(()) };
    for _ in 0..MAX_ROBUST_LOCKS {
        // The low bit marks priority inheritance.
        let address = entry & !1;
        if address == head {
            break;
        }
        entry = guest::read(address)?;
        if address != pending & !1 {
            release(address.wrapping_add(offset))?;
        }
    }
    if pending != 0 {
        // The thread was taking or leaving this one, and may owe a waiter its wake-up.
        let lock = (pending & !1).wrapping_add(offset);
        release(lock)?;
        wake_one(lock);
    }
    Ok(())
}

fn release(lock: u64) -> SysResult<()> {
    if lock.is_multiple_of(4) && guest::read::<u32>(lock)? & libc::FUTEX_TID_MASK == sys::thread_id() as u32 {
        // SAFETY: the word is aligned, and this thread wrote to it when it took the lock.
        let word = unsafe { AtomicU32::from_ptr(lock as *mut u32) };
        let _ = word.fetch_update(SeqCst, SeqCst, |old| Some(old & libc::FUTEX_WAITERS | libc::FUTEX_OWNER_DIED));
        wake_one(lock);
    }
    Ok(())
}
