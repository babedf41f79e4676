//! How many events a second one core decodes and attributes, beside a plain pass over the same bytes.

#[allow(dead_code, reason = "the benchmark only encodes")]
#[path = "../tests/model/file.rs"]
mod file;
mod heap;
#[allow(dead_code, reason = "the true counts are for the tests")]
#[path = "../tests/model/machine.rs"]
mod machine;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use heap::ALLOCATIONS;
use machine::{Logged, Machine, ROOT, WRITER};
use pmcount_etw::attribution::{Process, Spans, Totals};
use pmcount_etw::{Event, Marker, etl};

const EVENTS: usize = 1_000_000;
const BETWEEN_CHECKPOINTS: usize = 100_000;

/// The buffers of each flush, one CPU after another, as a live trace delivers them.
fn buffers(log: &[Logged]) -> Vec<(u16, Vec<u8>)> {
    let mut all = Vec::new();
    for (serial, events) in (0..).zip(log.chunks(BETWEEN_CHECKPOINTS)) {
        let mut by_cpu = BTreeMap::<u16, Vec<u8>>::new();
        events.iter().for_each(|event| file::encode(event, by_cpu.entry(event.cpu).or_default()));
        let (mut checkpoint, time) = (Vec::new(), events[events.len() - 1].time);
        for marker in [Marker::Flushing { serial }, Marker::Flushed { serial, losses: 0 }] {
            file::encode(&Logged::marker(marker, 0, 1, time), &mut checkpoint);
        }
        all.extend(by_cpu.into_iter().chain([(0, checkpoint)]));
    }
    all
}

fn decode(buffers: &[(u16, Vec<u8>)], mut visit: impl FnMut(&Event)) {
    for (cpu, bytes) in buffers {
        let mut rest = &bytes[..];
        while let Some((event, size)) = etl::parse_event(rest, *cpu) {
            visit(&event);
            rest = &rest[size.next_multiple_of(8)..];
        }
    }
}

/// The seconds of the fastest run, and the allocations of one.
fn best(mut work: impl FnMut()) -> (f64, usize) {
    let once = |_| {
        let (allocations, start) = (ALLOCATIONS.load(Relaxed), Instant::now());
        work();
        (start.elapsed(), ALLOCATIONS.load(Relaxed) - allocations)
    };
    (0..9).map(once).min().map_or((0.0, 0), |(time, allocations)| (time.as_secs_f64(), allocations))
}

fn main() {
    println!("{:<34} {:>10} {:>13} {:>12}", "1M events", "M events/s", "x plain pass", "allocations");
    for (name, cpus, counters, markers, switches) in [
        ("system calls, few regions", 16, 4, 1, 2),
        ("every call a marker", 16, 4, 100, 2),
        ("half switches, 7 counters", 128, 7, 30, 50),
        ("only switches (stat)", 16, 5, 0, 100),
    ] {
        let mut machine = Machine::new(1, cpus, counters);
        (machine.markers, machine.switches) = (markers, switches);
        while machine.log.len() < EVENTS {
            machine.step();
        }
        let buffers = buffers(&machine.log);
        let ended = machine.spans.values().filter(|span| span.ended != u64::MAX).count();
        let add_words = |(_, bytes): &(u16, Vec<u8>)| {
            bytes.as_chunks().0.iter().fold(0, |sum, &word| sum ^ u64::from_le_bytes(word))
        };
        let (plain, _) = best(|| buffers.iter().for_each(|buffer| _ = black_box(add_words(buffer))));
        let (seconds, allocations) = best(|| {
            let (mut spans, mut counted) = (Spans::new(counters, Some(WRITER)), 0);
            let mut totals = (markers == 0).then(|| Totals::new(counters, WRITER, Process::ChildrenOf(ROOT)));
            decode(&buffers, |event| {
                totals.as_mut().map(|totals| totals.push(event));
                spans.push(event, |end| counted += usize::from(black_box(end).counts.is_some()));
            });
            assert!(counted + 1 >= ended, "{counted} of {ended} spans");
            black_box(totals.map(|totals| totals.snapshot()));
        });
        let rate = machine.log.len() as f64 / seconds / 1e6;
        println!("{name:<34} {rate:>10.1} {:>13.1} {allocations:>12}", seconds / plain);
    }
}
