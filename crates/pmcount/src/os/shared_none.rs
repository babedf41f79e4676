//! Systems on which regions are not gathered across processes.

use std::io;
use std::ops::RangeInclusive;
use std::ptr::NonNull;

pub enum SharedMemory {}

impl SharedMemory {
    pub fn create(_: usize) -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "this system has no way yet; use PMCOUNT_OUTPUT"))
    }

    pub fn open(_: &str, _: RangeInclusive<usize>) -> Option<Self> {
        None
    }

    pub fn name(&self) -> String {
        match *self {}
    }

    pub fn base(&self) -> NonNull<u8> {
        match *self {}
    }

    pub fn size(&self) -> usize {
        match *self {}
    }
}
