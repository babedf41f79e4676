//! The cost of a region beside a bare `rdtsc` pair, puffin and PAPI, in one run. `benches/regions` starts it.

use std::arch::x86_64::_rdtsc;
use std::ffi::{c_char, c_int};
use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use pmcount::text::{Table, nanoseconds, significant};
use pmcount::{Counters, Region, Site, region};

#[link(name = "papi")]
unsafe extern "C" {
    fn PAPI_hl_region_begin(name: *const c_char) -> c_int;
    fn PAPI_hl_region_end(name: *const c_char) -> c_int;
}

const CALLS: usize = 1024;

fn bare_pair() {
    // SAFETY: every x86-64 processor has the instruction.
    black_box(unsafe { _rdtsc().wrapping_sub(_rdtsc()) });
}

fn seconds(work: impl FnOnce()) -> f64 {
    let start = Instant::now();
    work();
    start.elapsed().as_secs_f64()
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// The median nanoseconds of one of the `pairs` pairs that `work` makes, and of a bare pair in the batches between.
fn cost(pairs: usize, mut work: impl FnMut()) -> (f64, f64) {
    let (rounds, start) = (CALLS.div_ceil(pairs), Instant::now());
    let (mut own, mut bare) = (Vec::new(), Vec::new());
    while own.len() < 30 || start.elapsed() < Duration::from_millis(300) {
        own.push(seconds(|| (0..rounds).for_each(|_| work())) * 1e9 / (rounds * pairs) as f64);
        bare.push(seconds(|| (0..CALLS).for_each(|_| bare_pair())) * 1e9 / CALLS as f64);
    }
    (median(own), median(bare))
}

fn nested() {
    region!("outer");
    region!("inner");
}

fn siblings() {
    macro_rules! each {
        ($($name:literal)*) => { $({ region!($name); })* };
    }
    region!("parent");
    each!("a" "b" "c" "d" "e" "f" "g" "h" "i" "j" "k" "l" "m" "n" "o" "p");
}

fn descend(sites: &[Site]) {
    if let Some((site, deeper)) = sites.split_first() {
        let _region = Region::at(site);
        descend(deeper);
    }
}

/// Runs `measure` while `threads` other threads repeat `background`.
fn beside<T>(threads: usize, background: impl Fn() + Sync, measure: impl FnOnce() -> T) -> T {
    let stop = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| {
                while !stop.load(Relaxed) {
                    background();
                }
            });
        }
        let result = measure();
        stop.store(true, Relaxed);
        result
    })
}

/// The seconds that 20,000 first touches take on a new thread, inside a region or with no event open at all.
fn first_touches(measured: bool) -> f64 {
    const SIZE: usize = 20_000 * 4096;
    let touch_all = move || {
        let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        drop(measured.then(|| Region::begin("warm-up")));
        // SAFETY: a new mapping is written within its bounds and then removed.
        unsafe {
            let memory = libc::mmap(std::ptr::null_mut(), SIZE, protection, flags, -1, 0);
            assert_ne!(memory, libc::MAP_FAILED);
            libc::madvise(memory, SIZE, libc::MADV_NOHUGEPAGE);
            let taken = seconds(|| {
                let _region = measured.then(|| Region::begin("first touches"));
                (0..SIZE).step_by(4096).for_each(|offset| memory.cast::<u8>().add(offset).write_volatile(1));
            });
            libc::munmap(memory, SIZE);
            taken
        }
    };
    std::thread::spawn(touch_all).join().unwrap()
}

fn main() {
    let mut table = Table::new().left("one begin and end").right("time").right("x bare pair").right("x pmcount");
    let mut own_ratio = None;
    let mut row = |name: &str, (time, bare): (f64, f64)| {
        let own = *own_ratio.get_or_insert(time / bare);
        table.row([name.to_owned(), nanoseconds(time), significant(time / bare), significant(time / bare / own)].map(Into::into));
    };
    row("region!, nested", cost(2, nested));
    row("  16 siblings", cost(17, siblings));
    row("  beside a second thread", beside(1, nested, || cost(2, nested)));
    row("  beside a thread that takes reports", beside(1, || drop(black_box(pmcount::report().regions())), || cost(2, nested)));

    let names: Vec<String> = (0..10_000).map(|number| format!("name {number}")).collect();
    let sites: Vec<Site> = names.iter().map(|name| Site::new(name)).collect();
    let one_name = || {
        region!(black_box(&names[7]));
    };
    let all_names = || sites.iter().for_each(|site| drop(Region::at(site)));
    let report_often = || {
        black_box(pmcount::report().regions());
        std::thread::sleep(Duration::from_millis(100));
    };
    let mostly_asleep = || {
        siblings();
        std::thread::sleep(Duration::from_millis(50));
    };
    row("  a name made at run time", cost(1, one_name));
    row("  nested 1,000 deep", cost(1000, || descend(&sites[..1000])));
    row("  10,000 names in turn", cost(sites.len(), all_names));
    row("  10,000 names, ten reports a second", beside(1, report_often, || cost(sites.len(), all_names)));
    row("  beside 500 threads", beside(500, mostly_asleep, || cost(2, nested)));
    pmcount::set_fenced(true);
    row("  fenced", cost(2, nested));
    pmcount::set_fenced(false);
    let counters = Counters::open("time,task-clock,page-faults,context-switches").unwrap();
    row("Counters, fenced, same events", cost(1, || drop(black_box(counters.begin().end()))));

    puffin::set_scopes_on(true);
    let puffin_frame = || {
        {
            puffin::profile_scope!("outer");
            for _ in 1..CALLS {
                puffin::profile_scope!("inner");
            }
        }
        puffin::GlobalProfiler::lock().new_frame();
    };
    row("puffin 0.20, nested, time only", cost(CALLS, puffin_frame));
    // SAFETY: the names are C strings.
    let papi_region = || assert_eq!(unsafe { [PAPI_hl_region_begin(c"inner".as_ptr()), PAPI_hl_region_end(c"inner".as_ptr())] }, [0, 0]);
    row("PAPI 7.2 high-level region, same events", cost(1, papi_region));
    println!("{table}");

    let slowdown = median((0..21).map(|_| first_touches(true) / first_touches(false)).collect());
    println!("20,000 first-touch faults in a region: {slowdown:.3}x unmeasured");
    let (report, text) = (seconds(|| drop(pmcount::report().regions())), seconds(|| drop(pmcount::report().to_string())));
    println!("A report of all the above: {}; as a table: {}", nanoseconds(report * 1e9), nanoseconds(text * 1e9));
}
