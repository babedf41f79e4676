//! Damaged files and senseless events give an error or some answer, and never a panic.

use fastrand::Rng;
use pmcount_etw::attribution::{Process, Spans, Totals};
use pmcount_etw::etl::{Error, File};
use pmcount_etw::{Hook, Marker, Stamp};

use super::machine::{Logged, WRITER};
use super::{effort, file, run, small};

fn read(bytes: &[u8]) -> Result<usize, Error> {
    let file = File::parse(bytes)?;
    let profile = file.for_each_profile_entry(|_| ());
    file.for_each_span(drop).inspect(|_| assert_eq!(profile, Ok(())))
}

#[test]
fn damaged_files() {
    let mut random = Rng::with_seed(3);
    for (events, rounds) in [(run(2, |_, _, _| 0).machine.log, 50 * effort()), (small::events(), 2000 * effort())] {
        let whole = file::write(&events);
        let is_refused = |_: &u64| {
            let mut bytes = whole.clone();
            for _ in 0..random.usize(1..12) {
                let at = random.usize(..bytes.len());
                bytes[at] = random.u8(..);
            }
            read(&bytes).is_err()
        };
        let refused = (0..rounds).filter(is_refused).count() as u64;
        assert!((rounds / 20..rounds * 19 / 20).contains(&refused), "{refused} of {rounds}");
    }
}

#[test]
fn compressed_buffers_of_any_bytes() {
    let mut random = Rng::with_seed(4);
    let is_refused = |_: &u64| {
        let mut byte = |_| [0, 0, 0, 7, 15, 0xFF, random.u8(..)][random.usize(..7)];
        let body: Vec<u8> = (0..64).map(&mut byte).collect();
        read(&[file::write(&[]), file::buffer(0, &body, random.usize(65..400))].concat()).is_err()
    };
    assert!((0..5000 * effort()).filter(is_refused).count() > 2500);
}

/// Few enough values that ids, times and keys meet, and the extremes.
fn number(random: &mut Rng) -> u64 {
    [0, 4, 8, 8, random.u64(..4), u32::MAX.into(), u64::MAX - 1, 4 << 32 | 8][random.usize(..8)]
}

fn senseless(random: &mut Rng, time: u64) -> Logged {
    const HOOKS: [u16; 22] = [
        0x0301, 0x0302, 0x0501, 0x0502, 0x0524, 0x0525, 0x0F2E, 0x0F2F, 0x0F30, 0x0F31, 0x0F33, 0x0F34, 0x0F48, 0x030A,
        0x1402, 0x1820, 0x1823, 0x1825, 0x1826, 0xF120, 0xF224, 0xF000,
    ];
    let (cpu, thread, span) = (random.u16(..2), [8, 8, 8, 4, u32::MAX][random.usize(..5)], random.u64(..3));
    let time = if random.u8(..50) == 0 { number(random) } else { time };
    let checkpoint = [Marker::Flushing { serial: 0 }, Marker::Flushed { serial: 0, losses: span / 2 }];
    let others = [Marker::Cancel { span }, Marker::Reader, Marker::Follow(Process::Itself(4))];
    let hook = match random.usize(..16) {
        kind @ 0..6 => {
            let markers = [&[Marker::Begin { span }][..], &[Marker::End { span, tag: 0 }], &checkpoint, &others];
            let mut logged = Logged::marker(*random.choice(markers[kind % 4]).unwrap(), cpu, thread, time);
            logged.payload.extend(Stamp { called: number(random), ..Stamp::default() }.encode());
            return logged;
        }
        6..9 => Hook::SYSCALL_ENTER,
        9..12 => Hook::SYSCALL_EXIT,
        _ => Hook(HOOKS[random.usize(..HOOKS.len())]),
    };
    let payload: Vec<u8> = (0..random.usize(..9)).flat_map(|_| number(random).to_le_bytes()).collect();
    Logged { cpu, counters: vec![time.to_le_bytes()], ..Logged::new(hook, time, &payload) }
}

#[test]
fn events_in_any_order() {
    let (mut random, mut counted) = (Rng::with_seed(5), 0);
    for _ in 0..1000 * effort() {
        let events: Vec<Logged> = (10..110).map(|time| senseless(&mut random, time)).collect();
        let (mut spans, mut totals) = (Spans::new(1, None), Totals::new(1, WRITER, Process::Itself(4)));
        for logged in &events {
            totals.push(&logged.event());
            spans.push(&logged.event(), |end| counted += u32::from(end.counts.is_some()));
        }
        assert!(totals.snapshot().cpus.len() <= 2);
        assert!(read(&file::write(&events)).is_ok());
    }
    assert!(counted > 0);
}
