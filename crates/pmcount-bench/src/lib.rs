//! Benchmarks, their statistics and the regression gate.

pub mod stats;
