//! Files at and past each limit, under a cap on memory. Work that was not linear would take these minutes.

#![cfg(target_os = "linux")]
#![allow(dead_code, reason = "the model has more than is needed here")]

#[path = "model/file.rs"]
mod file;
#[path = "model/machine.rs"]
mod machine;

use std::sync::{Mutex, MutexGuard, PoisonError};

use machine::Logged;
use pmcount_etw::etl::{Entry, Error, File};
use pmcount_etw::{Hook, Marker};

const CAP: u64 = 768 << 20;
const LARGEST_BUFFER: usize = (16 << 20) - 72;

/// The cap is the process's, so one test runs at a time.
fn capped() -> MutexGuard<'static, ()> {
    static ALONE: Mutex<()> = Mutex::new(());
    // SAFETY: the pointer is to a live value. One heap keeps the threads' reservations from using up the cap.
    unsafe {
        #[cfg(target_env = "gnu")]
        libc::mallopt(libc::M_ARENA_MAX, 1);
        assert_eq!(libc::setrlimit(libc::RLIMIT_AS, &libc::rlimit { rlim_cur: CAP, rlim_max: CAP }), 0);
    }
    ALONE.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A buffer of about a hundred bytes, in which one event is repeated for `size` bytes.
fn repeating(cpu: u16, size: usize) -> Vec<u8> {
    let mut event = Vec::new();
    file::encode(&Logged::new(Hook::SYSCALL_EXIT, 1, &[]), &mut event);
    let (sixteen_literals, from_sixteen_back) = (0xFFFF_u32.to_le_bytes(), [15 << 3 | 7, 0, 15, 0xFF, 0, 0]);
    let body = [&sixteen_literals, &event[..], &from_sixteen_back, &(size as u32).to_le_bytes()].concat();
    file::buffer(cpu, &body, size / 16 * 16)
}

fn events_in(buffers: impl Iterator<Item = Vec<u8>>, padding: usize) -> Result<usize, Error> {
    let mut bytes: Vec<u8> = [file::write(&[])].into_iter().chain(buffers).flatten().collect();
    bytes.extend(vec![0; padding]);
    let mut events = 0;
    File::parse(&bytes)?.for_each_event(|_| events += 1).map(|()| events)
}

#[test]
fn a_small_file_cannot_claim_all_memory_or_time() {
    let _capped = capped();
    assert_eq!(events_in([repeating(0, 1 << 20)].into_iter(), 0), Ok(1 + (1 << 16)));
    assert_eq!(events_in((0..2).map(|_| repeating(0, LARGEST_BUFFER)), 0), Err(Error::TooLarge));
    assert_eq!(events_in((0..129).map(|cpu| repeating(cpu, LARGEST_BUFFER)), 33 << 20), Err(Error::TooLarge));
    for buffer in [repeating(0, 16 << 20), repeating(4096, 64)] {
        assert!(matches!(events_in([buffer].into_iter(), 0), Err(Error::Damaged(_))));
    }
}

#[test]
fn a_lack_of_memory_is_an_error() {
    let _capped = capped();
    let reserve = || {
        let mut room = Vec::<u8>::new();
        room.try_reserve_exact(4 << 20).ok().map(|()| room)
    };
    let mut hoard: Vec<_> = std::iter::from_fn(reserve).collect();
    hoard.pop();
    assert_eq!(events_in([repeating(0, LARGEST_BUFFER)].into_iter(), 0), Err(Error::OutOfMemory));
}

#[test]
fn of_very_many_open_spans_the_newer_count_in_any_order() {
    const OPEN: u64 = (1 << 17) + 1;
    let _capped = capped();
    let ends = (0..OPEN).map(|index| Marker::End { span: index * 7919 % OPEN, tag: 0 });
    let call = |(time, marker): (u64, Marker)| {
        let counted = |hook| Logged { counters: vec![time.to_le_bytes()], ..Logged::new(hook, time, &[]) };
        [counted(Hook::SYSCALL_ENTER), Logged::marker(marker, 0, 8, time), counted(Hook::SYSCALL_EXIT)]
    };
    let events: Vec<_> = (1..).zip((0..OPEN).map(|span| Marker::Begin { span }).chain(ends)).flat_map(call).collect();
    let mut counted = 0;
    let count = |end: pmcount_etw::attribution::SpanEnd| counted += u64::from(end.counts.is_some());
    File::parse(&file::write(&events)).unwrap().for_each_span(count).unwrap();
    assert_eq!(counted, OPEN - (1 << 16));
}

#[test]
fn samples_of_very_many_threads_with_very_deep_stacks_are_all_visited() {
    const THREADS: u64 = 100_000;
    const KERNEL: u64 = 1 << 63;
    let _capped = capped();
    let event = |hook, time, words: &[u64]| {
        Logged::new(hook, time, &words.iter().copied().flat_map(u64::to_le_bytes).collect::<Vec<_>>())
    };
    let sample = |tid| {
        let ending_process = event(Hook::PROCESS_END, tid, &[0, tid, 0, 0]);
        [
            event(Hook::TIMER_SAMPLE, tid, &[KERNEL, tid]),
            event(Hook::STACK_KEY_KERNEL, tid, &[tid, tid << 32, KERNEL]),
            ending_process,
        ]
    };
    let mut events: Vec<_> = (1..=THREADS).flat_map(sample).collect();
    events.push(event(Hook::STACK_KEY_RUNDOWN, THREADS + 1, &[KERNEL; 8000]));
    let mut frames = 0;
    let count = |entry: Entry| frames += if let Entry::Sample(sample) = entry { sample.stack.len() as u64 } else { 0 };
    File::parse(&file::write(&events)).unwrap().for_each_profile_entry(count).unwrap();
    assert_eq!(frames, THREADS * 256);
}
