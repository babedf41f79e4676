//! Random schedules with known counts. Every span must come out exact, or lost for a reason.

mod file;
mod fuzz;
mod machine;
mod small;

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::ops::RangeInclusive;

use machine::{Logged, Machine, ROOT, Truth, WRITER};
use pmcount_etw::attribution::{Process, SpanCounts, SpanEnd, Spans, Total, Totals};
use pmcount_etw::{Hook, Marker, Record, etl};

const ROUNDS: u64 = 8;
/// The checkpoints' own thread runs on a CPU outside the model.
const CONTROL_CPU: u16 = 300;

struct Run {
    machine: Machine,
    delivered: Vec<Logged>,
    /// From the start of each round's flush to the end of the next.
    rounds: Vec<RangeInclusive<u64>>,
}

/// Runs a machine and delivers its events as a live trace does. `harm` may change a round's events before that, and
/// says how many losses the trace would admit to.
fn run(seed: u64, mut harm: impl FnMut(u64, &mut Vec<Logged>, &mut fastrand::Rng) -> u64) -> Run {
    let cpus = [1, 2, 3, 8, 70, 260][seed as usize % 6];
    let mut machine = Machine::new(seed, cpus, 1 + seed as usize % 7);
    let (mut delivered, mut rounds, mut taken, mut losses, mut settled) = (Vec::new(), Vec::new(), 0, 0, 0);
    for serial in 0..ROUNDS {
        (0..200 + 5 * cpus).for_each(|_| machine.step());
        machine.time += 1;
        let until = machine.time;
        // Threads run on during the flush, but not during the last.
        (0..if serial + 1 < ROUNDS { 20 } else { 0 }).for_each(|_| machine.step());
        let mut events = machine.log[std::mem::replace(&mut taken, machine.log.len())..].to_vec();
        losses += harm(serial, &mut events, &mut machine.random);
        events.push(Logged::marker(Marker::Flushing { serial }, CONTROL_CPU, 1, until));

        let mut by_cpu = BTreeMap::<u16, VecDeque<Logged>>::new();
        events.into_iter().for_each(|event| by_cpu.entry(event.cpu).or_default().push_back(event));
        let mut queues: Vec<_> = by_cpu.into_values().collect();
        while !queues.is_empty() {
            let index = machine.random.usize(..queues.len());
            let length = machine.random.usize(1..=queues[index].len());
            delivered.extend(queues[index].drain(..length));
            queues.retain(|queue| !queue.is_empty());
        }
        delivered.push(Logged::marker(Marker::Flushed { serial, losses }, CONTROL_CPU, 1, machine.time));
        rounds.push(std::mem::replace(&mut settled, until)..=machine.time);
    }
    Run { machine, delivered, rounds }
}

impl Run {
    fn results(&self) -> HashMap<u64, Option<SpanCounts>> {
        let (mut spans, mut results) = (Spans::new(self.machine.counters, Some(WRITER)), HashMap::new());
        for logged in &self.delivered {
            spans.push(&logged.event(), |end| {
                assert_eq!((end.tag, end.thread), (!end.span, self.machine.spans[&end.span].thread));
                assert!(results.insert(end.span, end.counts).is_none());
            });
        }
        results
    }

    /// Checks that no span is wrong, and that only those that `may_be_lost` are lost. Counts the right and the lost.
    fn check(&self, seed: u64, may_be_lost: impl Fn(&Truth) -> bool) -> (usize, usize) {
        let results = self.results();
        let (mut right, mut lost) = (0, 0);
        for (span, truth) in self.machine.spans.iter().filter(|(_, truth)| truth.ended != u64::MAX) {
            if let Some(counts) = results.get(span).copied().flatten() {
                assert_eq!(counts, truth.counts, "seed {seed}, span {span}");
                right += 1;
            } else {
                assert!(may_be_lost(truth), "seed {seed}: span {span} is lost");
                lost += 1;
            }
        }
        (right, lost)
    }

