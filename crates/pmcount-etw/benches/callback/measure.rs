use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pmcount_etw::live::{self, Meter, Process, Tracer};
use pmcount_etw::sources::Counter;

use crate::fake::{LONG, MARKER_COST, machine, noise, work};
use crate::heap::BYTES_IN_USE;

const ROUNDS: usize = 9;

static COUNTED: AtomicUsize = AtomicUsize::new(0);

fn counters() -> [Counter; 4] {
    ["instructions", "cycles", "branches", "branch-misses"].map(Counter::from_name)
}

fn open() -> Tracer {
    Tracer::set_sink(|_, result| _ = COUNTED.fetch_add(result.is_ok().into(), Relaxed));
    Tracer::open(&counters()).unwrap()
}

fn regions(tracer: &Tracer, calls: usize) {
    (0..calls).for_each(|_| tracer.begin_tagged().end_tagged(1).unwrap());
}

/// The fake times all that the callback does, up to the delivery of results, and then one that only reads each record.
pub fn speed() {
    let machine = machine();
    let totals = || [c"timed-events", c"callback-time", c"plain-time"].map(|what| f64::from(machine.count(what)));
    let round = |work: &dyn Fn()| {
        let before = totals();
        work();
        assert!(live::settle(LONG));
        let after = totals();
        let [events, callback, plain] = std::array::from_fn(|index| after[index] - before[index]);
        [callback / events, plain / events]
    };
    let report = |name: &str, work: &dyn Fn()| {
        let best = (0..ROUNDS).map(|_| round(work)).reduce(|best, next| [best[0].min(next[0]), best[1].min(next[1])]);
        let [callback, plain] = best.unwrap();
        // The fake's times are in tenths of a microsecond.
        println!("{name:<34} {:>10.1} {:>13.1}", 10.0 / callback, callback / plain);
    };
    println!("{:<34} {:>10} {:>13}", "The live callback", "M events/s", "x plain pass");
    machine.set("timed");
    let tracer = open();
    report("system calls, few regions", &|| (0..20).for_each(|_| (noise(5000, 2), regions(&tracer, 10)).1));
    report("every call a region's marker", &|| regions(&tracer, 600));
    assert_eq!(COUNTED.load(Relaxed), ROUNDS * 800);
    report("every call a marker of Counters", &|| (0..600).for_each(|_| tracer.begin().0.end()));
    drop(tracer);
    let _meter = Meter::open(&counters(), Process::ChildrenOf(std::process::id())).unwrap();
    report("only switches (stat)", &|| noise(100_000, 100));
}

/// Short-lived threads make spans that nobody reads, among other programs' events and losses, under a meter.
pub fn memory(seconds: u64) {
    let (machine, started, mut rounds) = (machine(), Instant::now(), 0);
    let _meter = Meter::open(&counters(), Process::Itself(std::process::id())).unwrap();
    let tracer = open();
    let round = || {
        regions(&tracer, 50);
        (0..50).for_each(|_| tracer.begin().0.end());
        drop(tracer.begin());
        noise(5000, 20);
    };
    println!("{:>8} {:>10} {:>14}", "seconds", "spans", "least heap, KB");
    for tenth in 1..=10 {
        let mut least = usize::MAX;
        while started.elapsed() < Duration::from_secs(seconds) * tenth / 10 {
            rounds += 1;
            machine.set(if rounds % 50 == 0 { "drop-events" } else { "" });
            std::thread::scope(|scope| _ = scope.spawn(round));
            std::thread::sleep(Duration::from_millis(50));
            least = least.min(BYTES_IN_USE.load(Relaxed));
        }
        println!("{:>8} {:>10} {:>14}", started.elapsed().as_secs(), 101 * rounds, least / 1000);
    }
    machine.set("");
    assert!(live::settle(LONG));
    let (span, ticket) = tracer.begin();
    work(1000);
    span.end();
    assert_eq!(ticket.wait(LONG).unwrap().as_ref().unwrap().get(&counters()[0]), Ok(1000 + MARKER_COST));
}
