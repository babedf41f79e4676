//! Sampling on a real PMU driver. CI runs this on the ARM64 rig.

#![cfg(target_os = "linux")]

use std::hint::black_box;
use std::process::{Command, Stdio};

use pmcount::Source;
use pmcount_profile::record::{Rate, Sampler, Settings, Stacks, Subject};
use pmcount_profile::{CallTree, Options, Profile, SortKey};

const PERIOD: u64 = 500_000;

#[inline(never)]
fn spin() {
    let mut turns = 0u32;
    while black_box(turns) < 3_000_000 {
        turns += 1;
    }
}

#[inline(never)]
fn call_spin() {
    spin();
    black_box(());
}

#[test]
#[ignore = "it is the command that the other test records"]
fn workload() {
    std::thread::spawn(call_spin).join().unwrap();
}

#[test]
#[ignore = "needs a PMU"]
fn cycles_are_sampled_in_a_commands_thread_with_their_callers() {
    for stacks in [Stacks::FramePointers, Stacks::Unwind(1024)] {
        let events = pmcount::event::parse("cycles:u").unwrap();
        let settings = Settings { rate: Rate::Period(PERIOD), stacks, ..Settings::default() };
        let sampler = Sampler::open(&events, settings, &Subject::Command).unwrap();
        assert_eq!(sampler.absent, []);
        let file = tempfile::NamedTempFile::new().unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--ignored", "workload"]).stdout(Stdio::null());
        let (status, written) = sampler.record(file.reopen().unwrap(), |_| command.status().unwrap()).unwrap();
        assert!(status.success() && written.failure.is_none());

        let profile = Profile::open(file.path(), &Options { stacks: true, ..Options::default() }).unwrap();
        let event = &profile.events[0];
        assert_eq!((event.source, event.total), (Source::Hardware, written.events[0].total));
        assert!(event.total.samples >= 5 && event.total.period == event.total.samples * PERIOD, "{event:?}");
        assert!(event.skids || cfg!(target_arch = "x86_64"));
        let functions = profile.rows(&[SortKey::Function], 0);
        let hottest = profile.label(&functions[0].key, SortKey::Function);
        assert!(hottest.ends_with("spin") || hottest.contains("black_box"), "{hottest}");
        // Rust keeps no frame pointers on x86-64.
        if stacks != Stacks::FramePointers || cfg!(target_arch = "aarch64") {
            let mut folded = Vec::new();
            pmcount_profile::output::folded::write(&CallTree::new(&profile, 0, true), &mut folded).unwrap();
            let folded = String::from_utf8(folded).unwrap();
            assert!(folded.contains("hardware::call_spin;hardware::spin"), "{stacks:?}: {folded}");
        }
    }
}
