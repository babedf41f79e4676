//! The regression gate: [`Results`] of benchmarks, `stat` or regions, saved in a [`Store`] and put to a [`Check`].

mod check;
mod json;
mod limit;
mod render;
mod results;
mod store;

pub use check::{Change, Check, FunctionChange, Outcome};
pub use json::read_json;
pub use limit::{Limit, Limits};
pub use results::Results;
pub use store::{BaselineName, Store};
