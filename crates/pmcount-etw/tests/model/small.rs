//! The trace that the examples read. With `REWRITE` set, this writes it anew.

use pmcount_etw::{Hook, Marker};

use super::file;
use super::machine::Logged;

pub fn events() -> Vec<Logged> {
    let words = |words: &[u32]| words.iter().copied().flat_map(u32::to_le_bytes).collect::<Vec<_>>();
    let text = |text: &str| text.encode_utf16().chain([0]).flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let counted = |hook, time, payload: &[u32], instructions: u64| Logged {
        counters: vec![instructions.to_le_bytes()],
        ..Logged::new(hook, time, &words(payload))
    };
    let process = [words(&[0, 0, 100, 4, 0, 0, 0]), b"app.exe\0".into(), text("app.exe input")];
    let image = [words(&[0x40_0000, 0, 0x2000, 0, 100]), vec![0; 36], text(r"\??\C:\app.exe")];
    vec![
        counted(Hook::SWITCH, 1, &[0, 12], 1000),
        Logged::new(Hook::PROCESS_START, 2, &process.concat()),
        Logged::new(Hook::THREAD_START, 3, &words(&[100, 8])),
        Logged::new(Hook::IMAGE_LOAD, 4, &image.concat()),
        Logged::new(Hook::INTERVAL_START, 5, &[words(&[0, 10_000, 10_000]), text("Timer")].concat()),
        counted(Hook::SWITCH, 10, &[8, 0], 2000),
        counted(Hook::SYSCALL_ENTER, 20, &[0, 0], 2100),
        Logged::marker(Marker::Begin { span: 1 }, 0, 8, 21),
        counted(Hook::SYSCALL_EXIT, 22, &[0], 2200),
        Logged::new(Hook::TIMER_SAMPLE, 30, &words(&[0x40_1010, 0, 8, 1])),
        Logged::new(Hook::STACK, 31, &words(&[30, 0, 100, 8, 0x40_1010, 0, 0x40_1234, 0])),
        counted(Hook::SYSCALL_ENTER, 40, &[0, 0], 7200),
        Logged::marker(Marker::End { span: 1, tag: 0 }, 0, 8, 41),
        counted(Hook::SYSCALL_EXIT, 42, &[0], 7300),
        counted(Hook::SWITCH, 50, &[0, 8], 8000),
        Logged::marker(Marker::Flushing { serial: 1 }, 0, 12, 60),
        Logged::marker(Marker::Flushed { serial: 1, losses: 0 }, 0, 12, 61),
    ]
}

#[test]
fn the_examples_read_these_events() {
    let bytes = file::write(&events());
    if std::env::var_os("REWRITE").is_some() {
        std::fs::write("tests/small.etl", &bytes).unwrap();
    }
    assert!(std::fs::read("tests/small.etl").unwrap() == bytes);
}
