//! What this process was started with, noted before Rust's runtime ignores `SIGPIPE` and fills closed standard streams.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::signal;
use super::sys;

static IGNORES_BROKEN_PIPES: AtomicBool = AtomicBool::new(false);
static IS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

#[used]
#[unsafe(link_section = ".init_array")]
static NOTE: extern "C" fn() = note;

extern "C" fn note() {
    IGNORES_BROKEN_PIPES.store(signal::is_really_ignored(libc::SIGPIPE), Relaxed);
    for (stream, is_closed) in (0..).zip(&IS_CLOSED) {
        // One that would not survive was not inherited either: an earlier constructor has opened it.
        is_closed.store(!sys::survives_exec(stream), Relaxed);
    }
}

/// Undoes what the runtime did, for the guest or the next program to inherit.
pub fn restore() {
    signal::really_ignore(libc::SIGPIPE, IGNORES_BROKEN_PIPES.load(Relaxed));
    for (stream, _) in (0..).zip(&IS_CLOSED).filter(|(_, is_closed)| is_closed.swap(false, Relaxed)) {
        // SAFETY: nothing owns a standard stream.
        unsafe { libc::close(stream) };
    }
}
