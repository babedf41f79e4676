//! The tagged spans of programs that have joined our trace, in case they end before they have read them.

use super::ticket::UNTAGGED;
use crate::attribution::{SpanCounts, SpanEnd};
use crate::by_id::ById;

/// Any process can write markers, so the table has a limit.
const MAX_TAGS: usize = 1 << 20;

/// By the low half of the tag: the spans that were counted, and their sum.
#[derive(Default)]
pub struct GuestTotals(ById<(u64, SpanCounts)>);

impl GuestTotals {
    pub fn add(&mut self, end: SpanEnd) {
        let has_room = self.0.len() < MAX_TAGS;
        let Some(counts) = end.counts.filter(|_| end.tag != UNTAGGED && has_room) else { return };
        let (spans, total) = self.0.entry(end.tag as u32).or_default();
        *spans += 1;
        total.counters = std::array::from_fn(|lane| total.counters[lane].wrapping_add(counts.counters[lane]));
        total.running += counts.running;
        total.switches += counts.switches;
        total.markers += counts.markers;
    }

    pub fn get(&self, tag: u32) -> Option<(u64, SpanCounts)> {
        self.0.get(&tag).copied()
    }
}
