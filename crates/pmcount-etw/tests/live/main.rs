//! The live trace against the fake Windows of `rigs/windows --fake-etw`, whose counts are known.

#![cfg(windows)]

mod fake;

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use fake::{LONG, MARKER_COST, START_UP, child, is_child, machine, work};
use pmcount_etw::attribution::Process;
use pmcount_etw::etl::{Entry, File};
use pmcount_etw::live::{self, Error, Meter, Recording, Sampled, Ticket, Tracer};
use pmcount_etw::sources::Counter;
use windows_sys::Win32::System::Diagnostics::Etw as etw;
use windows_sys::Win32::System::{JobObjects as jobs, Threading};

fn counters(names: &str) -> Vec<Counter> {
    names.split(',').map(Counter::from_name).collect()
}

fn open(names: &str) -> Tracer {
    Tracer::open(&counters(names)).unwrap()
}

fn measure(tracer: &Tracer, instructions: u64) -> Ticket {
    let (span, ticket) = tracer.begin();
    work(instructions);
    span.end();
    ticket
}

fn count(ticket: &Ticket, name: &str) -> Result<u64, Error> {
    ticket.wait(LONG).expect("no result").clone()?.get(&Counter::from_name(name))
}

fn assert_counts(tracer: &Tracer) {
    assert_eq!(count(&measure(tracer, 5000), "instructions"), Ok(5000 + MARKER_COST));
}

fn stop_from_outside() {
    let name = live::facts().unwrap().name;
    assert!(Command::new("logman").args(["stop", &name, "-ets"]).status().unwrap().success());
}

/// Starts a child that has a trace, and holds it until its input is closed.
fn start_holder(test: &str) -> Child {
    let mut holder = child(test).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    assert!(BufReader::new(holder.stdout.as_mut().unwrap()).lines().any(|line| line.unwrap().contains("holding")));
    holder
}

