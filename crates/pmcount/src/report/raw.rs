//! A copy of the arena's records, as they were written.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use super::Map;
use crate::Status;
use crate::arena::{Arena, Bucket, CounterCell, Extras, Histogram, Node, Offset, Record, RecordInfo};
use crate::probe::{Feed, Figure, Layout, Measured, Tallies};
use crate::reading::{Reading, Unreadable, scale};

/// Deeper than any tree that a thread builds.
const DEEPEST: u32 = 2048;

#[derive(Clone, Debug)]
pub(super) struct ThreadTotals {
    /// The arena and the record.
    pub id: (u64, Offset),
    pub process: u64,
    pub threads: u64,
    pub info: RecordInfo,
    pub layout: Arc<Layout>,
    /// For the clock and each counter: what a call adds to itself and to its parent.
    overhead: Vec<[u64; 2]>,
    /// Parents before their children. A later copy starts with the same nodes.
    pub nodes: Vec<NodeTotals>,
}

#[derive(Clone, Debug)]
pub(super) struct NodeTotals {
    pub name: String,
    pub parent: Option<usize>,
    pub calls: u64,
    pub is_open: bool,
    /// A call was open when the report that has been subtracted was taken.
    pub straddles: bool,
    pub ticks: u64,
    /// The shortest and longest call. Subtraction cannot give them.
    pub extremes: Option<[u64; 2]>,
    pub extras: Extras<u64>,
    pub histogram: Histogram,
    counters: Vec<(Reading, u64, Unreadable)>,
}

/// Reads what it can: a part that a crashing program has damaged is left out.
pub(super) fn read(arena: &Arena, process: Option<u64>) -> Vec<ThreadTotals> {
    let mut layouts = Map::default();
    let mut seen = std::collections::HashSet::with_hasher(foldhash::fast::FixedState::default());
    let record_at = |offset: Offset| Some((offset, arena.get::<Record>(offset)?));
    let records = std::iter::successors(record_at(arena.header().newest_record.load(Acquire)), |(_, record)| {
        record_at(record.older.load(Relaxed))
    });
    let mut threads: Vec<ThreadTotals> = records
        .take_while(|(offset, _)| seen.insert(*offset))
        .filter(|(_, record)| process.is_none_or(|process| process == record.process.load(Relaxed)))
        .filter_map(|(offset, record)| read_record(arena, offset, record, &mut layouts))
        .collect();
    threads.reverse();
    threads
}

fn read_record(
    arena: &Arena,
    offset: Offset,
    record: &Record,
    layouts: &mut Map<String, Arc<Layout>>,
) -> Option<ThreadTotals> {
    let text = record.layout.read(arena)?;
    if !layouts.contains_key(&text) {
        let layout: Layout =
            serde_json::from_str(&text).ok().filter(|layout: &Layout| layout.blanks.len() == layout.feeds.len())?;
        layouts.insert(text.clone(), Arc::new(layout));
    }
    let layout = layouts[&text].clone();
    let counters = Some(record.counters.load(Relaxed) as usize).filter(|&counters| counters <= layout.feeds.len())?;
    let overhead = arena.slice::<AtomicU64>(record.overhead.load(Relaxed), 2 * (1 + counters))?;
    Some(ThreadTotals {
        id: (arena.identity(), offset),
        process: record.process.load(Relaxed),
        threads: record.threads.load(Relaxed),
        info: RecordInfo {
            pid: record.pid.load(Relaxed) as u32,
            tid: record.tid.load(Relaxed),
            name: record.name.read(arena)?,
        },
        overhead: overhead.chunks(2).map(|pair| [pair[0].load(Relaxed), pair[1].load(Relaxed)]).collect(),
        nodes: read_nodes(arena, record, counters),
        layout,
    })
}

fn read_nodes(arena: &Arena, record: &Record, counters: usize) -> Vec<NodeTotals> {
    // Children are read before their parents, so a parent that is closed holds all that its children show.
    let mut newest_first = Vec::new();
    let mut offset = record.newest_node.load(Acquire);
    while let Some(node) = arena.get::<Node>(offset) {
        newest_first.extend(read_node(arena, node, counters).map(|totals| (offset, node.parent.load(Relaxed), totals)));
        offset = Some(node.older.load(Relaxed)).filter(|&older| older < offset).unwrap_or(0);
    }
    let mut places = Map::<Offset, (usize, u32)>::default();
    let mut nodes = Vec::with_capacity(newest_first.len());
    for (offset, parent, totals) in newest_first.into_iter().rev() {
        let parent = places.get(&parent).copied().filter(|&(_, depth)| depth < DEEPEST);
        places.insert(offset, (nodes.len(), parent.map_or(0, |(_, depth)| depth + 1)));
        nodes.push(NodeTotals { parent: parent.map(|(index, _)| index), ..totals });
    }
    nodes
}

