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

#[allow(dead_code, reason = "the benchmark only encodes")]
pub fn write(events: &[Logged]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut write_buffer = |cpu: u16, events: &mut Vec<u8>| {
        let mut header = [0; 72];
        let size = (72 + events.len() as u32).to_le_bytes();
        for (at, field) in [(0, &size[..]), (0x28, &cpu.to_le_bytes()), (0x30, &size), (0x34, &[0x20])] {
            header[at..at + field.len()].copy_from_slice(field);
        }
        file.extend(header);
        file.append(events);
    };

    let mut first = Logged { hook: Hook(0), cpu: 0, thread: 0, time: 0, counters: Vec::new(), payload: vec![0; 280] };
    first.payload[44] = 8;
    let mut buffer = Vec::new();
    encode(&first, &mut buffer);
    write_buffer(0, &mut buffer);

    let mut buffers = BTreeMap::<u16, Vec<u8>>::new();
    for event in events {
        let buffer = buffers.entry(event.cpu).or_default();
        encode(event, buffer);
        if buffer.len() > BUFFER_SIZE {
            write_buffer(event.cpu, buffer);
        }
    }
    buffers.iter_mut().for_each(|(cpu, buffer)| write_buffer(*cpu, buffer));
    file
}
