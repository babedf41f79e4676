use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pmcount_etw::live::{self, Meter, Process, Tracer};
use pmcount_etw::sources::Counter;

use crate::fake::{LONG, MARKER_COST, machine, noise, work};
use crate::heap::BYTES_IN_USE;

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
    let report = |name: &str, work: &dyn Fn()| {
        let totals = || [c"timed-events", c"callback-time", c"plain-time"].map(|what| f64::from(machine.count(what)));
        let before = totals();
        machine.set("timed");
        work();
        assert!(live::settle(LONG));
        machine.set("");
        let after = totals();
        let [events, callback, plain] = std::array::from_fn(|index| after[index] - before[index]);
        println!("{name:<34} {:>10.1} {:>13.1} {events:>12}", 10.0 * events / callback, callback / plain);
    };
    println!("{:<34} {:>10} {:>13} {:>12}", "the live callback", "M events/s", "x plain pass", "events");
    let tracer = open();
    // The tables grow to their size.
    regions(&tracer, 5000);
    report("system calls, few regions", &|| (0..200).for_each(|_| (noise(5000, 2), regions(&tracer, 10)).1));
    report("every call a region's marker", &|| regions(&tracer, 20_000));
    assert_eq!(COUNTED.load(Relaxed), 27_000);
    report("every call a span's marker", &|| (0..20_000).for_each(|_| tracer.begin().0.end()));
    drop(tracer);
    let _meter = Meter::open(&counters(), Process::ChildrenOf(std::process::id())).unwrap();
    report("only switches (stat)", &|| noise(1_000_000, 100));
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