fn hold(names: &str) {
    let tracer = open(names);
    let _keeps_it_in_use = tracer.begin();
    println!("holding");
    let _ = std::io::stdin().read(&mut [0]);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn nested_and_overlapping_spans_of_many_threads_are_exact() {
    let machine = machine();
    for faults in ["", "short-switches"] {
        machine.set(faults);
        let (tracer, markers) = (open("instructions,cycles,branches"), machine.count(c"markers"));
        let measure = |size: u64| {
            let (first, first_ticket) = tracer.begin();
            work(size);
            let (second, second_ticket) = tracer.begin();
            let inner = measure(&tracer, 10 * size);
            first.end();
            work(100 * size);
            second.end();
            [(inner, 10 * size, 1), (first_ticket, 11 * size, 4), (second_ticket, 110 * size, 4)]
        };
        std::thread::scope(|scope| {
            for thread in 1..=4 {
                scope.spawn(move || {
                    for (ticket, work, markers) in
                        (1..=10).flat_map(|round| measure(100 * thread * round)).collect::<Vec<_>>()
                    {
                        let all = work + markers * MARKER_COST;
                        let counts = ["instructions", "cycles", "BranchInstructions"].map(|name| count(&ticket, name));
                        assert_eq!(counts, [Ok(all), Ok(2 * all), Ok(all / 4)]);
                    }
                });
            }
        });
        assert_eq!(machine.count(c"markers") - markers, 4 * 10 * 6, "a marker is one call");
    }
    assert_eq!(machine.count(c"sessions"), 0);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn one_wait_settles_all_earlier_spans() {
    let _machine = machine();
    let tracer = open("instructions");
    let tickets: Vec<_> = (0..50).map(|_| measure(&tracer, 100)).collect();
    assert!(tickets[49].wait(LONG).is_some());
    assert!(tickets.iter().all(|ticket| matches!(ticket.get(), Some(Ok(_)))));
    // Closing settles too.
    let last = measure(&tracer, 700);
    drop(tracer);
    assert_eq!(count(&last, "instructions"), Ok(700 + MARKER_COST));
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_fault_loses_the_spans_that_it_touches_and_later_ones_are_right() {
    let machine = machine();
    let tracer = open("instructions");
    for (fault, includes_end) in
        [("drop-events", false), ("backwards", false), ("buffers-full", true), ("drop-markers", true)]
    {
        assert_counts(&tracer);
        let (span, ticket) = tracer.begin();
        machine.set(fault);
        work(1000);
        machine.set(if includes_end { fault } else { "" });
        span.end();
        machine.set("");
        assert_eq!(count(&ticket, "instructions"), Err(Error::Lost), "{fault}");
        // A counter's step back is distrusted until the next reading, and a loss until the next checkpoint.
        work(100);
        assert!(live::settle(LONG));
    }
    assert_counts(&tracer);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_stopped_trace_loses_open_spans_and_starts_again() {
    let _machine = machine();
    let tracer = open("instructions");
    let (span, ticket) = tracer.begin();
    stop_from_outside();
    span.end();
    assert_eq!(count(&ticket, "instructions"), Err(Error::Stopped));
    assert!(live::settle(LONG));
    assert_counts(&tracer);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn only_a_new_counter_restarts_the_trace() {
    let machine = machine();
    let first = open("instructions");
    let (started, ended) = (machine.count(c"started"), measure(&first, 300));
    let (span, open_meanwhile) = first.begin();
    let _same = open("InstructionsRetiredFixed,L1-icache-load-misses");
    assert_eq!(machine.count(c"started"), started);
    let second = open("branch-misses");
    span.end();
    assert_eq!((machine.count(c"started"), machine.count(c"sessions")), (started + 1, 1));
    assert_eq!(count(&ended, "instructions"), Ok(300 + MARKER_COST));
    assert_eq!(count(&open_meanwhile, "instructions"), Err(Error::Stopped));
    assert_eq!(count(&measure(&second, 900), "branch-misses"), Ok(10));
    assert_counts(&first);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn an_idle_trace_stops_and_comes_back() {
    let machine = machine();
    let tracer = open("instructions");
    assert_eq!(machine.count(c"tracing-calls"), 1);
    machine.wait_for(c"sessions", 0);
    assert_counts(&tracer);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn raw_codes_are_registered_for_the_run_only() {
    let machine = machine();
    let listed = machine.count(c"sources");
    let tracer = Tracer::open(&[Counter::Raw(0x01C2), Counter::Raw(1 << 60)]).unwrap();
    assert_eq!(count(&measure(&tracer, 900), "pmcount-r1c2"), Ok(10 * 0x01C2));
    assert_eq!(tracer.layout().lane(&Counter::Raw(1 << 60)), Err(Error::BadCode));
    drop(tracer);
    assert_eq!(machine.count(c"sources"), listed);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn counters_that_do_not_fit_are_absent_and_the_rest_count() {
    let machine = machine();
    machine.set("fixed-held");
    let ticket = measure(&open("instructions,cycles,branches,branch-misses,cache-misses"), 900);
    assert_eq!((count(&ticket, "instructions"), count(&ticket, "branch-misses")), (Ok(1000), Ok(10)));
    assert!(matches!(count(&ticket, "cache-misses"), Err(Error::CountersTaken(_))));
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn each_refusal_names_its_cure_and_leaves_nothing_behind() {
    let machine = machine();
    for (fault, name, cure) in [
        ("not-elevated", "cycles", "Run as administrator"),
        ("blocked", "cycles", "anti-cheat"),
        ("no-privilege", "cycles", "Profile system performance"),
        ("no-sessions", "cycles", "logman query -ets"),
        ("bad-block", "cycles", "error 87; please report"),
        ("all-held", "cycles", "(7 of 7 are in use); ask for fewer events, or close what `wpr -pmcsessions`"),
        ("no-pmu", "cycles", "lists no hardware counters"),
        ("no-counters", "cycles", "do not count"),
        ("zeros", "cycles", "do not count"),
        ("silent", "cycles", "delivers no events"),
        ("no-raw", "pmcount-rc0", "did not take this event code"),
        ("", "DcacheMisses", "choose from TotalIssues, BranchInstructions"),
    ] {
        machine.set(fault);
        let refusal = Tracer::open(&counters(name)).err().expect(fault).to_string();
        assert!(refusal.contains(cure), "{fault}: {refusal}");
        assert_eq!(machine.count(c"sessions"), 0, "{fault}");
    }
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_second_program_is_told_who_has_the_trace_and_the_keeper_stops_a_killed_ones() {
    if is_child() {
        return hold("instructions");
    }
    let machine = machine();
    let mut holder = start_holder("a_second_program_is_told_who_has_the_trace_and_the_keeper_stops_a_killed_ones");
    assert_eq!(Tracer::open(&counters("cycles")).err(), Some(Error::Busy(Some(holder.id()))));
    assert_eq!((live::clean_up(), machine.count(c"sessions")), (Ok(Vec::new()), 1));
    holder.kill().unwrap();
    holder.wait().unwrap();
    machine.wait_for(c"sessions", 0);
}

/// How many processes `work` leaves running. This process stays in the job that counts them.
fn processes_left_by(work: impl FnOnce()) -> u32 {
    let mut list = [jobs::JOBOBJECT_BASIC_PROCESS_ID_LIST::default(); 8];
    let (class, size) = (jobs::JobObjectBasicProcessIdList, size_of_val(&list) as u32);
    // SAFETY: the nulls are allowed, the job stays open, and the size is that of the answer.
    unsafe {
        let job = jobs::CreateJobObjectW(std::ptr::null(), std::ptr::null());
        assert_ne!(jobs::AssignProcessToJobObject(job, Threading::GetCurrentProcess()), 0);
        work();
        jobs::QueryInformationJobObject(job, class, list.as_mut_ptr().cast(), size, std::ptr::null_mut());
    }
    list[0].NumberOfAssignedProcesses - 1
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn only_a_program_that_gets_the_trace_starts_a_keeper() {
    if is_child() {
        let mut opened = None;
        let keepers = processes_left_by(|| opened = Tracer::open(&counters("cycles")).ok());
        return assert_eq!(keepers > 0, opened.is_some());
    }
    let (machine, name) = (machine(), "only_a_program_that_gets_the_trace_starts_a_keeper");
    for fault in ["", "not-elevated"] {
        assert!(child(name).env("FAKE_ETW", fault).status().unwrap().success(), "{fault}");
    }
    let tracer = open("instructions");
    assert!(child(name).status().unwrap().success());
    drop((tracer, machine));
}

/// Starts a trace as another program would, or as one of ours that died with its keeper did.
fn start_bare_session(name: &str, guid: u128) {
    let mut block = [etw::EVENT_TRACE_PROPERTIES::default(); 3];
    block[0].Wnode.BufferSize = size_of_val(&block) as u32;
    (block[0].Wnode.Flags, block[0].Wnode.Guid) =
        (etw::WNODE_FLAG_TRACED_GUID, windows_sys::core::GUID::from_u128(guid));
    (block[0].LogFileMode, block[0].LoggerNameOffset) =
        (etw::EVENT_TRACE_REAL_TIME_MODE, size_of_val(&block[0]) as u32);
    let name: Vec<u16> = name.encode_utf16().chain([0]).collect();
    // SAFETY: the name is NUL-terminated, and the block is as large as it says.
    assert_eq!(unsafe { etw::StartTraceW(&mut Default::default(), name.as_ptr(), block.as_mut_ptr()) }, 0);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn leftovers_are_stopped_and_other_traces_are_not() {
    const OURS: u128 = 0x2f6c0d9e_41b7_4a85_9e13_c87a55b0e3d4;
    let machine = machine();
    let leftover = format!("pmcount-{}-1-0", std::process::id());
    start_bare_session(&leftover, OURS);
    start_bare_session("pmcount-999996-1-0", 0);
    assert_eq!(live::clean_up(), Ok(vec![leftover.clone()]));
    start_bare_session(&leftover, OURS);
    let tracer = open("instructions");
    assert_counts(&tracer);

    // The next session takes over the handle of ours.
    stop_from_outside();
    start_bare_session("Other", 0);
    drop(tracer);
    assert_eq!(machine.count(c"sessions"), 2);
    for name in ["Other", "pmcount-999996-1-0"] {
        assert!(Command::new("logman").args(["stop", name, "-ets"]).status().unwrap().success());
    }
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_meter_follows_a_tree_and_traces_calls_only_for_a_guest() {
    const NAME: &str = "a_meter_follows_a_tree_and_traces_calls_only_for_a_guest";
    match std::env::var("ROLE").as_deref() {
        Ok("parent") => return assert!(child(NAME).env("ROLE", "worker").output().unwrap().status.success()),
        Ok("worker") => return std::thread::spawn(|| work(7700)).join().unwrap(),
        Ok(_) => {
            let tracer = open("instructions,branches");
            assert_eq!(tracer.layout().lane(&Counter::from_name("branches")), Err(Error::NotShared));
            return assert_counts(&tracer);
        }
        Err(_) => {}
    }
    let machine = machine();
    let (traced_calls, started) = (machine.count(c"ever-tracing-calls"), machine.count(c"started"));
    let meter = Meter::open(&counters("instructions"), Process::ChildrenOf(std::process::id())).unwrap();
    let run = |role| {
        let before = meter.read().unwrap();
        let output =
            child(NAME).env("ROLE", role).env(live::SHARE_VARIABLE, live::invitation().unwrap()).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        work(900_000);
        let after = meter.read().unwrap();
        assert!(after.cpu_since(&before, 0).unwrap().counters[0] > 0);
        after.processes_since(&before).unwrap().counters[0]
    };
    assert_eq!(run("parent"), 2 * START_UP + 7700);
    assert_eq!(machine.count(c"ever-tracing-calls"), traced_calls);
    assert!(run("guest") > START_UP + 5000);
    machine.wait_for(c"tracing-calls", 0);
    assert_eq!(machine.count(c"started"), started + 1);
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_saved_trace_replays_to_the_same_counts() {
    let _machine = machine();
    let path = std::env::temp_dir().join(format!("replay-{}.etl", std::process::id()));
    live::save_to(path.clone());
    assert_counts(&open("instructions"));
    let mut replayed = Vec::new();
    File::parse(&std::fs::read(&path).unwrap())
        .unwrap()
        .for_each_span(|end| replayed.push(end.counts.unwrap().counters[0]))
        .unwrap();
    assert_eq!(replayed, [5000 + MARKER_COST]);
    std::fs::remove_file(path).unwrap();
}

#[test]
#[ignore = "needs rigs/windows --fake-etw"]
fn a_recording_samples_and_puts_the_machine_back() {
    let machine = machine();
    machine.set("fixed-held");
    let path = std::env::temp_dir().join(format!("samples-{}.etl", std::process::id()));
    let wanted = [
        Sampled::Counter(Counter::from_name("instructions"), 1),
        Sampled::Timer(Duration::from_micros(200).as_nanos() as u64),
    ];
    let recording = Recording::start(&path, &wanted, true).unwrap();
    assert_eq!(recording.sampled[0], Sampled::Counter(Counter::from_name("instructions"), 4096));
    work(819_200);
    assert_eq!(recording.finish().unwrap().events, 0);
    assert_eq!([c"sessions", c"sampled", c"timer"].map(|what| machine.count(what)), [0, 0, 10_000]);

    let mut periods = [0, 0];
    let visit = |entry: Entry| {
        if let Entry::Sample(sample) = entry {
            assert_eq!((sample.pid, sample.stack.len()), (Some(std::process::id()), 2));
            periods[usize::from(sample.source != 0)] += sample.period.unwrap();
        }
    };
    File::parse(&std::fs::read(&path).unwrap()).unwrap().for_each_profile_entry(visit).unwrap();
    assert_eq!(periods, [40 * 200_000, 819_200]);
    std::fs::remove_file(path).unwrap();
}
