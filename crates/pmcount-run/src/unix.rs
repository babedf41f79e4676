//! Signals, limits and waiting on Linux and macOS.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::Usage;

static INTERRUPTION: AtomicI32 = AtomicI32::new(0);
static TO_PASS_ON: AtomicI32 = AtomicI32::new(0);
static ORIGINAL_DESCRIPTOR_LIMIT: OnceLock<libc::rlimit> = OnceLock::new();

extern "C" fn note_signal(signal: i32, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    INTERRUPTION.store(signal, Relaxed);
    // SAFETY: the kernel passes a valid `siginfo_t` to an SA_SIGINFO handler.
    let from_terminal = unsafe { (*info).si_pid() } == 0 && matches!(signal, libc::SIGINT | libc::SIGQUIT);
    if !from_terminal {
        TO_PASS_ON.store(signal, Relaxed);
    }
}

/// From now on Ctrl-C and its kin do not end this process, so that it can still report: see [`interruption`].
/// A signal that was ignored stays ignored, for commands too.
pub fn catch_interrupts() {
    for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGHUP] {
        // SAFETY: all zeros is a valid `sigaction`, and the handler only stores to atomics.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction != libc::SIG_IGN {
                action.sa_sigaction = note_signal as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO;
                libc::sigaction(signal, &action, std::ptr::null_mut());
            }
        }
    }
}

/// The status of a process that ended by the last signal that [`catch_interrupts`] caught, if there was one.
pub fn interruption() -> Option<ExitStatus> {
    Some(INTERRUPTION.load(Relaxed)).filter(|&signal| signal != 0).map(ExitStatus::from_raw)
}

pub(crate) fn take_signal_to_pass_on() -> Option<i32> {
    Some(TO_PASS_ON.swap(0, Relaxed)).filter(|&signal| signal != 0)
}

pub(crate) fn send(child: &mut Child, signal: i32) {
    // SAFETY: it takes no pointer, and the id is still the child's because it has not been waited for.
    unsafe { libc::kill(child.id() as i32, signal) };
}

/// Lets this process open events on every CPU of a large machine. Commands keep the original limit.
pub fn raise_descriptor_limit() {
    ORIGINAL_DESCRIPTOR_LIMIT.get_or_init(|| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: both pointers are to live values.
        unsafe {
            libc::getrlimit(libc::RLIMIT_NOFILE, &mut limit);
            libc::setrlimit(libc::RLIMIT_NOFILE, &libc::rlimit { rlim_cur: limit.rlim_max, ..limit });
        }
        limit
    });
    #[cfg(target_os = "linux")]
    pmcount::perf::lift_descriptor_budget();
}

pub(crate) fn prepare(command: &mut Command) {
    let limit = ORIGINAL_DESCRIPTOR_LIMIT.get().copied();
    // SAFETY: `signal` and `setrlimit` may be called between fork and exec. The hook also makes the child a real
    // fork: one that shared our memory would start with our size as its peak.
    unsafe {
        // A parent that ignores SIGCHLD leaves nothing to wait for.
        let children = libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        if children != libc::SIG_IGN {
            libc::signal(libc::SIGCHLD, children);
        }
        command.pre_exec(move || {
            libc::signal(libc::SIGCHLD, children);
            if let Some(limit) = limit {
                libc::setrlimit(libc::RLIMIT_NOFILE, &limit);
            }
            Ok(())
        })
    };
}

/// Waits until `fd` is readable, a signal arrives or the time is up. True in the first case.
fn poll(fd: Option<&OwnedFd>, timeout: Duration) -> bool {
    let mut wanted = libc::pollfd { fd: fd.map_or(-1, AsRawFd::as_raw_fd), events: libc::POLLIN, revents: 0 };
    // SAFETY: the pointer is to one live `pollfd`.
    unsafe { libc::poll(&mut wanted, 1, timeout.as_micros().div_ceil(1000).try_into().unwrap_or(i32::MAX)) > 0 }
}

