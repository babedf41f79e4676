//! What a span counted.

use std::fmt;
use std::time::Duration;

use super::{DIRECT, Readings};
use crate::once::OnceList;
use crate::probe::late::Pending;
use crate::probe::{Feed, Figure, Layout, Measured, Tallies};
use crate::reading::{Reading, Unreadable, fill};
use crate::text::CountTable;
use crate::{Count, Scope, Status};

/// How long [`Counts::value`] waits for counts that arrive late.
const PATIENCE: Duration = Duration::from_secs(10);

/// All that turns a span's raw differences into counts.
#[derive(Clone, PartialEq)]
pub(super) struct Description {
    pub layout: Layout,
    /// What an empty span adds to each exact counter, on the two ways of reading.
    pub direct_overhead: Vec<u64>,
    pub overhead: Vec<u64>,
}

impl Description {
    /// A copy that lives for ever, so that ending a span touches no reference count. Equal ones are kept once.
    pub fn interned(&self) -> &'static Self {
        static ALL: OnceList<Description> = OnceList::new();
        ALL.find_or_push(|known| known == self, || self.clone())
    }
}

/// Room for CPU time, faults and switches beside four counters, or for nine counters alone.
const PACKED_WORDS: usize = 9;

/// Small, since every span's result is moved at least once.
pub(super) enum Differences {
    Direct([u64; DIRECT]),
    /// The first words of the tallies, then each counter's value.
    Packed {
        tally_words: u8,
        words: [u64; PACKED_WORDS],
    },
    /// Something was lost, multiplexed or is still to come, or there are many counters.
    Unusual(Box<General>),
}

pub(super) struct General {
    pub tallies: Tallies,
    pub time_lost: Option<Unreadable>,
    pub accounting_lost: Option<Unreadable>,
    pub readings: Readings,
    pub pending: Option<Pending>,
}

impl General {
    #[inline]
    pub fn packed(self) -> Differences {
        let tallies = Tallies { moves: 0, ..self.tallies }.words();
        let tally_words = tallies.iter().rposition(|&word| word != 0).map_or(0, |last| last + 1);
        let plain = self.readings.iter().all(|reading| reading.is_ok_and(|reading| reading.enabled == 0));
        let complete = self.time_lost.is_none() && self.accounting_lost.is_none() && self.pending.is_none();
        if !plain || !complete || tally_words + self.readings.len() > PACKED_WORDS {
            return Differences::Unusual(Box::new(self));
        }
        let mut words = [0; PACKED_WORDS];
        words[..Tallies::WORDS].copy_from_slice(&tallies);
        words[tally_words..]
            .iter_mut()
            .zip(self.readings.iter().flatten())
            .for_each(|(word, reading)| *word = reading.value);
        Differences::Packed { tally_words: tally_words as u8, words }
    }
}

impl Differences {
    fn tallies(&self) -> Tallies {
        match self {
            Self::Direct(_) => Tallies::default(),
            &Self::Packed { tally_words, words } => {
                Tallies::from_words(std::array::from_fn(
                    |index| if index < tally_words.into() { words[index] } else { 0 },
                ))
            }
            Self::Unusual(general) => general.tallies,
        }
    }

    fn reading(&self, counter: usize) -> Result<Reading, Unreadable> {
        match self {
            Self::Direct(values) => Ok(Reading::of(values[counter])),
            &Self::Packed { tally_words, words } => Ok(Reading::of(words[usize::from(tally_words) + counter])),
            Self::Unusual(general) => general.readings[counter],
        }
    }

    fn unusual(&self) -> Option<&General> {
        if let Self::Unusual(general) = self { Some(general) } else { None }
    }
}

/// The counts of one span. It can be sent to another thread and outlives its [`Counters`](super::Counters).
///
/// `{}` shows a table and `{:#}` adds colour.
pub struct Counts {
    pub(super) description: &'static Description,
    pub(super) differences: Differences,
}