fn read_node(arena: &Arena, node: &Node, counters: usize) -> Option<NodeTotals> {
    let cells = arena.slice::<CounterCell>(node.cells.load(Relaxed), counters)?;
    let mut histogram = Histogram::read(node, arena);
    let mut counters = Vec::with_capacity(counters);
    let (calls, (words, extras)) = node.read_consistently(|| {
        counters.clear();
        counters.extend(cells.iter().map(CounterCell::read));
        let words =
            [&node.ticks, &node.latest, &node.shortest, &node.longest, &node.start].map(|word| word.load(Relaxed));
        (words, node.extras.zip(&node.extras, |word, _| word.load(Relaxed)))
    });
    let [ticks, latest, shortest, longest, start] = words;
    if calls > 0 {
        histogram.add(Bucket::of(latest), 1);
    }
    let name = node.name.read(arena)?;
    Some(NodeTotals {
        name,
        parent: None,
        calls,
        is_open: start != 0,
        straddles: false,
        ticks,
        extremes: Some([shortest, longest]),
        extras,
        histogram,
        counters,
    })
}

impl NodeTotals {
    /// The calls that its [figures](ThreadTotals::figures) stand for, once one was measured.
    pub fn all_calls(&self) -> u64 {
        self.calls.saturating_add(self.extras.skipped_calls)
    }
}

impl ThreadTotals {
    pub fn subtract(&mut self, earlier: &Self) {
        for (node, earlier) in
            self.nodes.iter_mut().zip(&earlier.nodes).filter(|(_, earlier)| earlier.all_calls() > 0 || earlier.is_open)
        {
            node.calls = node.calls.saturating_sub(earlier.calls);
            node.ticks = node.ticks.saturating_sub(earlier.ticks);
            node.extremes = node.extremes.filter(|_| earlier.calls == 0);
            node.extras = node.extras.zip(&earlier.extras, |now, then| now.saturating_sub(*then));
            node.histogram.subtract(&earlier.histogram);
            node.straddles = earlier.is_open;
            for ((total, lost_calls, _), (earlier_total, earlier_lost, _)) in
                node.counters.iter_mut().zip(&earlier.counters)
            {
                *total = total.since(*earlier_total).unwrap_or_default();
                *lost_calls = lost_calls.saturating_sub(*earlier_lost);
            }
        }
    }

    /// Each event's total over the finished calls of a node.
    pub fn figures(&self, node: &NodeTotals) -> Vec<Figure> {
        let counters: Vec<_> = node
            .counters
            .iter()
            .map(|&(total, lost_calls, cause)| if lost_calls > 0 { Err(cause) } else { Ok(total) })
            .map(|total| {
                total.map(|total| if cfg!(windows) { Reading { enabled: node.calls, ..total } } else { total })
            })
            .collect();
        let measured = Measured {
            tallies: Tallies { ticks: node.ticks, ..Tallies::from_words(node.extras.tallies) },
            time_lost: (node.extras.backward_calls > 0).then_some(Unreadable::Backwards),
            accounting_lost: (node.extras.unaccounted_calls > 0).then_some(Unreadable::Closed),
            counters: &counters,
        };
        let over_all_calls = |(value, status): (u64, Status)| match node.extras.skipped_calls {
            0 => (value, status),
            _ => (scale(value, node.all_calls(), node.calls), status.max(Status::Scaled)),
        };
        let figure = |slot| {
            let (value, status) = over_all_calls(self.layout.figure(slot, &measured)?);
            let is_guess = node.extras.guessed_charges > 0 && self.layout.is_shared(slot);
            Ok((value, if is_guess { status.max(Status::Estimated) } else { status }))
        };
        (0..self.layout.feeds.len()).map(figure).collect()
    }

    /// How much of an event's total is likely the measuring code's, for events that keep it.
    pub fn overhead(&self, slot: usize, calls: u64, calls_inside: u64) -> Option<f64> {
        let of = |index: usize| {
            let &[inner, outer] = self.overhead.get(index)?;
            Some(inner as f64 * calls as f64 + outer as f64 * calls_inside as f64)
        };
        match self.layout.feeds[slot] {
            Feed::Time => of(0).map(|ticks| self.layout.nanoseconds(ticks)),
            Feed::Counter { index, .. } if index >= self.layout.exact_counters => of(1 + index),
            _ => None,
        }
    }
}
