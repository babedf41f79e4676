//! Makes up recordings in perf's pipe format, from the layouts in `linux/perf_event.h`.

const IP_TID_TIME_CALLCHAIN_PERIOD_IDENTIFIER: u64 = 1 | 2 | 4 | 32 | 256 | 1 << 16;
const SAMPLE_ID_ALL: u64 = 1 << 18;
const CONTEXT_USER: u64 = -512_i64 as u64;
const USER: u16 = 2;

pub struct Recording {
    pub bytes: Vec<u8>,
    /// Of the next record. Each record advances it.
    pub time: u64,
    /// The event, counted from 1, of the next records.
    pub id: u64,
}

fn pair(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

impl Recording {
    pub fn new(events: &[&str]) -> Self {
        let mut recording = Self { bytes: [*b"PERFILE2", 16_u64.to_le_bytes()].concat(), time: 1, id: 1 };
        for (id, name) in (1..).zip(events) {
            let attr = [pair(0, 64), 0, 1, IP_TID_TIME_CALLCHAIN_PERIOD_IDENTIFIER, 0, SAMPLE_ID_ALL, 0, 0, id];
            recording.raw(64, 0, &attr, None, &[]).raw(78, 0, &[2, id], Some(name), &[]);
        }
        recording
    }

    pub fn raw(&mut self, kind: u32, misc: u16, head: &[u64], text: Option<&str>, tail: &[u64]) -> &mut Self {
        let mut body: Vec<u8> = head.iter().flat_map(|word| word.to_le_bytes()).collect();
        if let Some(text) = text {
            body.extend(text.bytes());
            body.resize((body.len() + 1).next_multiple_of(8), 0);
        }
        body.extend(tail.iter().flat_map(|word| word.to_le_bytes()));
        self.framed(kind, misc, &body)
    }

    pub fn framed(&mut self, kind: u32, misc: u16, body: &[u8]) -> &mut Self {
        let size = u16::try_from(body.len() + 8).unwrap();
        self.bytes.extend([&kind.to_le_bytes()[..], &misc.to_le_bytes(), &size.to_le_bytes(), body].concat());
        self.time += 1;
        self
    }

    pub fn of_kernel(&mut self, kind: u32, head: &[u64], text: Option<&str>) -> &mut Self {
        self.raw(kind, USER, head, text, &[0, self.time, self.id])
    }

    pub fn at(&mut self, time: u64) -> &mut Self {
        self.time = time;
        self
    }

    pub fn name(&mut self, pid: u32, name: &str) -> &mut Self {
        self.of_kernel(3, &[pair(pid, pid)], Some(name))
    }

    pub fn fork(&mut self, pid: u32, parent: u32) -> &mut Self {
        self.of_kernel(7, &[pair(pid, parent), pair(pid, parent), self.time], None)
    }

    pub fn map(&mut self, pid: u32, start: u64, length: u64, offset: u64, path: &str) -> &mut Self {
        self.of_kernel(1, &[pair(pid, pid), start, length, offset], Some(path))
    }

    /// `stack` is innermost first.
    pub fn sample(&mut self, pid: u32, stack: &[u64], period: u64) -> &mut Self {
        let head = [self.id, stack[0], pair(pid, pid), self.time, period, stack.len() as u64 + 1, CONTEXT_USER];
        self.raw(9, USER, &head, None, stack)
    }

    pub fn end_round(&mut self) -> &mut Self {
        self.framed(68, 0, &[])
    }
}
