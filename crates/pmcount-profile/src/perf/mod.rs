//! Reads `perf.data`: the file form and the pipe form, compressed or not.

mod attr;
mod changes;
mod events;
mod fields;
mod header;
mod record;
mod rounds;
mod session;
mod zstd;

use std::io::{Read, Seek, SeekFrom};

use crate::collect::Collector;
use crate::{Error, Result};
#[cfg(target_os = "linux")]
pub(crate) use events::describe_attr;
use fields::Fields;
use record::{BadSize, Record, Splitter, kind};
use session::Session;
use zstd::Inflater;

/// What `record` keeps in the header's place for event types, which perf no longer reads, until the file is whole.
pub(crate) const UNFINISHED: u64 = 1;

pub(crate) fn read_file(file: &mut (impl Read + Seek), collector: &mut Collector) -> Result<()> {
    let mut session = Session::new(collector);
    if header::read_is_pipe(file)? {
        return read_records(file, session);
    }
    let data = header::read_tables(file, &mut session)?;
    file.seek(SeekFrom::Start(data.start))?;
    read_records(&mut file.take(data.end - data.start), session)
}

pub(crate) fn read_stream(mut stream: impl Read, collector: &mut Collector) -> Result<()> {
    let mut start = Vec::new();
    stream.by_ref().take(header::PIPE_HEADER_SIZE).read_to_end(&mut start)?;
    if header::read_is_pipe(&mut &start[..])? {
        return read_records(&mut stream, Session::new(collector));
    }
    // The file form has tables at its end that are needed first.
    let mut copy = tempfile::tempfile()?;
    std::io::copy(&mut start.chain(stream), &mut copy)?;
    copy.rewind()?;
    read_file(&mut copy, collector)
}

/// Why the records stopped before their end.
struct Damage(&'static str);

impl From<BadSize> for Damage {
    fn from(_: BadSize) -> Self {
        Self("a record has an impossible size")
    }
}

fn read_records(mut source: &mut dyn Read, mut session: Session) -> Result<()> {
    let (mut records, mut compressed) = (Splitter::default(), Compressed::default());
    let mut outcome = Ok(());
    while outcome.is_ok() && records.fill(&mut source)? > 0 {
        outcome = dispatch(&mut records, &mut compressed, &mut session);
    }
    compressed.inflater.finish();
    outcome = outcome.and(compressed.drain(&mut session));
    if let Err(Damage(why)) = outcome {
        session.collector.truncate(why);
    } else if records.is_partial() || compressed.records.is_partial() || compressed.inflater.cut_short {
        session.collector.truncate("it ends inside a record");
    }
    if session.streams.all.iter().all(|stream| stream.attr.is_dummy()) {
        return Err(Error::Damaged("it lists no event".into()));
    }
    session.finish();
    Ok(())
}

fn dispatch(
    records: &mut Splitter,
    compressed: &mut Compressed,
    session: &mut Session,
) -> std::result::Result<(), Damage> {
    while let Some(record) = records.next_record()? {
        match record.kind {
            kind::COMPRESSED | kind::COMPRESSED2 => compressed.push(&record, session)?,
            _ => session.record(&record),
        }
    }
    Ok(())
}

/// The records inside the compressed ones. They can span several.
#[derive(Default)]
struct Compressed {
    inflater: Inflater,
    records: Splitter,
}

impl Compressed {
    fn push(&mut self, record: &Record, session: &mut Session) -> std::result::Result<(), Damage> {
        let mut fields = Fields(record.body);
        let size = if record.kind == kind::COMPRESSED2 { fields.u64() } else { Some(record.body.len() as u64) };
        self.inflater.push(size.and_then(|size| fields.bytes(size)).ok_or(BadSize)?);
        if !session.compressed {
            session.start_compressed();
        }
        self.drain(session)
    }

    fn drain(&mut self, session: &mut Session) -> std::result::Result<(), Damage> {
        while session.compressed
            && self.records.fill(&mut self.inflater).map_err(|_| Damage("its compressed data cannot be decoded"))? > 0
        {
            while let Some(record) = self.records.next_record()? {
                session.record(&record);
            }
        }
        Ok(())
    }
}
