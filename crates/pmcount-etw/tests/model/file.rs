//! Writes the model's events as an `.etl` file.

use std::collections::BTreeMap;

use pmcount_etw::Hook;

use super::machine::Logged;

const BUFFER_SIZE: usize = 256 << 10;
const MARKER_PROVIDER: [u8; 16] =
    [0x42, 0x5c, 0x1e, 0x7b, 0xad, 0x93, 0x60, 0x4f, 0xb8, 0xc1, 0x52, 0xe0, 0xd6, 0xa4, 0xf9, 0x17];

pub fn encode(event: &Logged, out: &mut Vec<u8>) {
    let time = event.time.to_le_bytes();
    if event.hook == Hook::MARKER {
        let size = 48 + event.payload.len() as u8;
        let thread = u64::from(event.thread).to_le_bytes();
        out.extend([&[size, 0, 20, 0xC0, 0, 0, 0, 0][..], &thread, &time, &MARKER_PROVIDER, &[0; 8]].concat());
    } else {
        let size = 16 + 8 * event.counters.len() + event.payload.len();
        let start = [2, event.counters.len() as u8, 17, 0xC0];
        let (size, hook) = ((size as u16).to_le_bytes(), event.hook.0.to_le_bytes());
        out.extend([&start[..], &size, &hook, &time, event.counters.as_flattened()].concat());
    }
    out.extend(&event.payload);
    out.resize(out.len().next_multiple_of(8), 0);
}

/// A buffer that stands for `used` bytes of events. It is compressed unless that is the length of `body`.
pub fn buffer(cpu: u16, body: &[u8], used: usize) -> Vec<u8> {
    let mut header = [0; 72];
    let flags = if used == body.len() { 0x20 } else { 0x60 };
    let [size, used] = [body.len(), used].map(|size| (72 + size as u32).to_le_bytes());
    for (at, field) in [(0, &size[..]), (0x28, &cpu.to_le_bytes()), (0x30, &used), (0x34, &[flags])] {
        header[at..at + field.len()].copy_from_slice(field);
    }
    [&header, body].concat()
}

pub fn write(events: &[Logged]) -> Vec<u8> {
    let mut header = [0; 70];
    let cpus = events.iter().map(|event| u32::from(event.cpu) + 1).max().unwrap_or(1);
    // The build, the CPUs, the size of a pointer and the clock's rate.
    (header[2], header[3], header[11], header[64]) = (26100, cpus, 8, 10_000_000);
    let mut first = Vec::new();
    encode(&Logged::new(Hook(0), 0, header.map(u32::to_le_bytes).as_flattened()), &mut first);
    let mut file = buffer(0, &first, first.len());

    let mut filling = BTreeMap::<u16, Vec<u8>>::new();
    for event in events {
        let body = filling.entry(event.cpu).or_default();
        encode(event, body);
        if body.len() > BUFFER_SIZE {
            file.extend(buffer(event.cpu, body, body.len()));
            body.clear();
        }
    }
    filling.iter().for_each(|(cpu, body)| file.extend(buffer(*cpu, body, body.len())));
    file
}
