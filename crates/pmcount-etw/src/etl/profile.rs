//! Joins samples with their process, interval and stack, which are all separate events.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

use super::{Error, File};
use crate::attribution::Tree;
use crate::record::Life;
use crate::{Hook, Marker, Record};

/// The most samples of one thread that wait for their user stack.
const MAX_WAITING: usize = 4096;
/// The timer's interval unless the trace names another: 1 ms.
const DEFAULT_TIMER_INTERVAL: u32 = 10_000;

/// A sample with all that the trace knows about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sample {
    /// What was sampled; 0 is the timer. [`Record::Interval`] gives the name.
    pub source: u16,
    /// What the sample stands for: nanoseconds for the timer, else events. `None` if the trace does not say.
    pub period: Option<u64>,
    /// In ticks of the trace's clock.
    pub time: u64,
    /// The logical CPU.
    pub cpu: u16,
    /// `None` if the trace never named the thread's process.
    pub pid: Option<u32>,
    /// The thread.
    pub tid: u32,
    /// The CPU had nothing to do. Microsoft's tools leave these samples out.
    pub idle: bool,
    /// The interrupted instruction.
    pub ip: u64,
    /// Innermost first, beginning with `ip`: kernel frames, then user frames. Empty if none was recorded.
    pub stack: Vec<u64>,
}

/// One step of a profile.
#[derive(Debug)]
pub enum Entry<'a> {
    /// A sample. It comes after the images that it needs and before their unloading.
    Sample(&'a Sample),
    /// A [`Record::Process`], [`Record::Thread`], [`Record::Image`], [`Record::DebugId`] or [`Record::Interval`].
    Record(&'a Record<'a>),
}

impl File<'_> {
    /// Visits the samples and what explains them. Of a recording that names its processes, only their samples.
    ///
    /// # Errors
    /// The first damage found, after everything that is readable has been visited.
    pub fn for_each_profile_entry(&self, visit: impl FnMut(Entry)) -> Result<(), Error> {
        let first_kernel_address = 1 << (8 * self.header.pointer_size - 1);
        let mut join = Join { visit, first_kernel_address, waiting: BTreeMap::new() };
        let mut keys = StackKeys::default();
        let mut intervals = HashMap::new();
        let mut pids = HashMap::from([(0, 0)]);
        let mut followed: Option<Tree> = None;
        let mut sampled = BTreeSet::new();
        // Keys are defined after their use, and so may intervals and threads be. The second pass reports any damage.
        let _ = self.for_each_event(|event| match event.decode() {
            Some(Record::StackDefinition { key, frames }) => keys.define(key, event.time, frames.collect()),
            Some(Record::Interval { source, interval, .. }) => _ = intervals.entry(source).or_insert(interval),
            Some(Record::Sample { source, .. }) => _ = sampled.insert(u32::from(source)),
            Some(Record::Thread { pid, tid, .. }) => _ = pids.entry(tid).or_insert(pid),
            None if event.hook == Hook::MARKER => {
                if let Some((Marker::Follow(root), _)) = Marker::decode(event.payload) {
                    followed.get_or_insert_default().follow(root);
                }
            }
            _ => {}
        });
        intervals.entry(0).or_insert(DEFAULT_TIMER_INTERVAL);

        let outcome = self.for_each_event(|event| {
            let Some(record) = event.decode() else { return };
            if let (Record::Process { life: Life::Start, pid, parent, .. }, Some(tree)) = (&record, &mut followed) {
                tree.start(*pid, *parent);
            }
            let is_wanted =
                |tid| followed.as_ref().is_none_or(|tree| pids.get(&tid).is_some_and(|&pid| tree.contains(pid)));
            match record {
                Record::Sample { tid, .. } if !is_wanted(tid) => return,
                Record::Sample { source, ip, tid, count, in_interrupt } => {
                    let unit = if event.hook == Hook::TIMER_SAMPLE { 100 * u64::from(count.max(1)) } else { 1 };
                    let period = intervals.get(&source.into()).map(|&interval| u64::from(interval) * unit);
                    let (time, cpu, pid, idle) =
                        (event.time, event.cpu, pids.get(&tid).copied(), tid == 0 && !in_interrupt);
                    return join.sample(Sample { source, period, time, cpu, pid, tid, idle, ip, stack: Vec::new() });
                }
                Record::Stack { time, tid, frames, .. } => {
                    return join.stack(owner(tid, event.cpu), time, &frames.collect::<Vec<_>>());
                }
                Record::StackKey { time, tid, key, .. } => {
                    return join.stack(owner(tid, event.cpu), time, keys.frames(key, event.time));
                }
                // Windows logs the timer's interval whether or not it is in use.
                Record::Interval { source: 0, .. } if !sampled.is_empty() && !sampled.contains(&0) => return,
                Record::Interval { source, interval, .. } => _ = intervals.insert(source, interval),
                Record::Thread { life: Life::End, tid, .. } => join.release(owner(tid, event.cpu)),
                Record::Thread { pid, tid, .. } => _ = pids.insert(tid, pid),
                Record::Process { life: Life::End, pid, .. } => join.release_all(|sample| sample.pid == Some(pid)),
                Record::Image { life: Life::End, image } => {
                    join.release_all(|sample| image.pid == 0 || sample.pid == Some(image.pid));
                }
                Record::Process { .. } | Record::Image { .. } | Record::DebugId { .. } => {}
                _ => return,
            }
            (join.visit)(Entry::Record(&record));
        });
        join.release_all(|_| true);
        outcome
    }
}

