//! CPU performance counters for any region of a running program.

pub mod clock;
mod count;
pub mod cpu;
mod error;
pub mod event;
mod metric;
mod once;
mod os;
#[cfg(target_os = "linux")]
pub mod perf;
mod reading;
pub mod text;

pub use count::{Absence, Count, Document, FORMAT, Mode, Scope, Source, Status, Value, find_count};
pub use error::Error;
pub use metric::{ratio_operands, ratios};