/// Sleeps, unless or until there is an [`interruption`].
pub fn pause(duration: Duration) {
    if interruption().is_none() {
        poll(None, duration);
    }
}

/// Whether a process exists and has not ended. One whose parent has yet to wait for it has.
pub fn is_running(process: u32) -> bool {
    if let Some(notifier) = exit_notifier(process) {
        return !poll(Some(&notifier), Duration::ZERO);
    }
    // SAFETY: it takes no pointer, and signal 0 is never sent.
    let exists = unsafe { libc::kill(process as i32, 0) } == 0;
    exists || io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied
}

/// A descriptor that becomes readable when the process ends, on systems that have them.
fn exit_notifier(_process: u32) -> Option<OwnedFd> {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer, and a result that is not negative is a new descriptor.
    unsafe {
        let fd = libc::syscall(libc::SYS_pidfd_open, _process, 0) as i32;
        (fd >= 0).then(|| std::os::fd::FromRawFd::from_raw_fd(fd))
    }
    #[cfg(not(target_os = "linux"))]
    None
}

pub(crate) fn wait(child: &mut Child, timeout: Option<Duration>) -> io::Result<Option<(ExitStatus, Usage)>> {
    let Some(timeout) = timeout else { return reap(child, 0) };
    let (start, notifier) = (Instant::now(), exit_notifier(child.id()));
    loop {
        let left = timeout.saturating_sub(start.elapsed());
        poll(notifier.as_ref(), if notifier.is_some() { left } else { left.min(Duration::from_millis(1)) });
        let ended = reap(child, libc::WNOHANG)?;
        if ended.is_some() || start.elapsed() >= timeout || TO_PASS_ON.load(Relaxed) != 0 {
            return Ok(ended);
        }
    }
}

/// `wait4` gives this child's usage alone, where `RUSAGE_CHILDREN` would carry earlier runs over.
fn reap(child: &Child, options: i32) -> io::Result<Option<(ExitStatus, Usage)>> {
    let mut status = 0;
    // SAFETY: all zeros is a valid `rusage`, and both pointers are to live values.
    let (result, used) = unsafe {
        let mut used: libc::rusage = std::mem::zeroed();
        (libc::wait4(child.id() as i32, &mut status, options, &mut used), used)
    };
    let error = io::Error::last_os_error();
    if result <= 0 {
        return if result == 0 || error.kind() == io::ErrorKind::Interrupted { Ok(None) } else { Err(error) };
    }
    Ok(Some((ExitStatus::from_raw(status), usage(&used))))
}

/// Zero for each figure that this system tells.
pub(crate) fn usage_of_nothing() -> Usage {
    // SAFETY: all zeros is a valid `rusage`.
    usage(&unsafe { std::mem::zeroed() })
}

fn usage(used: &libc::rusage) -> Usage {
    let duration = |time: libc::timeval| Some(Duration::new(time.tv_sec as u64, time.tv_usec as u32 * 1000));
    Usage {
        user: duration(used.ru_utime),
        system: duration(used.ru_stime),
        faults: Some(used.ru_minflt as u64 + used.ru_majflt as u64),
        minor_faults: Some(used.ru_minflt as u64),
        major_faults: Some(used.ru_majflt as u64),
        switches: Some(used.ru_nvcsw as u64 + used.ru_nivcsw as u64),
        preemptions: Some(used.ru_nivcsw as u64),
        peak_memory: Some(used.ru_maxrss as u64 * if cfg!(target_os = "macos") { 1 } else { 1024 }),
    }
}

/// The status as a shell shows it: 128 + N after signal N.
pub fn exit_code(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0))
}

/// Ends this process as the command ended, by the same signal if need be.
pub fn exit_like(status: ExitStatus) -> ! {
    if let Some(signal) = status.signal() {
        // SAFETY: the pointer is to a live value. A core file of ours would replace the command's.
        unsafe {
            libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
            #[cfg(target_os = "linux")]
            libc::prctl(libc::PR_SET_DUMPABLE, 0);
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
    std::process::exit(exit_code(status))
}