/// A thread, with the idle threads told apart by their CPU.
type Owner = (u32, u16);

fn owner(tid: u32, cpu: u16) -> Owner {
    (tid, if tid == 0 { cpu } else { 0 })
}

/// Holds samples back until their stacks are whole.
///
/// The kernel half of a stack follows its sample at once. The user half is walked when the thread next leaves the
/// kernel, and belongs to all samples taken since it entered.
struct Join<V> {
    visit: V,
    first_kernel_address: u64,
    waiting: BTreeMap<Owner, VecDeque<Sample>>,
}

impl<V: FnMut(Entry)> Join<V> {
    fn sample(&mut self, sample: Sample) {
        let waiting = self.waiting.entry(owner(sample.tid, sample.cpu)).or_default();
        // A sample in user mode shows that the thread has left the kernel, with or without a stack.
        let keep = if sample.ip < self.first_kernel_address || sample.tid == 0 { 0 } else { MAX_WAITING };
        let excess = waiting.len().saturating_sub(keep);
        waiting.drain(..excess).for_each(|earlier| (self.visit)(Entry::Sample(&earlier)));
        waiting.push_back(sample);
    }

    fn stack(&mut self, owner: Owner, time: u64, frames: &[u64]) {
        let Some(waiting) = self.waiting.get_mut(&owner) else { return };
        let (kernel, user) = frames.split_at(frames.iter().take_while(|&&ip| ip >= self.first_kernel_address).count());
        if let Some(sample) = waiting.iter_mut().rev().take_while(|sample| sample.time >= time).last()
            && sample.time == time
            && sample.stack.is_empty()
        {
            sample.stack.extend(kernel);
        }
        if !user.is_empty() {
            for sample in waiting.iter_mut().filter(|sample| sample.time == time || !sample.stack.is_empty()) {
                if sample.stack.is_empty() && sample.ip >= self.first_kernel_address {
                    sample.stack.push(sample.ip);
                }
                sample.stack.extend(user);
            }
            self.release(owner);
        }
    }

    fn release(&mut self, owner: Owner) {
        self.waiting.remove(&owner).iter().flatten().for_each(|sample| (self.visit)(Entry::Sample(sample)));
    }

    fn release_all(&mut self, wanted: impl Fn(&Sample) -> bool) {
        for (_, samples) in self.waiting.extract_if(.., |_, samples| samples.front().is_none_or(&wanted)) {
            samples.iter().for_each(|sample| (self.visit)(Entry::Sample(sample)));
        }
    }
}

/// The kernel's cache of stacks. A key is an address in the cache, and is used again once its stack is evicted.
#[derive(Default)]
struct StackKeys(HashMap<u64, Vec<Definition>>);

struct Definition {
    until: u64,
    frames: Vec<u64>,
}

impl StackKeys {
    fn define(&mut self, key: u64, until: u64, frames: Vec<u64>) {
        self.0.entry(key).or_default().push(Definition { until, frames });
    }

    fn frames(&self, key: u64, time: u64) -> &[u64] {
        let definitions = self.0.get(&key).map_or(&[][..], Vec::as_slice);
        let current = definitions.get(definitions.partition_point(|definition| definition.until < time));
        current.map_or(&[], |definition| &definition.frames)
    }
}
