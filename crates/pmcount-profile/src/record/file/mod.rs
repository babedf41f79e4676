//! Writes `perf.data`, as the kernel's `tools/perf/Documentation/perf.data-file-format.txt` describes it.

mod bytes;
mod features;
pub mod fields;
mod records;
mod tracing;

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use pmcount::perf::{bindings as sys, perf_event_attr};

use crate::Event;
use crate::perf::format::{FILE_HEADER_SIZE, MAGIC, SECTION_SIZE, kind, mark};
pub(super) use bytes::{Bytes, Raw, each_record};
pub(super) use records::{Map, Records, build_id};

/// One attribute of the file. Readers merge those of one name.
#[derive(Clone, Debug)]
pub(super) struct Stream {
    pub name: String,
    pub attr: perf_event_attr,
    pub ids: Vec<u64>,
}

/// What a finished file holds.
///
/// ```
/// use pmcount_profile::record::simulated::{self, Column};
///
/// let column = Column::of(&pmcount::event::parse("instructions")?[0]).unwrap();
/// let file = tempfile::tempfile()?;
/// let written = simulated::write(file.try_clone()?, &[], &[column], false)?;
/// assert!(written.failure.is_none() && written.size == file.metadata()?.len());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Written {
    /// Its events, with their samples and losses.
    pub events: Vec<Event>,
    /// Its size in bytes.
    pub size: u64,
    /// Why it ends early, if it does. It is readable all the same.
    pub failure: Option<io::Error>,
}

/// A file that is complete after every [`append`](Self::append). The tables that follow the records are written each
/// time, so there is always room for them when the disk fills up.
pub(super) struct Writer {
    file: File,
    streams: Vec<Stream>,
    features: features::Features,
    attrs_start: u64,
    data: std::ops::Range<u64>,
    events: Vec<Event>,
    /// For each event, its part of the losses that the buffers reported.
    lost_in_buffers: Vec<u64>,
    /// The stream and the event of each id.
    owners: HashMap<u64, (usize, usize)>,
    failure: Option<io::Error>,
}

impl Writer {
    pub fn new(file: File, mut streams: Vec<Stream>) -> io::Result<Self> {
        // perf refuses attributes that are longer than its own, so they end after the last field in use.
        let needs_config3 = streams.iter().any(|stream| stream.attr.config3 != 0);
        let size = if needs_config3 { sys::PERF_ATTR_SIZE_VER8 } else { sys::PERF_ATTR_SIZE_VER5 };
        streams.iter_mut().for_each(|stream| stream.attr.size = size);
        let (mut tables, mut attrs) = (Bytes::default(), Bytes::default());
        let (mut events, mut owners) = (Vec::<Event>::new(), HashMap::new());
        for (index, stream) in streams.iter().enumerate() {
            attrs.attr(&stream.attr).u64(FILE_HEADER_SIZE + tables.len()).u64(8 * stream.ids.len() as u64);
            tables.words(&stream.ids);
            let Some(event) = crate::perf::describe_attr(&stream.name, &Bytes::default().attr(&stream.attr).0) else {
                owners.extend(stream.ids.iter().map(|&id| (id, (index, 0))));
                continue;
            };
            let position = events.iter().position(|known| known.name == event.name).unwrap_or(events.len());
            events.extend((position == events.len()).then_some(event));
            owners.extend(stream.ids.iter().map(|&id| (id, (index, position))));
        }
        let attrs_start = FILE_HEADER_SIZE + tables.len();
        let start = attrs_start + attrs.len();
        file.write_all_at(&tables.bytes(&attrs.0).0, FILE_HEADER_SIZE)?;
        let features = features::Features::new(&streams);
        let (data, failure, lost_in_buffers) = (start..start, None, vec![0; events.len()]);
        let mut writer = Self { file, streams, features, attrs_start, data, events, lost_in_buffers, owners, failure };
        // perf takes a file without any record for a broken one.
        let mut first = writer.records();
        first.end_round();
        writer.extend(&first.bytes.0)?;
        Ok(writer)
    }

    /// An empty batch of records in this file's layout.
    pub fn records(&self) -> Records {
        Records::new(self.streams[0].attr.sample_type & fields::CPU != 0)
    }

