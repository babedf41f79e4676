//! The layout of a thread's record and of its nodes.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

use super::sequence::Sequence;
use super::{Arena, Offset, Part};
use crate::probe::Tallies;
use crate::reading::{Reading, Unreadable};

/// Adds to a word that only the calling thread writes, which needs no locked instruction.
#[inline(always)]
pub(crate) fn add(word: &AtomicU64, amount: u64) {
    word.store(word.load(Relaxed).wrapping_add(amount), Relaxed);
}

/// A string somewhere in the arena.
#[repr(C)]
pub(crate) struct Text {
    offset: AtomicU32,
    length: AtomicU32,
}

impl Text {
    /// Longer than any that a writer stores.
    const LONGEST: usize = 1 << 20;

    pub(super) fn set(&self, offset: Offset, length: usize) {
        self.offset.store(offset, Relaxed);
        self.length.store(length as u32, Relaxed);
    }

    pub fn read(&self, arena: &Arena) -> Option<String> {
        let length = Some(self.length.load(Relaxed) as usize).filter(|&length| length <= Self::LONGEST)?;
        let bytes = arena.slice::<AtomicU8>(self.offset.load(Relaxed), length)?;
        String::from_utf8(bytes.iter().map(|byte| byte.load(Relaxed)).collect()).ok()
    }
}

/// One thread's tree of regions, for one list of events.
#[repr(C)]
pub(crate) struct Record {
    pub older: AtomicU32,
    pub newest_node: AtomicU32,
    /// Tells processes apart, which their ids do not after `exec` or reuse.
    pub process: AtomicU64,
    /// How many threads have used it, one after the other.
    pub threads: AtomicU64,
    /// [`RecordInfo`]. As text, the ids would cost a number of instructions that differs from run to run.
    pub pid: AtomicU64,
    pub tid: AtomicU64,
    pub name: Text,
    /// The probe's layout, as JSON.
    pub layout: Text,
    /// For the clock and then each counter, two words: what a call adds to its own region and to its parent.
    pub overhead: AtomicU32,
    pub counters: AtomicU32,
}

#[derive(Clone, Debug)]
pub(crate) struct RecordInfo {
    pub pid: u32,
    pub tid: u64,
    pub name: String,
}

/// One region at one place in one thread's tree. The fast path touches only the first cache line and the histogram.
#[repr(C, align(64))]
pub(crate) struct Node {
    /// One update for each finished call.
    sequence: Sequence,
    pub ticks: AtomicU64,
    /// The latest duration. It enters the histogram only with the next call, off the clock's critical path.
    pub latest: AtomicU64,
    pub shortest: AtomicU64,
    pub longest: AtomicU64,
    /// When the open call began, or 0. Recursion goes to other nodes, so there is at most one.
    pub start: AtomicU64,
    /// The tripwire's position at that time.
    pub position: AtomicU64,
    pub parent: AtomicU32,
    pub depth: AtomicU32,

    pub older: AtomicU32,
    /// A [`CounterCell`] for each counter.
    pub cells: AtomicU32,
    pub name: Text,
    pub extras: Extras<AtomicU64>,
    /// For each power of two of duration, its block of the histogram.
    pub octaves: [AtomicU32; 64],
}

/// What few calls add to a node.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub(crate) struct Extras<T> {
    /// [`Tallies`], apart from the ticks.
    pub tallies: [T; Tallies::WORDS],
    pub switched_calls: T,
    pub migrated_calls: T,
    /// Recursive calls, whose cost lies within an open call of this node.
    pub folded_calls: T,
    /// Calls that were still open when a region around them ended.
    pub unfinished_calls: T,
    /// Calls that sampling passed over. They are in no other figure.
    pub skipped_calls: T,
    /// Calls of any kind that only went on with an earlier one.
    pub resumptions: T,
    pub backward_calls: T,
    pub unaccounted_calls: T,
    /// Charges of counters that all threads share, whose overlap with other calls was no longer known exactly.
    pub guessed_charges: T,
}

impl<T> Extras<T> {
    pub fn zip<U, V>(&self, other: &Extras<U>, join: impl Fn(&T, &U) -> V) -> Extras<V> {
        Extras {
            tallies: std::array::from_fn(|index| join(&self.tallies[index], &other.tallies[index])),
            switched_calls: join(&self.switched_calls, &other.switched_calls),
            migrated_calls: join(&self.migrated_calls, &other.migrated_calls),
            folded_calls: join(&self.folded_calls, &other.folded_calls),
            unfinished_calls: join(&self.unfinished_calls, &other.unfinished_calls),
            skipped_calls: join(&self.skipped_calls, &other.skipped_calls),
            resumptions: join(&self.resumptions, &other.resumptions),
            backward_calls: join(&self.backward_calls, &other.backward_calls),
            unaccounted_calls: join(&self.unaccounted_calls, &other.unaccounted_calls),
            guessed_charges: join(&self.guessed_charges, &other.guessed_charges),
        }
    }
}

