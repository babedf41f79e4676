//! CPU performance counters for any region of a running program.

mod count;
pub mod cpu;
mod error;
pub mod event;
mod metric;
pub mod text;

pub use count::{Absence, Count, FORMAT, Mode, Source, Status, Value, find_count};
pub use error::Error;
pub use metric::ratios;
