//! Performance counters on machines that have none.

pub mod model;