    pub fn has_failed(&self) -> bool {
        self.failure.is_some()
    }

    /// Moves the records into the file. If they do not fit it takes some of them, and nothing after that.
    pub fn append(&mut self, records: &mut Records) {
        if !self.has_failed()
            && let Err(error) = self.extend(&records.bytes.0)
        {
            self.failure = Some(error);
            self.salvage(&records.bytes.0);
        }
        records.bytes.0.clear();
    }

    /// Halves the records until they fit. Samples are dropped first, since they mean nothing without the mappings and names.
    fn salvage(&mut self, bytes: &[u8]) {
        let mut kept: Vec<_> = each_record(bytes).filter(|record| record.kind != kind::FINISHED_ROUND).collect();
        kept.sort_by_key(|record| record.kind == sys::PERF_RECORD_SAMPLE);
        loop {
            kept.truncate(kept.len() / 2);
            let pieces: Vec<_> = kept.iter().map(|record| &bytes[record.start..][..record.size()]).collect();
            if self.extend(&pieces.concat()).is_ok() || kept.is_empty() {
                return;
            }
        }
    }

    fn extend(&mut self, records: &[u8]) -> io::Result<()> {
        let end = self.data.end + records.len() as u64;
        self.file.write_all_at(records, self.data.end)?;
        self.file.write_all_at(&self.features.at(end).0, end)?;
        self.data.end = end;
        each_record(records).for_each(|record| _ = self.tally(&record));
        self.write_header(mark::UNFINISHED)
    }

    fn tally(&mut self, record: &Raw) -> Option<()> {
        let id = match record.kind {
            sys::PERF_RECORD_SAMPLE | sys::PERF_RECORD_LOST => record.word(0)?,
            sys::PERF_RECORD_THROTTLE | sys::PERF_RECORD_LOST_SAMPLES => record.word(record.body.len() / 8 - 1)?,
            _ => return None,
        };
        let &(stream, position) = self.owners.get(&id)?;
        let (attr, event) = (&self.streams[stream].attr, self.events.get_mut(position)?);
        match record.kind {
            sys::PERF_RECORD_SAMPLE => {
                let period =
                    fields::period_word(attr.sample_type).map_or(Some(attr.sample_period), |at| record.word(at))?;
                event.total += crate::Cost { samples: 1, period };
            }
            sys::PERF_RECORD_THROTTLE => event.throttled += 1,
            sys::PERF_RECORD_LOST => {
                event.lost += record.word(1)?;
                self.lost_in_buffers[position] += record.word(1)?;
            }
            _ => event.lost += record.word(0)?,
        }
        Some(())
    }

    /// Ends the records with the samples that each id lost. These totals replace the buffers' own counts, which miss
    /// a loss at the very end.
    pub fn append_losses(&mut self, losses: impl Iterator<Item = (u64, u64)>) {
        let mut records = self.records();
        losses.filter(|&(_, lost)| lost > 0).for_each(|(id, lost)| records.lost(id, lost));
        if !records.bytes.0.is_empty() && !self.has_failed() {
            // What the PMU itself dropped is in no total, so it stays.
            self.events.iter_mut().zip(&self.lost_in_buffers).for_each(|(event, lost)| event.lost -= lost);
            self.append(&mut records);
        }
    }

    fn write_header(&self, mark: u64) -> io::Result<()> {
        let attr_size = u64::from(self.streams[0].attr.size) + SECTION_SIZE;
        let attrs = [self.attrs_start, attr_size * self.streams.len() as u64];
        let mut header = Bytes::default();
        header.bytes(MAGIC).words(&[FILE_HEADER_SIZE, attr_size]).words(&attrs);
        header.words(&[self.data.start, self.data.end - self.data.start, mark, 0, self.features.mask(), 0, 0, 0]);
        self.file.write_all_at(&header.0, 0)
    }

    pub fn finish(mut self, mark: u64) -> Written {
        let size = self.data.end + self.features.at(0).len();
        if self.has_failed() {
            let _ = self.file.set_len(size);
        } else {
            self.failure = self.write_header(mark).err();
        }
        Written { events: self.events, size, failure: self.failure }
    }
}