    fn followed(&self) -> Option<Total> {
        let mut totals = Totals::new(self.machine.counters, WRITER, Process::ChildrenOf(ROOT));
        self.delivered.iter().for_each(|logged| _ = totals.push(&logged.event()));
        totals.snapshot().processes.since(&Total::default())
    }
}

fn overlaps(span: &Truth, times: &RangeInclusive<u64>) -> bool {
    span.began <= *times.end() && span.ended >= *times.start()
}

/// How many times as long as usual the random tests run: `PMCOUNT_FUZZ_EFFORT`.
fn effort() -> u64 {
    std::env::var("PMCOUNT_FUZZ_EFFORT").map_or(1, |effort| effort.parse().unwrap())
}

fn check_seeds(check: impl Fn(u64) -> (usize, usize)) -> (usize, usize) {
    (0..60 * effort()).map(check).fold((0, 0), |sum, (right, lost)| (sum.0 + right, sum.1 + lost))
}

#[test]
fn whole_traces_give_exact_spans_and_process_totals() {
    let (right, _) = check_seeds(|seed| {
        let run = run(seed, |_, _, _| 0);
        assert_eq!(run.followed(), Some(run.machine.followed), "seed {seed}");
        run.check(seed, |_| false)
    });
    assert!(right > 5000, "{right}");
}

/// Drops the events of one CPU for a round, or a stretch of them, or some of all CPUs. Gives those, by CPU and time.
fn run_with_loss(seed: u64, has_stamps: bool) -> (Run, HashSet<(u16, u64)>) {
    let mut dropped = HashSet::new();
    let run = run(seed, |round, events, random| {
        for event in events.iter_mut().filter(|event| !has_stamps && event.hook == Hook::MARKER) {
            event.payload.truncate(24);
        }
        if round != 3 {
            return 0;
        }
        let (cpu, percent, from) = (events[0].cpu, random.u32(1..60), random.usize(..events.len() - 40));
        let (kind, stretch) = (random.u32(..3), events[from].time..events[from + random.usize(2..40)].time);
        let is_dropped = |event: &mut Logged| match kind {
            0 => event.cpu == cpu,
            1 => stretch.contains(&event.time),
            _ => random.u32(..100) < percent,
        };
        dropped.extend(events.extract_if(.., is_dropped).map(|event| (event.cpu, event.time)));
        // Either the trace's count of losses rises, or it delivers a record of the loss.
        let is_counted = random.bool();
        events.extend((!is_counted).then(|| Logged { cpu, ..Logged::new(Hook::LOST_BUFFERS, 0, &[]) }));
        u64::from(is_counted)
    });
    assert_eq!(run.followed(), None);
    (run, dropped)
}

#[test]
fn a_loss_takes_only_the_spans_whose_thread_lost_events() {
    let spared = Cell::new(0);
    let (right, lost) = check_seeds(|seed| {
        let (run, dropped) = run_with_loss(seed, true);
        let (mut running, mut harmed) = (HashMap::new(), run.machine.late.clone());
        for logged in &run.machine.log {
            let (before, came_unseen) = running.get(&logged.cpu).copied().unwrap_or_default();
            let is_dropped = dropped.contains(&(logged.cpu, logged.time));
            let after = if let Some(Record::Switch { new, .. }) = logged.event().decode() { new } else { before };
            running.insert(logged.cpu, (after, if after == before { came_unseen } else { is_dropped }));
            // A thread that lacks the switch which brought it to a CPU is harmed for as long as it stays.
            harmed.extend((is_dropped || came_unseen).then_some((logged.time, before)));
            harmed.extend(is_dropped.then_some((logged.time, after)));
        }
        let is_harmed = |span: &Truth| {
            harmed.iter().any(|(time, thread)| *thread == span.thread && (span.called..=span.ended).contains(time))
        };
        let is_near = |span: &Truth| span.ended != u64::MAX && overlaps(span, &run.rounds[3]);
        spared.update(|spared| spared + run.machine.spans.values().filter(|it| is_near(it) && !is_harmed(it)).count());
        // A thread is followed from the flush that brings its first marker, which may be after that call was entered.
        let is_split = |span: &Truth| run.rounds.iter().any(|round| (span.called..=span.began).contains(round.start()));
        run.check(seed, |span| is_near(span) && (is_harmed(span) || is_split(span)))
    });
    assert!(right > 2500 && lost > 300 && spared.get() > 300, "{right} {lost} {spared:?}");
}

