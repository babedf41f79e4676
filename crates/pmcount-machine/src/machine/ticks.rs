//! Each CPU's busy and idle time, from `/proc/stat`. It lists exactly the CPUs that are online.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use pmcount::{Absence, Count, Mode, Source};

use crate::frequency::BUSY;

/// Hundredths of a second since boot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticks {
    busy: u64,
    other: u64,
}

impl Ticks {
    /// The busy share since `earlier`. Time that the hypervisor took is not work.
    pub fn busy_since(self, earlier: Self) -> Count {
        let (busy, other) = (self.busy.saturating_sub(earlier.busy), self.other.saturating_sub(earlier.other));
        match busy + other {
            0 => blank().absent(Absence::not_counted("the kernel accounts in steps of 10 ms; measure for longer")),
            all => blank().with_value(busy as f64 / all as f64),
        }
    }
}

pub fn blank() -> Count {
    Count::new(BUSY, Source::Software, Mode::All)
}

/// The file stays open, which halves the cost of a reading.
#[derive(Debug)]
pub struct ProcStat {
    file: io::Result<File>,
    buffer: Vec<u8>,
}

impl ProcStat {
    pub fn open(procfs: &Path) -> Self {
        Self { file: File::open(procfs.join("stat")), buffer: vec![0; 4096] }
    }

    /// In the order of the CPUs' numbers. Empty if the file cannot be read.
    pub fn read(&mut self) -> Vec<(u32, Ticks)> {
        let Ok(file) = &self.file else { return Vec::new() };
        loop {
            // The kernel gives all of it in one call, if there is room.
            match file.read_at(&mut self.buffer, 0).unwrap_or(0) {
                length if length == self.buffer.len() => self.buffer.resize(2 * length, 0),
                length => return parse(&self.buffer[..length]),
            }
        }
    }
}

fn parse(text: &[u8]) -> Vec<(u32, Ticks)> {
    let one_cpu = |line: &[u8]| {
        let line = str::from_utf8(line).ok().filter(|line| !line.starts_with(' '))?;
        let mut fields = line.split_ascii_whitespace();
        let cpu = fields.next()?;
        let mut numbers = fields.map(|field| field.parse::<u64>().unwrap_or(0));
        let [user, nice, system, idle, io_wait, irq, soft_irq, stolen] = [(); 8].map(|()| numbers.next().unwrap_or(0));
        Some((cpu.parse().ok()?, Ticks { busy: user + nice + system + irq + soft_irq, other: idle + io_wait + stolen }))
    };
    text.split(|&byte| byte == b'\n').map_while(|line| line.strip_prefix(b"cpu")).filter_map(one_cpu).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn guests_are_not_added_twice_and_waiting_is_not_work() {
        let before = parse(b"cpu  9 9 9 9\ncpu3 0 0 0 0 0 0 0 0 0 0\nintr 1 2\n");
        let after = parse(b"cpu  9 9 9 9\ncpu3 20 0 5 50 15 0 0 10 20 0\nintr 1 2\n");
        assert_eq!((after.len(), after[0].0), (1, 3));
        assert_eq!(after[0].1.busy_since(before[0].1).real(), Some(0.25));
        assert_eq!(after[0].1.busy_since(after[0].1).value, None);
    }
}
