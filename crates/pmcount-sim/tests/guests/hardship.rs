//! Counts stay right when the guest makes that hard, or are marked as missing.

use std::io::ErrorKind;

use pmcount_sim::model::{Counter, CounterSet};
use pmcount_sim::{Attribution, Error, Gap, Outcome, Simulation};

use crate::support::{build, simulation};

fn run(case: &str, simulation: Simulation) -> Outcome {
    let (seen, outcome) = build("hardship.c", &["-Wl,-z,now"]).guest(&[case]).simulated(simulation);
    assert!(seen.status.success(), "{seen:?}");
    outcome
}

#[test]
fn counts_are_exact_through_signals_changing_code_and_a_full_cache() {
    for (counters, attribution) in
        [(CounterSet::EXACT, Attribution::Instruction), (CounterSet::ALL, Attribution::CallPath)]
    {
        let outcome =
            run("threads_are_interrupted_and_stopped", simulation(counters).attribution(attribution).code_cache(5000));
        let attributed = outcome.profiles[0].rows.iter().map(|row| row.counts[Counter::Instructions]).sum();
        assert_eq!((outcome.totals[Counter::Instructions], outcome.gap), (attributed, None));
    }
}

#[test]
fn sigkill_loses_counts_only_in_the_middle_of_work() {
    let asleep = run("a_child_is_killed_asleep", simulation(CounterSet::ALL));
    assert!(asleep.gap.is_none() && asleep.totals[Counter::Instructions] > 2_000_000);
    assert_eq!(run("a_child_is_killed_at_work", simulation(CounterSet::EXACT)).gap, Some(Gap::Unfinished));
}

#[test]
fn a_sandboxed_program_gets_its_profile() {
    let outcome = run("no_file_can_be_opened", simulation(CounterSet::EXACT).attribution(Attribution::Instruction));
    assert!(outcome.profiles[0].rows.iter().any(|row| row.counts[Counter::Branches] == 123_456));
}

#[test]
fn call_paths_survive_longjmp_and_fold_recursion() {
    let outcome = run("calls_take_different_paths", simulation(CounterSet::EXACT).attribution(Attribution::CallPath));
    let profile = &outcome.profiles[0];
    let depth = |times| {
        let row = profile.rows.iter().find(|row| row.counts[Counter::Branches] == times).unwrap();
        profile.callers(row).count()
    };
    assert_eq!([depth(2000), depth(3000)], [depth(1000), depth(1000) + 2]);
}

#[test]
fn a_command_that_cannot_start_says_why() {
    for (program, code, kind) in
        [("no-such-command", 127, ErrorKind::NotFound), ("/", 126, ErrorKind::PermissionDenied)]
    {
        let (mut command, run) = simulation(CounterSet::EXACT).prepare(program, [""; 0], [("PATH", "/bin")]).unwrap();
        assert_eq!(command.status().unwrap().code(), Some(code));
        assert!(matches!(run.finish(), Err(Error::NotStarted { source, .. }) if source.kind() == kind));
    }
}
