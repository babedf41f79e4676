//! Counts of each CPU and of a tree of processes, from context switches alone.

use super::progress::{Checkpoint, Progress};
use super::reading::{Meter, Reading, TIME, add_difference};
use super::{ById, Process, Tree, of_cpu};
use crate::record::Life;
use crate::{Event, Hook, MAX_COUNTERS, Marker, Record};

/// The changes that may wait for a checkpoint, which bounds memory should checkpoints stop.
const MAX_CHANGES: usize = 1 << 22;
const IDLE_THREAD: u32 = 0;

/// A running total, in user and kernel mode.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Total {
    /// In the order of the trace's counter list.
    pub counters: [u64; MAX_COUNTERS],
    /// The time spent running threads other than the idle one, in ticks of the trace's clock.
    pub busy: u64,
    /// Context switches.
    pub switches: u64,
    /// Rises whenever the total misses something.
    pub faults: u64,
}

impl Total {
    /// What was counted after `earlier`, or `None` if some of it is missing.
    pub fn since(&self, earlier: &Self) -> Option<Self> {
        (self.faults == earlier.faults).then(|| Self {
            counters: std::array::from_fn(|lane| self.counters[lane].wrapping_sub(earlier.counters[lane])),
            busy: self.busy.wrapping_sub(earlier.busy),
            switches: self.switches - earlier.switches,
            faults: 0,
        })
    }

    fn add(&mut self, slice: &Slice) {
        for (total, count) in self.counters.iter_mut().zip(slice.counts) {
            *total = total.wrapping_add(count);
        }
        self.busy = self.busy.wrapping_add(if slice.thread == IDLE_THREAD { 0 } else { slice.counts[TIME] });
        self.switches += 1;
        self.faults += u64::from(!slice.is_sound);
    }
}

/// The totals at a checkpoint. Each counts up to its CPU's last switch.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    /// The processes that are followed.
    pub processes: Total,
    /// By CPU, up to the last that has logged a switch.
    pub cpus: Vec<Total>,
}

/// A thread's stay on a CPU.
struct Slice {
    thread: u32,
    cpu: u16,
    is_sound: bool,
    counts: Reading,
}

enum Change {
    Ran(Slice),
    /// The thread's switch from its CPU is missing.
    Vanished(u32),
    ProcessStarted {
        pid: u32,
        parent: u32,
    },
    ThreadStarted {
        pid: u32,
        tid: u32,
    },
    IsReader(u32),
}

/// Turns a trace with switches, processes and threads into [`Snapshot`]s.
pub struct Totals {
    writer: u32,
    counters: usize,
    /// Each CPU's counters and current thread.
    cpus: Vec<(Meter, Option<u32>)>,
    changes: Vec<(u64, Change)>,
    processes: Tree,
    /// The threads of those processes.
    threads: ById<()>,
    totals: Snapshot,
    progress: Progress,
}

impl Totals {
    /// For a trace with this many counters, whose checkpoints come from `writer`.
    pub fn new(counters: usize, writer: u32, root: Process) -> Self {
        let mut processes = Tree::default();
        processes.follow(root);
        let (cpus, changes, threads, totals, progress) = Default::default();
        Self { writer, counters, cpus, changes, processes, threads, totals, progress }
    }

    /// Takes the next event. If it completes a checkpoint, [`Self::snapshot`] has moved on to that.
    #[inline]
    pub fn push(&mut self, event: &Event) -> Option<Checkpoint> {
        match event.hook {
            Hook::SYSCALL_ENTER | Hook::SYSCALL_EXIT => {}
            Hook::SWITCH => self.switch(event),
            Hook::MARKER => match Marker::decode(event.payload)? {
                (Marker::Reader, _) => self.queue(event, Change::IsReader(event.thread)),
                (marker, writer) if writer == self.writer => {
                    return self.progress.checkpoint(marker, event.time).inspect(|to| self.settle(to.until));
                }
                _ => {}
            },
            _ => match event.decode() {
                Some(Record::Process { life: Life::Start, pid, parent, .. }) => {
                    self.queue(event, Change::ProcessStarted { pid, parent });
                }
                Some(Record::Thread { life: Life::Start | Life::Rundown, pid, tid }) => {
                    self.queue(event, Change::ThreadStarted { pid, tid });
                }
                _ => self.progress.check_report(event),
            },
        }
        None
    }

    /// The totals at the last checkpoint.
    pub fn snapshot(&self) -> Snapshot {
        let mut snapshot = self.totals.clone();
        for total in snapshot.cpus.iter_mut().chain([&mut snapshot.processes]) {
            total.faults += self.progress.losses;
        }
        snapshot
    }

    #[inline]
    fn switch(&mut self, event: &Event) {
        let Some((new, old)) = event.switch() else { return self.progress.lose_unsettled() };
        let (meter, current) = of_cpu(&mut self.cpus, event.cpu);
        let (previous, expected) = (meter.reading, current.replace(new));
        let is_sound = meter.update(event, self.counters) && expected == Some(old);
        let mut counts = Reading::default();
        add_difference(&mut counts, &previous, &meter.reading);
        if let Some(vanished) = expected.filter(|&thread| thread != old) {
            self.queue(event, Change::Vanished(vanished));
        }
        self.queue(event, Change::Ran(Slice { thread: old, cpu: event.cpu, is_sound, counts }));
    }

    #[inline]
    fn queue(&mut self, event: &Event, change: Change) {
        self.progress.check_arrival(event);
        if self.changes.len() == MAX_CHANGES {
            self.changes.clear();
            self.progress.lose_unsettled();
        }
        self.changes.push((event.time, change));
    }

    fn settle(&mut self, until: u64) {
        // At equal times a thread must be known before it runs.
        self.changes.sort_by_key(|(time, change)| (*time, matches!(change, Change::Ran(_))));
        let settled = self.changes.partition_point(|(time, _)| *time < until);
        for (_, change) in self.changes.drain(..settled) {
            match change {
                Change::Ran(slice) => {
                    of_cpu(&mut self.totals.cpus, slice.cpu).add(&slice);
                    if self.threads.contains_key(&slice.thread) {
                        self.totals.processes.add(&slice);
                    }
                }
                Change::Vanished(tid) => self.totals.processes.faults += u64::from(self.threads.contains_key(&tid)),
                Change::ProcessStarted { pid, parent } => self.processes.start(pid, parent),
                Change::ThreadStarted { pid, tid } if self.processes.contains(pid) => _ = self.threads.insert(tid, ()),
                Change::ThreadStarted { tid, .. } | Change::IsReader(tid) => _ = self.threads.remove(&tid),
            }
        }
        self.progress.settle(until);
    }
}
