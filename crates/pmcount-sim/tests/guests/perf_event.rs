//! The perf-event2 crate works unchanged.

use perf_event::events::Hardware;
use perf_event::{Builder, Group};
use pmcount_sim::model::CounterSet;

use crate::support::{Guest, simulation};

#[test]
fn the_crate_counts_under_the_simulator() {
    let guest = Guest::new(std::env::current_exe().unwrap(), &["--ignored", "--exact", "perf_event::guest"]);
    let (seen, _) = guest.simulated(simulation(CounterSet::ALL));
    assert!(seen.output.contains("1 passed"), "{}", seen.output);
}

/// Two instructions, one of them a branch, each time round.
fn spin(times: u64) {
    // SAFETY: only counts a register down.
    unsafe { std::arch::asm!("2: dec {0}", "jnz 2b", inout(reg) times => _) };
}

#[test]
#[ignore = "runs as the guest of another test"]
fn guest() {
    let mut group = Group::new().unwrap();
    let instructions = group.add(&Builder::new(Hardware::INSTRUCTIONS)).unwrap();
    let branches = group.add(&Builder::new(Hardware::BRANCH_INSTRUCTIONS)).unwrap();
    let [shorter, longer] = [1000, 101_000].map(|times| {
        group.reset().unwrap();
        group.enable().unwrap();
        spin(times);
        group.disable().unwrap();
        let counts = group.read().unwrap();
        [counts[&instructions], counts[&branches]]
    });
    assert_eq!([longer[0] - shorter[0], longer[1] - shorter[1]], [200_000, 100_000]);

    let mut alone = Builder::new(Hardware::INSTRUCTIONS).build().unwrap();
    alone.enable().unwrap();
    spin(1_000_000);
    assert_eq!(alone.read().unwrap() / 100_000, 20);
    assert_eq!(alone.sampled(4096).unwrap().read_user().count().unwrap() / 100_000, 20);

    assert_eq!(Builder::new(Hardware::CPU_CYCLES).build().unwrap_err().kind(), std::io::ErrorKind::NotFound);
}
