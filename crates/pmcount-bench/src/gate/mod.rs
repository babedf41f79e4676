//! The regression gate: results of benchmarks, `stat` or regions, saved under a name and checked against it.
//!
//! ```
//! use pmcount_bench::gate::{Check, Limits, Results};
//!
//! let stat = |instructions: u64| {
//!     let count = pmcount::Count::new("instructions", pmcount::Source::Simulated, pmcount::Mode::User);
//!     let document = serde_json::json!({"format": 1, "counts": [count.with_value(instructions)]});
//!     Results::from_document(document, "stat")
//! };
//! let check = Check::new(&"main".parse()?, &stat(1000)?, &stat(1010)?, &Limits::default())?;
//! assert!(!check.passed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod check;
mod limit;
mod render;
mod results;
mod store;

pub use check::{Change, Check, FunctionChange, Outcome};
pub use limit::{Limit, Limits};
pub use results::Results;
pub use store::{BaselineName, Store};
