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

/// Records one of this program's tests.
fn record(test: &str, stacks: Stacks) -> Profile {
    let events = pmcount::event::parse("cycles:u").unwrap();
    let settings = Settings { rate: Rate::Period(PERIOD), stacks, ..Settings::default() };
    let sampler = Sampler::open(&events, settings, &Subject::Command).unwrap();
    assert_eq!(sampler.absent, []);
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--ignored", "--exact", test]).stdout(Stdio::null());
    let (status, written) = sampler.record(file.reopen().unwrap(), |_| command.status().unwrap()).unwrap();
    assert!(status.success() && written.failure.is_none());
    let profile = Profile::open(file.path(), &Options { stacks: true, ..Options::default() }).unwrap();
    assert_eq!((profile.events[0].source, profile.events[0].total), (Source::Hardware, written.events[0].total));
    profile
}

fn folded(profile: &Profile) -> String {
    let mut folded = Vec::new();
    pmcount_profile::output::folded::write(&CallTree::new(profile, 0, true), &mut folded).unwrap();
    String::from_utf8(folded).unwrap()
}

#[test]
#[ignore = "needs a PMU"]
fn cycles_are_sampled_in_a_commands_thread_with_their_callers() {
    for stacks in [Stacks::FramePointers, Stacks::Unwind(1024)] {
        let profile = record("workload", stacks);
        let event = &profile.events[0];
        assert!(event.total.samples >= 5 && event.total.period == event.total.samples * PERIOD, "{event:?}");
        assert!(event.skids || cfg!(target_arch = "x86_64"));
        let functions = profile.rows(&[SortKey::Function], 0);
        let hottest = profile.label(&functions[0].key, SortKey::Function);
        assert!(hottest.ends_with("spin") || hottest.contains("black_box"), "{hottest}");
        // Rust keeps no frame pointers on x86-64.
        if stacks != Stacks::FramePointers || cfg!(target_arch = "aarch64") {
            let folded = folded(&profile);
            assert!(folded.contains("hardware::call_spin;hardware::spin"), "{stacks:?}: {folded}");
        }
    }
}

/// Calls that frame pointers alone get wrong, inside a signal handler.
#[cfg(target_arch = "aarch64")]
mod without_frames {
    use super::*;

    std::arch::global_asm!(
        ".globl frameless; .type frameless, %function; frameless: .cfi_startproc",
        "str x30, [sp, -32]!; .cfi_def_cfa_offset 32; .cfi_offset x30, -32",
        "bl framed; ldr x30, [sp], 32; ret",
        ".cfi_endproc; .size frameless, . - frameless",
        ".type framed, %function; framed: .cfi_startproc",
        "stp x29, x30, [sp, -16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp; bl leaf; ldp x29, x30, [sp], 16; ret",
        ".cfi_endproc; .size framed, . - framed",
        ".type leaf, %function; leaf: .cfi_startproc",
        "mov x0, 0x200000; 1: subs x0, x0, 1; b.ne 1b; ret",
        ".cfi_endproc; .size leaf, . - leaf",
    );

    unsafe extern "C" {
        safe fn frameless(signal: i32);
    }

    #[test]
    #[ignore = "it is the command that the other test records"]
    fn workload() {
        // SAFETY: the handler only counts in a register.
        let raised = unsafe {
            libc::signal(libc::SIGUSR1, frameless as *const () as usize);
            libc::raise(libc::SIGUSR1)
        };
        assert_eq!(raised, 0);
    }

    #[test]
    #[ignore = "needs a PMU"]
    fn tables_find_every_caller_and_the_link_register_a_leafs() {
        let stack_of_leaf = |stacks| {
            let folded = folded(&record("without_frames::workload", stacks));
            folded.lines().find(|line| line.contains(";leaf ")).expect(&folded).to_owned()
        };
        let unwound = stack_of_leaf(Stacks::Unwind(8192));
        let interrupted = unwound.split_once(";frameless;framed;leaf ").expect(&unwound).0;
        assert!(interrupted.contains("without_frames::workload;") && interrupted.contains("raise"), "{unwound}");
        let followed = stack_of_leaf(Stacks::FramePointers);
        assert!(followed.contains(";frameless;framed;leaf "), "{followed}");
    }
}
