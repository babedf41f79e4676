//! CPU performance counters for any region of a running program, as easy and as cheap as two `rdtsc` lines.
//!
//! ```
//! fn parse(text: &str) -> usize {
//!     pmcount::region!("parse"); // to the end of the scope; no set-up, any thread
//!     text.split(',').count()
//! }
//!
//! parse("a,b,c");
//! println!("{}", pmcount::report());
//! ```
//!
//! | To | Use |
//! |---|---|
//! | total named pieces of code over the whole program | [`region!`], then [`report()`] or `pmcount stat` |
//! | get the counts of one stretch of code | [`Counters`] |
//! | read the time cheaply | [`clock::Instant`] |
//!
//! Every number is a [`Count`], with its source and status. What could not be counted is absent, with the cause and
//! the cure; it is never 0. The library never panics, prints, exits or installs a signal handler.

mod arena;
pub mod clock;
mod count;
mod counters;
pub mod cpu;
mod error;
#[cfg(windows)]
pub mod etw;
pub mod event;
mod metric;
mod once;
mod os;
#[cfg(target_os = "linux")]
pub mod perf;
mod probe;
mod reading;
mod region;
pub mod report;
pub mod text;

pub use arena::Collector;
pub use count::{Absence, Count, Document, FORMAT, Mode, Scope, Source, Status, Value, find_count};
pub use counters::{Counters, Counts, Span};
pub use error::Error;
pub use metric::{ratio_operands, ratios};
pub use region::{Region, Site, report, set_events, set_fenced, set_thread_events};
pub use report::{RegionReport, Report};
