//! Regions, short-lived threads, forks, signals and reports all at once. It runs for two seconds, or for
//! `SOAK_SECONDS=600 cargo test --release -p pmcount --test soak -- --nocapture`.
#![cfg(all(target_os = "linux", not(feature = "disable-regions")))]

mod support;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread;
use std::time::{Duration, Instant};

use pmcount::{Region, region};
use support::linux::{in_fork, open_descriptors, resident_bytes};

static ROUNDS: AtomicU64 = AtomicU64::new(0);
static SIGNALS: AtomicU64 = AtomicU64::new(0);
static STOP: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(_: i32) {
    region!("signal");
    SIGNALS.fetch_add(1, Relaxed);
}

/// A thread that is ending frees memory, and the first calls of a handler allocate.
fn block_signals() {
    // SAFETY: all zeros is an empty set, and the pointer is to it.
    unsafe {
        let mut set: libc::sigset_t = std::mem::zeroed();
        libc::sigaddset(&mut set, libc::SIGALRM);
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
    }
}

fn rounds(number: u64) {
    for round in 0..number {
        region!("round");
        Region::begin(["even", "odd"][round as usize % 2]).end();
        region!("inner");
    }
    ROUNDS.fetch_add(number, Relaxed);
}

fn until_stopped(mut work: impl FnMut()) {
    while !STOP.load(Relaxed) {
        work();
        thread::sleep(Duration::from_micros(500));
    }
}

fn calls_of(name: &str) -> u64 {
    pmcount::report().flat().iter().find(|region| region.name == name).map_or(0, |region| region.calls)
}

#[test]
fn no_call_is_lost_and_memory_stays_flat() {
    support::alone(|| {
        let seconds = std::env::var("SOAK_SECONDS").map_or(2, |seconds| seconds.parse().unwrap());
        // SAFETY: the handler is a function of this program.
        unsafe { libc::signal(libc::SIGALRM, on_signal as *const () as usize) };
        // Past this many, ended threads share their records.
        (0..300).for_each(|_| thread::spawn(|| rounds(10)).join().unwrap());
        let descriptors = open_descriptors();

        let take_signals = || {
            rounds(10);
            until_stopped(|| rounds(500));
            block_signals();
        };
        let workers: Vec<_> = (0..8).map(|_| thread::spawn(take_signals)).collect();
        let mut seen = 0;
        let others = [
            thread::spawn(|| until_stopped(|| thread::spawn(|| rounds(10)).join().unwrap())),
            thread::spawn(|| {
                until_stopped(|| {
                    region!("fork");
                    in_fork(|| {
                        rounds(10);
                        assert_eq!(calls_of("round"), 10);
                    });
                })
            }),
            thread::spawn(move || until_stopped(|| assert!(std::mem::replace(&mut seen, calls_of("round")) <= seen))),
        ];
        let signal_for = |duration| {
            let start = Instant::now();
            while start.elapsed() < duration {
                thread::sleep(Duration::from_millis(1));
                for worker in &workers {
                    // SAFETY: the thread has not been joined.
                    unsafe {
                        libc::pthread_kill(std::os::unix::thread::JoinHandleExt::as_pthread_t(worker), libc::SIGALRM)
                    };
                }
            }
            resident_bytes()
        };
        while calls_of("round") < 3000 + 8 * 10 * 500 {
            thread::yield_now();
        }
        let [early, late] = [1, 3].map(|quarters| signal_for(Duration::from_millis(250 * quarters * seconds)));
        STOP.store(true, Relaxed);
        workers.into_iter().chain(others).for_each(|thread| thread.join().unwrap());

        let (rounds, signals) = (ROUNDS.load(Relaxed), SIGNALS.load(Relaxed));
        eprintln!("{rounds} rounds, {} forks, {signals} signals; {early} then {late} bytes resident", calls_of("fork"));
        assert_eq!([calls_of("round"), calls_of("inner"), calls_of("even") + calls_of("odd")], [rounds; 3]);
        assert_eq!(calls_of("signal") + pmcount::report().unrecorded_calls(), signals);
        assert!(late < early + (8 << 20) && open_descriptors() == descriptors);
    });
}

#[test]
fn a_handler_may_enter_the_very_region_that_it_interrupts() {
    let signal_every = |microseconds| {
        let period = libc::timeval { tv_sec: 0, tv_usec: microseconds };
        let timer = libc::itimerval { it_interval: period, it_value: period };
        // SAFETY: the handler is a function of this program, and the pointer is to a live value.
        unsafe {
            libc::signal(libc::SIGALRM, on_signal as *const () as usize);
            libc::syscall(libc::SYS_setitimer, libc::ITIMER_REAL, &timer, std::ptr::null_mut::<libc::itimerval>());
        }
    };
    // The child has one thread, so that gets every signal.
    support::alone(|| {
        in_fork(|| {
            let (start, mut calls) = (Instant::now(), 1);
            Region::begin("signal").end();
            signal_every(500);
            while SIGNALS.load(Relaxed) < 1000 {
                region!("signal");
                calls += 1;
            }
            signal_every(0);
            let (report, region) = (pmcount::report(), support::region("signal"));
            assert_eq!(region.calls + report.unrecorded_calls(), calls + SIGNALS.load(Relaxed));
            assert!(u128::from(region.durations.unwrap().max) < start.elapsed().as_nanos());
        })
    });
}
