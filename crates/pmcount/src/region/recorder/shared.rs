//! Ending a call for the counters that all threads share.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::PoisonError;

use super::{Health, Recorder};
use crate::arena::{Offset, add};
use crate::reading::{Reading, Unreadable};
use crate::region::names::Name;

impl Recorder {
    /// Turns the starts of the last counters into the call's [charges](super::super::coverage).
    #[cold]
    pub(super) fn charge_shared(&mut self, node: Offset) {
        let end = self.places(super::depth(self.tree.node(node)))[2];
        let shared = (0..self.probe.counters.len()).rev().take(self.probe.layout.shared_counters);
        // After a `fork`, the parent's lock may be held for ever.
        if self.health == Health::Orphaned {
            return self.inexact.iter_mut().for_each(|lane| lane.lost = Some(Unreadable::Forked));
        }
        // Other threads know the region by its names alone.
        let mut path = foldhash::quality::FixedState::default().build_hasher();
        for open in self.tree.path(node) {
            let name = self.production.late_name.filter(|_| open == node).or_else(|| self.tree.name(open));
            name.map(Name::text).hash(&mut path);
        }
        let layout = &self.probe.layout;
        // Reading under the lock puts the calls' ends in order.
        let mut coverages = self.process.coverages.lock().unwrap_or_else(PoisonError::into_inner);
        for ((index, lane), start) in
            shared.zip(self.inexact.iter_mut().rev()).zip(self.readings[..end].iter_mut().rev())
        {
            let mut key = path.clone();
            layout
                .blanks
                .iter()
                .zip(0..)
                .find(|&(_, slot)| layout.counter_of(slot) == Some(index))
                .map(|(blank, _)| &blank.event)
                .hash(&mut key);
            lane.read();
            let (value, is_guess) = coverages.entry(key.finish()).or_default().charge(start.value, lane.latest.value);
            add(&self.tree.node(node).extras.guessed_charges, is_guess.into());
            *start = Reading { value, ..lane.latest.minus(*start) };
        }
    }
}
