//! Tables, metrics and the machine's state, on assembled sysfs trees and on public data.
#![cfg(target_os = "linux")]

mod encoder;
mod metrics;
mod regions;
mod state;
#[path = "../../../pmcount/tests/support/mod.rs"]
mod support;
mod tables;
mod tree;