impl Node {
    pub fn calls(&self) -> u64 {
        self.sequence.updates()
    }

    /// Adds a call. What `also` adds becomes visible together with it.
    #[inline(always)]
    pub fn add_call(&self, duration: u64, also: impl FnOnce()) {
        self.sequence.update(1, || {
            add(&self.ticks, duration);
            self.latest.store(duration, Relaxed);
            if duration < self.shortest.load(Relaxed) {
                self.shortest.store(duration, Relaxed);
            }
            if duration > self.longest.load(Relaxed) {
                self.longest.store(duration, Relaxed);
            }
            also();
            self.start.store(0, Relaxed);
        });
    }

    /// Adds all calls of `other`, apart from their histogram. What `also` adds becomes visible together with them.
    pub fn absorb(&self, other: &Self, also: impl FnOnce()) {
        self.sequence.update(other.calls(), || {
            if other.calls() > 0 {
                add(&self.ticks, other.ticks.load(Relaxed));
                self.latest.store(other.latest.load(Relaxed), Relaxed);
                self.shortest.store(self.shortest.load(Relaxed).min(other.shortest.load(Relaxed)), Relaxed);
                self.longest.store(self.longest.load(Relaxed).max(other.longest.load(Relaxed)), Relaxed);
            }
            self.extras.zip(&other.extras, |total, more| add(total, more.load(Relaxed)));
            also();
        });
    }

    /// Forgets the calls of a node that no reader sees.
    pub fn clear(&self) {
        self.sequence.reset();
        [&self.ticks, &self.longest].iter().for_each(|word| word.store(0, Relaxed));
        self.shortest.store(u64::MAX, Relaxed);
        // No histogram has a block for this, so the fast path will not take it for a call's duration.
        self.latest.store(1 << 61, Relaxed);
        self.extras.zip(&self.extras, |word, _| word.store(0, Relaxed));
    }

    /// The finished calls, and what `read` saw of just those calls. A writer that died or lost its CPU halfway is
    /// not waited for: the result is then off by at most that one call.
    pub fn read_consistently<T>(&self, mut read: impl FnMut() -> T) -> (u64, T) {
        let mut attempts = 0..1000;
        loop {
            let (seen, consistent) = self.sequence.read(&mut read);
            if consistent || attempts.next().is_none() {
                return seen;
            }
        }
    }
}

/// One counter's total for one node.
#[repr(C)]
pub(crate) struct CounterCell {
    value: AtomicU64,
    enabled: AtomicU64,
    running: AtomicU64,
    lost_calls: AtomicU64,
    cause: AtomicU64,
}

impl CounterCell {
    #[inline(always)]
    pub fn add(&self, call: Result<Reading, Unreadable>) {
        match call {
            Ok(reading) => {
                add(&self.value, reading.value);
                add(&self.enabled, reading.enabled);
                add(&self.running, reading.running);
            }
            Err(cause) => {
                add(&self.lost_calls, 1);
                self.cause.store(cause as u64, Relaxed);
            }
        }
    }

    /// Adds `calls` whose counts arrived late, from any thread. Their number is kept as the running time.
    #[cfg(windows)]
    pub fn add_late(&self, counted: Result<u64, Unreadable>, calls: u64) {
        match counted {
            Ok(value) => _ = self.value.fetch_add(value, Relaxed),
            Err(cause) if calls > 0 => {
                self.cause.store(cause as u64, Relaxed);
                self.lost_calls.fetch_add(calls, Relaxed);
            }
            Err(_) => {}
        }
        self.running.fetch_add(calls, std::sync::atomic::Ordering::Release);
    }

    /// The calls that [`add_late`](Self::add_late) has been told of.
    #[cfg(windows)]
    pub fn late_calls(&self) -> u64 {
        self.running.load(std::sync::atomic::Ordering::Acquire)
    }

    pub fn absorb(&self, other: &Self) {
        let (reading, lost_calls, cause) = other.read();
        self.add(Ok(reading));
        if lost_calls > 0 {
            add(&self.lost_calls, lost_calls);
            self.cause.store(cause as u64, Relaxed);
        }
    }

    pub fn clear(&self) {
        [&self.value, &self.enabled, &self.running, &self.lost_calls].iter().for_each(|word| word.store(0, Relaxed));
    }

    /// The total of the calls that were read, the number of those that were not, and the latest reason.
    pub fn read(&self) -> (Reading, u64, Unreadable) {
        let [value, enabled, running, lost_calls, cause] =
            [&self.value, &self.enabled, &self.running, &self.lost_calls, &self.cause].map(|word| word.load(Relaxed));
        let cause = Unreadable::ALL.into_iter().find(|&known| known as u64 == cause).unwrap_or(Unreadable::Closed);
        (Reading { value, enabled, running }, lost_calls, cause)
    }
}

// SAFETY: each consists of atomics alone.
unsafe impl Part for Record {}
// SAFETY: as above.
unsafe impl Part for Node {}
// SAFETY: as above.
unsafe impl Part for CounterCell {}
