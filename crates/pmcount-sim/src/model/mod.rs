//! Caches, TLBs and branch predictors, and the events that they count.
//!
//! Translated code writes a trace of [records](Kind); a [`Model`] replays it and says which of them missed.

mod cache;
mod counter;
mod event;
mod geometry;
mod predictor;
mod record;
#[cfg(test)]
mod reference;
mod replay;
mod stream;
#[cfg(test)]
mod tests;
mod vectors;

pub use counter::{Counter, CounterSet, Counts};
pub use event::{EVENTS, Event};
pub use geometry::{Geometry, GeometryError, Shape};
pub use record::{Kind, MAX_SITES, branch_key};
pub use replay::Model;
pub use vectors::Vectors;
