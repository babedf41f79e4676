//! The events of a file: which record belongs to which, what each is called, and what it lost.

use foldhash::HashMap;
use pmcount::{Source, Status};

use super::attr::Attr;
use super::fields::words;
use crate::{Error, Event, Result};

/// Each row of a report has a cost for each event.
const MOST_STREAMS: usize = 4096;

/// What `record --simulate` puts around an event's name: `simulated/branch-misses/`.
const SIMULATED: (&str, &str) = ("simulated/", "/");

/// One attribute of the file.
pub(super) struct Stream {
    pub attr: Attr,
    pub name: Option<String>,
    /// By `LOST` records, which count for a whole buffer.
    pub lost_records: u64,
    /// By `LOST_SAMPLES` records, which count for one event.
    pub lost_samples: u64,
    pub throttled: u64,
    /// Its position among the profile's events, once they are settled.
    pub event: Option<u32>,
}

#[derive(Default)]
pub(super) struct Streams {
    pub all: Vec<Stream>,
    by_id: HashMap<u64, usize>,
    settled: usize,
    by_name: HashMap<String, u32>,
}

impl Streams {
    pub fn add(&mut self, attr: Attr, ids: &[u8]) {
        if self.all.len() > MOST_STREAMS {
            return;
        }
        self.by_id.extend(words(ids).map(|id| (id, self.all.len())));
        self.all.push(Stream { attr, name: None, lost_records: 0, lost_samples: 0, throttled: 0, event: None });
    }

    /// Refuses a file with no event, or with too many.
    pub fn check(&self) -> Result<()> {
        if self.all.len() > MOST_STREAMS {
            return Err(Error::Unsupported("the recording has over 4,096 events; record fewer at a time"));
        }
        let is_empty = self.all.iter().all(|stream| stream.attr.is_dummy());
        if is_empty { Err(Error::Damaged("it lists no event".into())) } else { Ok(()) }
    }

    /// How many buffers the recorder read from: one for each id of an event.
    pub fn buffers(&self) -> usize {
        self.by_id.len() / self.all.len().max(1)
    }

    /// The stream of a record. Those that the recorder made up have no id, or 0.
    #[inline]
    pub fn find(&mut self, id: Option<u64>) -> Option<&mut Stream> {
        match id {
            Some(id) if id != 0 && self.all.len() > 1 => self.all.get_mut(*self.by_id.get(&id)?),
            _ => self.all.first_mut(),
        }
    }

    /// Turns new streams into events. Streams of one name, as for the two kinds of core of a hybrid CPU, are one event.
    #[inline]
    pub fn settle(&mut self, events: &mut Vec<Event>) {
        for stream in self.all[self.settled..].iter_mut().filter(|stream| !stream.attr.is_dummy()) {
            let name = stream.name.take().unwrap_or_else(|| stream.attr.default_name());
            stream.event = Some(*self.by_name.entry(name).or_insert_with_key(|name| {
                events.push(describe(name, &stream.attr));
                events.len() as u32 - 1
            }));
        }
        self.settled = self.all.len();
    }

    /// Hands each event its losses.
    pub fn finish(&mut self, events: &mut Vec<Event>) {
        self.settle(events);
        // A recorder that can read each event's losses writes them last, and they repeat the buffers' counts.
        let has_totals = self.all.iter().any(|stream| stream.attr.reads_lost() && stream.lost_samples > 0);
        for stream in &self.all {
            if let Some(event) = events.get_mut(stream.event.unwrap_or(0) as usize) {
                let from_buffers = if has_totals { 0 } else { stream.lost_records };
                event.lost = event.lost.saturating_add(stream.lost_samples).saturating_add(from_buffers);
                event.throttled += stream.throttled;
            }
        }
    }
}

/// The event that readers will make of an attribute, unless it is a dummy.
#[cfg(target_os = "linux")]
pub(crate) fn describe_attr(name: &str, attr: &[u8]) -> Option<Event> {
    Attr::parse(attr).filter(|attr| !attr.is_dummy()).map(|attr| describe(name, &attr))
}

fn describe(name: &str, attr: &Attr) -> Event {
    if let Some(inner) = name.strip_prefix(SIMULATED.0) {
        let name = inner.strip_suffix(SIMULATED.1).unwrap_or(inner);
        let status = if name.to_ascii_lowercase().contains("miss") { Status::Modelled } else { Status::Counted };
        return Event { status, ..Event::new(name.into(), Source::Simulated) };
    }
    let source = if attr.is_software() { Source::Software } else { Source::Hardware };
    let skids = !attr.is_software() && !attr.is_precise();
    Event { unit: attr.is_clock().then_some("ns"), skids, ..Event::new(name.into(), source) }
}
