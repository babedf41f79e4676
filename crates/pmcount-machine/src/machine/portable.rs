//! Systems whose CPUs cannot be watched.

use pmcount::event::Event;
use pmcount::{Absence, Count};

use super::{Location, Place, Settings};

pub struct Sensors;

#[derive(Clone, Debug)]
pub struct Snapshot;

impl Snapshot {
    /// The CPUs that were online, in order.
    pub fn cpus(&self) -> Vec<u32> {
        Vec::new()
    }
}

impl Sensors {
    /// Whether `events` can be counted for CPUs, all at once.
    pub fn trial(_events: &[Event], _settings: &Settings) -> Result<(), Absence> {
        Err(Absence::unsupported("whole CPUs can be counted only on Linux and Windows"))
    }

    /// Starts counting events that have passed their trial.
    pub fn open(_events: &[Event], _settings: &Settings) -> Self {
        Self
    }

    /// Whether [`between`](Self::between) gives each CPU's `frequency`.
    pub fn has_frequency(&self) -> bool {
        false
    }

    pub fn location(&self, cpu: u32) -> Location {
        Location { socket: 0, core: cpu }
    }

    pub fn read(&mut self) -> Snapshot {
        Snapshot
    }

    /// `busy` and the events of each CPU, and what belongs to sockets.
    pub fn between(&self, _earlier: &Snapshot, _later: &Snapshot) -> Vec<(Place, Count)> {
        Vec::new()
    }
}

/// Moves the calling thread to `cpu`, if it may run there.
pub fn pin(_cpu: u32) -> bool {
    false
}
