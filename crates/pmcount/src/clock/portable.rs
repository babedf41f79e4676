//! Processors whose counter is not read directly.

use std::sync::atomic::{Ordering::SeqCst, compiler_fence};

use super::Steadiness;

/// No clock source has this name.
pub const NAME: &str = "none";

#[inline(always)]
pub fn read() -> u64 {
    super::os_nanoseconds()
}

#[inline(always)]
pub fn fence() {
    compiler_fence(SeqCst);
}

pub fn read_with_cpu() -> Option<(u64, u32)> {
    None
}

pub fn steadiness() -> Steadiness {
    Steadiness::Missing
}

pub fn stated_hz() -> Option<f64> {
    Some(1e9)
}
