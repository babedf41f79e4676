//! Joins samples with their process, interval and stack, which are all separate events.

use std::collections::{BTreeSet, HashMap};

use super::stacks::{Join, StackKeys, addresses, owner};
use super::{Error, File};
use crate::attribution::Tree;
use crate::record::Life;
use crate::{Hook, Marker, Record};

/// The timer's interval unless the trace names another: 1 ms.
const DEFAULT_TIMER_INTERVAL: u32 = 10_000;

/// A sample with all that the trace knows about it.
///
/// ```
/// use pmcount_etw::etl::{Entry, File};
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// let mut samples = Vec::new();
/// File::parse(&bytes)?.for_each_profile_entry(|entry| {
///     if let Entry::Sample(sample) = entry {
///         samples.push((sample.pid, sample.period, sample.stack.clone()));
///     }
/// })?;
/// assert_eq!(samples, [(Some(100), Some(1_000_000), vec![0x40_1010, 0x40_1234])]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
///
/// ```
/// use pmcount_etw::Record;
/// use pmcount_etw::etl::{Entry, File};
///
/// let bytes = std::fs::read("tests/small.etl")?;
/// let (mut base, mut offsets) = (0, Vec::new());
/// File::parse(&bytes)?.for_each_profile_entry(|entry| match entry {
///     Entry::Record(Record::Image { image, .. }) => base = image.base,
///     Entry::Record(_) => {}
///     Entry::Sample(sample) => offsets.push(sample.ip - base),
/// })?;
/// assert_eq!(offsets, [0x1010]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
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
        let mut join = Join::new(visit, self.header.pointer_size);
        let mut keys = StackKeys::default();
        let mut intervals = HashMap::new();
        let mut pids = HashMap::from([(0, 0)]);
        let mut followed: Option<Tree> = None;
        let mut sampled = BTreeSet::new();
        // Keys are defined after their use, and so may intervals and threads be. The second pass reports any damage.
        let _ = self.for_each_event(|event| match event.decode() {
            Some(Record::StackDefinition { key, frames }) => keys.define(key, event.time, addresses(frames)),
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
            let owner = |tid| owner(pids.get(&tid).copied(), tid, event.cpu);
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
                    return join.stack(owner(tid), time, &addresses(frames));
                }
                Record::StackKey { time, tid, key, .. } => {
                    return join.stack(owner(tid), time, keys.frames(key, event.time));
                }
                // Windows logs the timer's interval whether or not it is in use.
                Record::Interval { source: 0, .. } if !sampled.is_empty() && !sampled.contains(&0) => return,
                Record::Interval { source, interval, .. } => _ = intervals.insert(source, interval),
                Record::Thread { life: Life::End, tid, .. } => join.release(owner(tid)..=owner(tid)),
                Record::Thread { pid, tid, .. } => _ = pids.insert(tid, pid),
                Record::Process { life: Life::End, pid, .. } => join.release_process(pid),
                Record::Image { life: Life::End, image } if image.pid == 0 => join.release(..),
                Record::Image { life: Life::End, image } => join.release_process(image.pid),
                Record::Process { .. } | Record::Image { .. } | Record::DebugId { .. } => {}
                _ => return,
            }
            (join.visit)(Entry::Record(&record));
        });
        join.release(..);
        outcome
    }
}
