//! From each CPU's free-running counters to the counts of spans, processes and CPUs. Pure logic, on any system.
//!
//! Only the difference between two readings on one CPU means anything, and it belongs to the thread that ran between
//! them. Events arrive in order for each CPU but not across CPUs, so they wait until a [`Checkpoint`] shows that
//! nothing earlier is still to come.

mod cpu;
mod open;
mod progress;
mod reading;
mod spans;
mod thread;
mod totals;
mod tree;
mod witness;

pub use progress::Checkpoint;
pub use spans::{SpanEnd, Spans};
pub use thread::SpanCounts;
pub use totals::{Snapshot, Total, Totals};
pub use tree::Process;
pub(crate) use tree::Tree;

use crate::by_id::ById;

/// The entry for `cpu`. Tables grow with the events, so there is no limit on processor groups.
#[inline]
fn of_cpu<T: Default>(table: &mut Vec<T>, cpu: u16) -> &mut T {
    if table.len() <= cpu.into() {
        table.resize_with(usize::from(cpu) + 1, T::default);
    }
    &mut table[usize::from(cpu)]
}
