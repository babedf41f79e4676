//! The formats for pipes and files.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anstream::{AutoStream, ColorChoice};
use anyhow::Result;
use pmcount::text::{CSV_COLUMNS, Table, Tone, count_fields, csv, fixed, push_fixed};
use pmcount_machine::Activity;
use serde::Serialize;

use super::sheet::{Sheet, scope};
use crate::output::{Output, remark};

#[derive(Clone, Copy)]
pub enum Format {
    Text,
    Csv,
    Json,
}

#[derive(Serialize)]
struct Line<'a> {
    format: u32,
    interval: u64,
    /// Nanoseconds from the start to its end.
    elapsed: u64,
    /// Seconds since 1970 at its end.
    timestamp: f64,
    #[serde(flatten)]
    activity: &'a Activity,
}

pub struct Lines {
    format: Option<Format>,
    output: Output,
    sheet: Sheet,
    written: u64,
    in_colour: bool,
    /// These keep their memory from one interval to the next.
    table: Table,
    text: String,
    buffer: Vec<u8>,
}

impl Lines {
    pub fn new(format: Option<Format>, output: Output, sheet: Sheet) -> Self {
        let in_colour =
            matches!(output, Output::Stdout) && AutoStream::choice(&std::io::stdout()) != ColorChoice::Never;
        let (table, text, buffer) = Default::default();
        Self { format, output, sheet, written: 0, in_colour, table, text, buffer }
    }

    pub fn write(&mut self, activity: &Activity, elapsed: Duration) -> Result<()> {
        let interval = self.written;
        self.written += 1;
        if interval == 0 {
            self.sheet.notes(activity).iter().for_each(|note| remark(format_args!("{:#}", Tone::Dim.of(note))));
        }
        match self.format {
            None => Ok(()),
            Some(Format::Text) => {
                let title = |text: &mut String| {
                    push_fixed(text, elapsed.as_secs_f64(), 3);
                    text.push_str(" s");
                };
                self.sheet.fill(&mut self.table, activity, title, None);
                self.text.clear();
                self.table.push_to(&mut self.text, self.in_colour);
                self.text.push('\n');
                self.output.bytes(self.text.as_bytes())
            }
            Some(Format::Json) => {
                let timestamp =
                    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as f64 / 1e3;
                let line =
                    Line { format: pmcount::FORMAT, interval, elapsed: elapsed.as_nanos() as u64, timestamp, activity };
                self.buffer.clear();
                serde_json::to_writer(&mut self.buffer, &line)?;
                self.buffer.push(b'\n');
                self.output.bytes(&self.buffer)
            }
            Some(Format::Csv) => {
                let seconds = fixed(elapsed.as_secs_f64(), 3);
                let titles = (interval == 0)
                    .then(|| (["seconds", "scope", "id"].map(String::from), CSV_COLUMNS.map(String::from)));
                let rows = activity.places().flat_map(|(place, counts)| {
                    let (kind, number) = scope(place);
                    let start = [seconds.clone(), kind.into(), number];
                    counts.iter().map(move |count| (start.clone(), count_fields(count)))
                });
                let rows = titles.into_iter().chain(rows).map(|(start, fields)| start.into_iter().chain(fields));
                self.output.bytes(csv(rows).as_bytes())
            }
        }
    }
}