#[test]
fn without_stamps_a_loss_takes_the_spans_around_it_and_no_others() {
    let (right, lost) = check_seeds(|seed| {
        let (run, _) = run_with_loss(seed, false);
        run.check(seed, |span| overlaps(span, &run.rounds[3]))
    });
    assert!(right > 2500 && lost > 500, "{right} {lost}");
}

#[test]
fn a_missing_switch_is_noticed_without_a_report() {
    let (_, lost) = check_seeds(|seed| {
        let run = run(seed, |round, events, _| {
            if let (3, Some(index)) = (round, events.iter().position(|event| event.hook == Hook::SWITCH)) {
                events.remove(index);
            }
            0
        });
        run.check(seed, |span| span.ended >= *run.rounds[3].start() && span.began <= *run.rounds[5].end())
    });
    assert!(lost > 5, "{lost}");
}

#[test]
fn a_counter_that_goes_backwards_takes_only_the_spans_that_ran_on_it() {
    let (_, lost) = check_seeds(|seed| {
        let mut harmed = (0, 0);
        let run = run(seed, |round, events, random| {
            if round == 3 {
                let mut readings: Vec<_> = events.iter_mut().filter(|event| !event.counters.is_empty()).collect();
                let event = readings.swap_remove(random.usize(..readings.len()));
                if random.bool() {
                    event.counters[0] = [0; 8]
                } else {
                    event.counters.clear()
                }
                harmed = (event.cpu, event.time);
            }
            0
        });
        let on_cpu = || run.machine.log.iter().filter(|event| event.cpu == harmed.0 && !event.counters.is_empty());
        let next = on_cpu().find(|event| event.time > harmed.1).map_or(u64::MAX, |event| event.time);
        let (right, lost) = run.check(seed, |span| overlaps(span, &(harmed.1..=next)));
        assert!(lost <= 8, "seed {seed}: {lost} spans are more than two threads have open");
        (right, lost)
    });
    assert!(lost > 20, "{lost}");
}

#[test]
fn reported_corruption_takes_the_spans_since_the_last_good_reading() {
    let (_, lost) = check_seeds(|seed| {
        let mut harmed = 0..=0;
        let run = run(seed, |round, events, _| {
            if round == 3 {
                harmed = events[50].time..=events[80].time;
                let payload =
                    [&[0u32, 1, 10].map(u32::to_le_bytes).concat()[..], &harmed.start().to_le_bytes()].concat();
                events.insert(81, Logged { hook: Hook::COUNTER_CORRUPTION, payload, ..events[80].clone() });
            }
            0
        });
        let counted = run.check(seed, |span| overlaps(span, &harmed));
        let affected = run.machine.spans.values().filter(|span| span.ended != u64::MAX && overlaps(span, &harmed));
        assert_eq!(counted.1, affected.count());
        counted
    });
    assert!(lost > 50, "{lost}");
}

#[test]
fn a_file_replays_to_the_same_spans() {
    for seed in 0..6 {
        let run = run(seed, |_, _, _| 0);
        let mut replayed = HashMap::new();
        let bytes = file::write(&run.machine.log);
        let report = |end: SpanEnd| _ = replayed.insert(end.span, end.counts);
        etl::File::parse(&bytes).unwrap().for_each_span(report).unwrap();
        assert_eq!(replayed, run.results());
    }
}