impl Counts {
    /// Whether all counts have arrived. Only on Windows do they arrive late.
    pub fn is_ready(&self) -> bool {
        self.wait(Duration::ZERO)
    }

    /// Waits for the counts, and says whether they have arrived.
    pub fn wait(&self, timeout: Duration) -> bool {
        self.pending().is_none_or(|pending| pending.wait(timeout).is_some())
    }

    /// An event's count with its status, without waiting. `None` if the event was not in the list.
    pub fn get(&self, event: &str) -> Option<Count> {
        self.slot(event).map(|slot| self.count(slot))
    }

    /// An event's number, after waiting up to ten seconds for it. `None` if there is none; [`get`](Self::get) says why.
    pub fn value(&self, event: &str) -> Option<u64> {
        let (slot, layout) = (self.slot(event)?, &self.description.layout);
        match layout.feeds[slot] {
            Feed::Absent => return None,
            Feed::Late(_) => _ = self.wait(PATIENCE),
            _ => {}
        }
        let (value, _) = self.figure(slot).ok()?;
        Some(layout.scale(slot).map_or(value, |scale| (value as f64 * scale).round() as u64))
    }

    /// Every count, in the order of the list, after waiting as [`value`](Self::value) does.
    pub fn all(&self) -> Vec<Count> {
        self.wait(PATIENCE);
        (0..self.description.layout.blanks.len()).map(|slot| self.count(slot)).collect()
    }

    /// Whose work was counted.
    pub fn scope(&self) -> Scope {
        self.description.layout.scope
    }

    fn slot(&self, event: &str) -> Option<usize> {
        crate::event::position(self.description.layout.blanks.iter().map(|blank| blank.event.as_str()), event)
    }

    fn pending(&self) -> Option<&Pending> {
        self.differences.unusual()?.pending.as_ref()
    }

    fn count(&self, slot: usize) -> Count {
        let layout = &self.description.layout;
        fill(layout.blanks[slot].clone(), self.figure(slot), layout.scale(slot))
    }

    /// A counter's difference with the overhead still in it, if it ran throughout.
    pub(super) fn raw_value(&self, index: usize) -> Option<u64> {
        self.differences.reading(index).ok().filter(|reading| reading.ran_throughout()).map(|reading| reading.value)
    }

    fn figure(&self, slot: usize) -> Figure {
        let Description { layout, direct_overhead, overhead } = self.description;
        if let (Feed::Late(index), Some(pending)) = (layout.feeds[slot], self.pending())
            && let Some(late) = pending.wait(Duration::ZERO).and_then(|counts| counts.into_iter().nth(index))
        {
            return late.map(|value| (value, Status::Counted));
        }
        let overhead = if let Differences::Direct(_) = self.differences { direct_overhead } else { overhead };
        let counter = |index| Ok(self.differences.reading(index)?.less(overhead.get(index).copied().unwrap_or(0)));
        let counters = layout.feeds.iter().filter(|feed| matches!(feed, Feed::Counter { .. })).count();
        let readings: Readings = (0..counters).map(counter).collect();
        let unusual = self.differences.unusual();
        let measured = Measured {
            tallies: self.differences.tallies(),
            time_lost: unusual.and_then(|general| general.time_lost),
            accounting_lost: unusual.and_then(|general| general.accounting_lost),
            counters: &readings,
        };
        layout.figure(slot, &measured)
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", if self.scope() == Scope::Thread { "This thread:" } else { "All threads of the process:" })?;
        CountTable(&self.all()).fmt(f)
    }
}

impl fmt::Debug for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let counts: Vec<Count> = (0..self.description.layout.blanks.len()).map(|slot| self.count(slot)).collect();
        f.debug_struct("Counts").field("scope", &self.scope()).field("counts", &counts).finish()
    }
}

/// `{"scope": ..., "counts": [...]}`, after waiting as [`Counts::value`] does.
impl serde::Serialize for Counts {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_json::json!({ "scope": self.scope(), "counts": self.all() }).serialize(serializer)
    }
}
