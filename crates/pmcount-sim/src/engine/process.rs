//! What the threads of one guest process share. A `vfork` child has its own, in its parent's address space.

use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::meter::ProfileBuilder;
use super::pmu::Pmu;
use super::signal::Actions;
use super::sys::lock;
use super::syscall::Descriptors;
use super::world::{Seat, Stopped};
use crate::Attribution;
use crate::ledger::Word;

/// How many milliseconds an ending process waits for the `vfork` children that still use its memory.
const VFORK_PATIENCE: u32 = 1000;

pub struct Process {
    pub actions: Mutex<Actions>,
    pub descriptors: Mutex<Descriptors>,
    pub pmu: Mutex<Pmu>,
    pub profile: Mutex<ProfileBuilder>,
    /// The source of repeatable random bytes.
    pub random: Mutex<fastrand::Rng>,
    pub comm: String,
    pub threads: AtomicU32,
    pub borrows_memory: bool,
    /// A descriptor for the ledger once the process cannot open it, or -1.
    pub spare_ledger: AtomicI32,
}

impl Process {
    pub fn new(actions: Actions, comm: String, seed: u64) -> Self {
        Self {
            actions: actions.into(),
            descriptors: Mutex::default(),
            pmu: Mutex::default(),
            profile: Mutex::default(),
            random: fastrand::Rng::with_seed(seed).into(),
            comm,
            threads: 1.into(),
            borrows_memory: false,
            spare_ledger: (-1).into(),
        }
    }

    pub fn next_seed(&self) -> u64 {
        lock(&self.random).u64(..)
    }

    pub fn vfork_child(&self) -> Self {
        Self {
            borrows_memory: true,
            spare_ledger: self.spare_ledger.load(SeqCst).into(),
            ..Self::new(lock(&self.actions).clone(), self.comm.clone(), self.next_seed())
        }
    }
}

impl Seat {
    /// Hands in everything that the process has counted, before it ends or runs another program. The caller's
    /// thread, and every other of the process, stays out of translated code while the result lives.
    pub fn hand_in_process(&self) -> Option<Stopped<'_>> {
        let stopped = (!self.process.borrows_memory).then(|| self.stop_world_for_good());
        let mut seats = self.engine.world.seats().clone();
        seats.retain(|seat| Arc::ptr_eq(&seat.process, &self.process));
        if self.engine.settings.attribution != Attribution::Off {
            seats.iter().for_each(|seat| seat.attribute());
            if self.write_profile().is_none() {
                let comm = &self.process.comm;
                self.engine.ledger.add_unfollowed(&format!(
                    "there was no room for the profile of {comm}; set TMPDIR to a larger disk"
                ));
            }
        }
        seats.iter().for_each(|seat| seat.settle());
        self.engine.world.leave(self);
        stopped
    }

    /// The same, for a process that is sure to end.
    pub fn hand_in_for_good(&self) -> Option<Stopped<'_>> {
        let stopped = self.hand_in_process();
        self.engine.ledger.add(Word::Processes, -1);
        stopped
    }

    /// A `vfork` child would outlive the stop, and wait for its end for ever.
    fn stop_world_for_good(&self) -> Stopped<'_> {
        for _ in 0..VFORK_PATIENCE {
            let stopped = self.engine.world.stop(self);
            if stopped.seats().iter().all(|seat| !seat.process.borrows_memory) {
                return stopped;
            }
            drop(stopped);
            self.engine.world.leave(self);
            std::thread::sleep(Duration::from_millis(1));
        }
        self.engine.world.stop(self)
    }

    fn write_profile(&self) -> Option<()> {
        let translator = self.engine.translator();
        let profile = lock(&self.process.profile).take(&self.process.comm, &translator.space.mappings);
        self.engine.ledger.add_profile(&postcard::to_allocvec(&profile).ok()?).ok()
    }
}
