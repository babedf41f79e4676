//! Input past each limit, under a memory cap.

use std::fs;

use crate::recording::Recording;
use crate::{BASE, Folder};

impl Folder {
    /// All that a script prints in 400 MB of address space. It must end by itself, and not by a crash.
    fn capped(&self, script: &str) -> String {
        let output = self.run(&format!("ulimit -v 400000; {script}"));
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert!(matches!(output.status.code(), Some(0 | 125)) && !text.contains("panicked"), "{script}: {text}");
        text
    }

    fn assert_says(&self, script: &str, wanted: &str) {
        let text = self.capped(script);
        assert!(text.contains(wanted), "{script}: {text}");
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.0.path().join(name), bytes).unwrap();
    }

    /// Links `assembly`, and makes `perf.data` a sample of its `_start`.
    fn sample_of(&self, assembly: &str) {
        self.write("odd.s", assembly);
        self.text(&format!("cc -static -nostdlib -Wl,-Ttext-segment={BASE:#x} odd.s -o odd"));
        let entry = u64::from_le_bytes(fs::read(self.0.path().join("odd")).unwrap()[24..32].try_into().unwrap());
        let mut recording = Recording::new(&["cycles"]);
        recording.map(1, BASE, 1 << 30, 0, self.0.path().join("odd").to_str().unwrap()).sample(1, &[entry], 1);
        self.write("perf.data", &recording.bytes);
    }
}

#[test]
fn endless_input_and_huge_tables_are_refused() {
    let folder = Folder::new();
    folder.assert_says("$P report -i /dev/zero", "neither a perf.data");
    folder.assert_says("cat perf.data /dev/zero | $P report -i -", "impossible size");
    folder.assert_says("(printf PERFILE2; cat /dev/zero) | $P report -i -", "its header");

    let header = [u64::from_le_bytes(*b"PERFILE2"), 104, 80, 104, 50 << 30, 104, 8];
    folder.write("sparse", header.map(u64::to_le_bytes).concat());
    folder.assert_says("truncate -s 60G sparse; $P report -i sparse", "over 128 MiB");

    folder.write("events", Recording::new(&["cycles"; 5000]).bytes);
    folder.assert_says("$P report -i events", "over 4,096 events");
}

#[test]
fn compression_bombs_are_stopped() {
    const FULL_RUN: [u8; 4] = [2, 0, 0x10, 1];
    let folder = Folder::new();
    for (window, wanted) in [(0x38, "over 16,384-fold"), (0xf8, "a window over 128 MiB")] {
        let mut recording = Recording::new(&["cycles"]);
        recording.framed(81, 0, &[0x28, 0xb5, 0x2f, 0xfd, 0, window]);
        (0..10_000).for_each(|_| _ = recording.framed(81, 0, &FULL_RUN.repeat(100)));
        folder.write("bomb", recording.bytes);
        folder.assert_says("$P report -i bomb", wanted);
    }
}

#[test]
fn data_that_shrinks_as_much_as_copies_of_an_idle_stack_is_read() {
    const QUARTER_RUN: [u8; 4] = [2, 0, 4, 1];
    let (folder, mut recording) = (Folder::new(), Recording::new(&["cycles"]));
    recording.framed(81, 0, &[0x28, 0xb5, 0x2f, 0xfd, 0, 0x38]);
    recording.framed(81, 0, &QUARTER_RUN.repeat(4 * 257));
    folder.write("perf.data", recording.bytes);
    let text = folder.capped("$P report");
    assert!(text.contains("records of unknown types") && !text.contains("-fold"), "{text}");
}

#[test]
fn forks_share_their_parents_mappings() {
    let (folder, mut recording) = (Folder::new(), Recording::new(&["cycles"]));
    (1..5000).for_each(|page| _ = recording.map(1, page << 12, 1 << 12, 0, "/inherited"));
    (2..5000).for_each(|pid| _ = recording.fork(pid, 1).map(pid, 0, 1 << 12, 0, "/own").sample(pid, &[0x5000], 1));
    folder.write("perf.data", recording.bytes);
    folder.assert_says("$P report -s dso", "4,998  inherited");
}

#[test]
fn huge_listings_and_source_files_are_left_out() {
    let folder = Folder::new();
    folder.assert_says("truncate -s 1G app.c; $P annotate", "over 64 MiB");

    let pid = 5_000_000 + std::process::id();
    let mut recording = Recording::new(&["cycles"]);
    recording.map(pid, 0x1000, 0x1000, 0, "//anon").sample(pid, &[0x1000], 1);
    folder.write("perf.data", &recording.bytes);
    let with_map = |size| {
        let map = format!("/tmp/perf-{pid}.map");
        format!("truncate -s {size} {map}; printf '\\n1000 10 last' >>{map}; $P annotate; rm {map}")
    };
    folder.assert_says(&with_map("2G"), "over 1 GiB");
    folder.assert_says(&with_map("500M"), &format!("cannot annotate last in [JIT] tid {pid}: JIT code is in no file"));

    const KERNEL: u16 = 1;
    recording.raw(1, KERNEL, &[u64::MAX, 1 << 63, 1 << 20, 0], Some("[kernel.kallsyms]_text"), &[0, 0, 1]);
    folder.write("perf.data", &recording.raw(9, KERNEL, &[1, 1 << 63, 0, 9, 1, 0], None, &[]).bytes);
    folder.assert_says("$P report --kallsyms /dev/zero", "128 MiB or more");
}

#[test]
fn a_huge_function_is_not_annotated() {
    let folder = Folder::new();
    folder.sample_of(".globl _start\n_start: .skip 5 << 20\n.size _start, . - _start\n");
    folder.assert_says("$P annotate", "over 4 MiB");
}

/// DWARF for a function with `depth` levels of inlining. Each level takes a byte.
fn nested(depth: usize) -> String {
    format!(
        ".globl _start\n_start: .skip 4\n.size _start, 4
         .section .debug_abbrev
         .byte 1, 0x11, 1, 0x11, 1, 0x12, 0x0b, 0, 0,  2, 0x2e, 1, 0x11, 1, 0x12, 0x0b, 0, 0,  3, 0x1d, 1, 0, 0,  0
         .section .debug_info
         .long 2f - 1f\n1: .short 4\n.long 0\n.byte 8
         .byte 1\n.quad _start\n.byte 4\n.byte 2\n.quad _start\n.byte 4
         .fill {depth}, 1, 3\n.fill {depth} + 2, 1, 0\n2:\n"
    )
}

#[test]
fn debug_information_cannot_overflow_the_stack_or_fill_the_memory() {
    let folder = Folder::new();
    folder.sample_of(&nested(100));
    assert!(!folder.capped("$P annotate").contains("note:"));
    folder.sample_of(&nested(1_000_000));
    folder.assert_says("$P annotate", "too deeply nested");

    folder.sample_of(&(nested(1) + ".section .debug_addr\n.skip 80 << 20\n"));
    folder.assert_says("objcopy --compress-debug-sections odd; touch perf.data; $P annotate", "over 100-fold");
}

#[test]
fn a_pipe_in_the_place_of_split_debug_information_is_not_opened() {
    let folder = Folder::new();
    folder.text(&format!(
        "cc -g -gsplit-dwarf -c app.c; cc -no-pie -Wl,-Ttext-segment={BASE:#x} app.o -o app
         rm app.dwo; mkfifo app.dwo app.dwp; touch perf.data"
    ));
    folder.assert_says("timeout 100 $P annotate", "app.c:2");
}
