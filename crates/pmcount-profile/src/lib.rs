//! Recordings in and out: symbols, unwinding, aggregation and annotation.
//!
//! ```no_run
//! use pmcount_profile::{Options, Profile, SortKey};
//!
//! let profile = Profile::open("perf.data".as_ref(), &Options::default())?;
//! for row in profile.rows(&[SortKey::Function], 0).iter().take(10) {
//!     println!("{:>8} {}", row.costs[0].samples, profile.label(&row.key, SortKey::Function));
//! }
//! # Ok::<(), pmcount_profile::Error>(())
//! ```

mod annotate;
mod calls;
mod collect;
mod error;
mod etl;
mod intern;
pub mod output;
mod overview;
mod perf;
mod profile;
pub mod record;
mod rows;
mod source;
mod symbols;

pub use annotate::{Annotation, Entry, Excerpt, ExcerptLine, Instruction, LineCost};
pub use calls::{Call, CallGraph, CallTree, Node, Role, Routine};
pub use error::{Error, Result};
pub use overview::OverviewRow;
pub use profile::{Cost, Event, Function, FunctionId, Options, Profile, UNKNOWN};
pub use rows::{Row, RowKey, SortKey, UserLine};
pub use source::{SourceFile, SourceLine};
pub use symbols::demangle;
