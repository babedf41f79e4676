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
//! | find the one slow frame or request | [`CallLog`] |
//! | leave regions on in production | [`set_enabled`], [`set_sampling`], [`set_max_names`], [`UnnamedRegion`] |
//! | count functions, futures, `tracing` spans or criterion benchmarks | the features `macros`, `futures`, `tracing`, `criterion` |
//!
//! Every number is a [`Count`], with its source and status. What could not be counted is absent, with the cause and
//! the cure; it is never 0. The library never panics, prints, exits or installs a signal handler.

mod arena;
pub mod clock;
mod count;
mod counters;
pub mod cpu;
#[cfg(feature = "criterion")]
pub mod criterion;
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

// What `tests/interleavings.rs` replaces with loom's, in the files that it checks.
use std::hint;
use std::sync::atomic;

pub use arena::Collector;
pub use count::{Absence, Count, Document, FORMAT, Mode, Scope, Source, Status, Value, find_count};
pub use counters::{Counters, Counts, Span};
pub use error::Error;
pub use metric::{ratio_operands, ratios};
#[cfg(feature = "macros")]
pub use pmcount_macros::measure;
#[cfg(feature = "tracing")]
pub use region::RegionLayer;
pub use region::{CallLog, LoggedCall, Region, Site, UnnamedRegion, report};
#[cfg(feature = "futures")]
pub use region::{InRegion, RegionFuture};
pub use region::{
    is_enabled, set_enabled, set_events, set_fenced, set_max_names, set_sampling, set_tag, set_thread_events,
    set_thread_tag,
};
pub use report::{RegionReport, Report};

/// What `pmcount-c` is built on.
#[cfg(feature = "foreign")]
#[doc(hidden)]
pub mod foreign {
    pub use crate::counters::Template;
    pub use crate::region::foreign::*;
}
