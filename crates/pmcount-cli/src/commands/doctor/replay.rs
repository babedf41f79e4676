//! `doctor --replay`: the spans of a saved Windows trace, worked out again on any system.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use pmcount::text::{Table, grouped};
use pmcount_etw::attribution::SpanEnd;
use pmcount_etw::etl::{File, is_etl};
use serde_json::json;

use crate::output::Output;

/// The self-test's trace has a few megabytes.
const LARGEST_GIB: u64 = 1;

/// Only the start of what is no trace, since that may never end.
fn read(path: &Path) -> Result<Vec<u8>> {
    let (mut file, mut bytes) = (std::fs::File::open(path)?, Vec::new());
    (&mut file).take(64 << 10).read_to_end(&mut bytes)?;
    if is_etl(&bytes) {
        let is_within_limit = |size| size <= LARGEST_GIB << 30;
        let fits = is_within_limit(file.metadata()?.len())
            && is_within_limit((bytes.len() + file.take(LARGEST_GIB << 30).read_to_end(&mut bytes)?) as u64);
        ensure!(fits, "it has over {LARGEST_GIB} GiB; `pmcount doctor --save-trace FILE` makes a trace to replay");
    }
    Ok(bytes)
}

pub fn run(path: &Path, as_json: bool, output: &mut Output) -> Result<()> {
    let cannot_read = || format!("cannot read {}", path.display());
    let bytes = read(path).with_context(cannot_read)?;
    let mut spans: Vec<SpanEnd> = Vec::new();
    let counters =
        File::parse(&bytes).and_then(|file| file.for_each_span(|span| spans.push(span))).with_context(cannot_read)?;
    ensure!(
        !spans.is_empty(),
        "{} has no spans; `pmcount doctor --save-trace FILE` on Windows makes one that has",
        path.display()
    );
    if as_json {
        let describe = |SpanEnd { thread, span, counts, .. }: &SpanEnd| {
            let (status, switches) =
                (if counts.is_some() { "counted" } else { "lost" }, counts.map(|counts| counts.switches));
            let values = counts.as_ref().map(|counts| &counts.counters[..counters]);
            json!({ "thread": thread, "span": span, "status": status, "switches": switches, "counters": values })
        };
        return output.json(&json!({ "spans": spans.iter().map(describe).collect::<Vec<_>>() }));
    }
    let mut table = Table::new().right("thread").right("span").right("switches").right("counters");
    for SpanEnd { thread, span, counts, .. } in spans {
        let values = counts
            .map(|counts| counts.counters[..counters].iter().copied().map(grouped).collect::<Vec<_>>().join("  "));
        let switches = counts.map(|counts| counts.switches.to_string()).unwrap_or_default();
        table.row([thread.to_string(), span.to_string(), switches, values.unwrap_or("lost".into())].map(Into::into));
    }
    output.text(table)
}
