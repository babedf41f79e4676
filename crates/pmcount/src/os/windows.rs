//! Windows.

use std::ptr::{NonNull, null};

use windows_sys::Win32::System::Kernel::PROCESSOR_NUMBER;
use windows_sys::Win32::System::Memory::{
    MEM_COMMIT, MEM_RELEASE, MEM_RESERVE, PAGE_READWRITE, VirtualAlloc, VirtualFree,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcessorNumberEx, GetCurrentThreadId};

use crate::once::Once;

pub fn steady_nanoseconds() -> u64 {
    static ORIGIN: Once<std::time::Instant> = Once::new();
    ORIGIN.get_or_init(std::time::Instant::now).elapsed().as_nanos() as u64 + 1
}

pub fn current_cpu() -> Option<u32> {
    let mut processor = PROCESSOR_NUMBER::default();
    // SAFETY: the pointer is to a live value.
    unsafe { GetCurrentProcessorNumberEx(&mut processor) };
    Some(u32::from(processor.Group) * 64 + u32::from(processor.Number))
}

pub fn thread_id() -> u64 {
    // SAFETY: it takes no argument.
    unsafe { GetCurrentThreadId() }.into()
}

pub fn thread_name() -> String {
    std::thread::current().name().unwrap_or_default().into()
}

/// Elevation never keeps the environment of a less privileged parent.
pub fn is_privileged_by_exec() -> bool {
    false
}

pub fn address_space_limit() -> usize {
    usize::MAX
}

/// Sets address space aside. It costs no memory until it is committed.
pub fn reserve(size: usize) -> Option<NonNull<u8>> {
    // SAFETY: a new reservation disturbs nothing.
    NonNull::new(unsafe { VirtualAlloc(null(), size, MEM_RESERVE, PAGE_READWRITE) }.cast())
}

/// Gives a reservation back.
///
/// # Safety
/// It is a whole reservation that nothing refers to.
pub unsafe fn release(start: NonNull<u8>, _: usize) {
    // SAFETY: the caller's promise.
    unsafe { VirtualFree(start.as_ptr().cast(), 0, MEM_RELEASE) };
}

/// Makes reserved memory usable.
///
/// # Safety
/// The range lies in a reservation.
pub unsafe fn commit(start: *mut u8, size: usize) -> bool {
    // SAFETY: the caller's promise.
    !unsafe { VirtualAlloc(start.cast(), size, MEM_COMMIT, PAGE_READWRITE) }.is_null()
}

/// Windows has no `fork`.
pub fn after_fork(_: extern "C" fn()) {}

/// Runs `handler` when `main` returns.
pub fn at_exit(handler: extern "C" fn()) {
    unsafe extern "C" {
        safe fn atexit(handler: extern "C" fn()) -> i32;
    }
    atexit(handler);
}
