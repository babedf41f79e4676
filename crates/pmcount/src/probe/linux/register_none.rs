//! Architectures whose counters are read through `read(2)` alone.

use super::page::Header;
use crate::event::Encoding;

pub(super) fn requests(encoding: &Encoding) -> Vec<(u64, bool)> {
    vec![(encoding.config1, false)]
}

#[derive(Clone, Copy)]
pub(crate) struct Direct;

impl Direct {
    pub const UNREADABLE: Self = Self;
    pub const ZERO: Self = Self;

    pub(super) unsafe fn new(_: *const Header) -> Option<Self> {
        None
    }

    pub unsafe fn read(self) -> Option<u64> {
        None
    }
}
