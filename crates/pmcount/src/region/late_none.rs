//! Systems on which no count arrives late.

use super::tree::Tree;
use crate::arena::Node;
use crate::probe::Probe;

pub(super) enum LateCalls {}

impl LateCalls {
    pub fn before_opening() {}

    pub fn of(_: &Probe) -> Option<Self> {
        None
    }

    pub fn cells(&self) -> usize {
        match *self {}
    }

    pub fn begin(&mut self, _: usize) {
        match *self {}
    }

    pub fn end(&mut self, _: &Tree, _: &Node) {
        match *self {}
    }

    pub fn calibrate(&mut self, _: u64) {
        match *self {}
    }
}

pub(super) fn settle() {}
