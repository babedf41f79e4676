//! The threads of an address space, and how one of them stops the others.
//!
//! A thread is *running* except while it is in a system call or held here. One that is not running holds no lock,
//! no address of translated code and no site, so the others may change all of those.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use super::Engine;
use super::context::VectorState;
use super::meter::Meter;
use super::process::Process;
use super::spare::Lease;
use super::sys::{self, SysResult};
use super::translate::Plan;
use crate::model::{CounterSet, Counts};

/// Interrupts enabled, and the bit that is always set.
const INITIAL_FLAGS: u64 = 0x202;

/// What other threads can reach of a guest thread.
pub struct Seat {
    pub engine: &'static Engine,
    pub process: Arc<Process>,
    pub context: Lease,
    pub thread_id: AtomicU32,
    meter: Mutex<Meter>,
    /// Spares most system calls the meter's lock.
    is_settled: AtomicBool,
}

impl Seat {
    /// A place for a new thread, which is not yet running.
    pub fn new(engine: &'static Engine, process: Arc<Process>) -> SysResult<Arc<Self>> {
        let context = Lease::new(Plan::of(&engine.settings).block_counts)?;
        context.flags.set(INITIAL_FLAGS);
        context.vectors.set(VectorState::initial());
        let meter = Mutex::new(Meter::new(&engine.settings, &context)?);
        let seat =
            Arc::new(Self { engine, process, context, thread_id: AtomicU32::new(0), meter, is_settled: true.into() });
        seat.context.seat.set(Arc::as_ptr(&seat));
        seat.forget_translations();
        seat.unsettle();
        engine.world.seats().push(seat.clone());
        Ok(seat)
    }

    /// Only its own thread may take this while that is running.
    pub fn meter(&self) -> MutexGuard<'_, Meter> {
        sys::lock(&self.meter)
    }

    pub fn counts(&self, wanted: CounterSet) -> Counts {
        self.meter().counts(&self.context, wanted)
    }

    /// Adds the counts so far to the ledger.
    pub fn settle(&self) {
        self.meter().settle(&self.context, &self.engine.ledger);
        self.is_settled.store(true, Relaxed);
    }

    /// Tells the ledger that it is about to fall behind.
    #[inline]
    pub fn unsettle(&self) {
        if self.is_settled.load(Relaxed) {
            self.is_settled.store(false, Relaxed);
            self.meter().unsettle(&self.engine.ledger);
        }
    }

    /// Moves the counts by instruction to the process's profile.
    pub fn attribute(&self) {
        let translator = self.engine.translator();
        self.meter().attribute(&self.context, &translator.cache, &mut sys::lock(&self.process.profile));
    }

    pub fn forget_translations(&self) {
        let routines = &self.engine.translator().cache.routines;
        self.context.gate.set(routines.gate);
        self.context.returns.iter().for_each(|entry| entry.set(routines.lookup));
    }
}

#[derive(Default)]
pub struct World {
    /// Not zero while a thread wants the others stopped.
    stopping: AtomicU32,
    running: AtomicU32,
    /// How often the code cache has been emptied.
    generation: AtomicU32,
    seats: Mutex<Vec<Arc<Seat>>>,
}

impl World {
    pub fn seats(&self) -> MutexGuard<'_, Vec<Arc<Seat>>> {
        sys::lock(&self.seats)
    }

    pub fn remove(&self, seat: &Seat) {
        self.seats().retain(|other| !std::ptr::eq(&**other, seat));
    }

    /// A site means nothing in another generation.
    pub fn generation(&self) -> u32 {
        self.generation.load(SeqCst)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.load(SeqCst) != 0
    }

    /// Whether only the caller is running. While it holds the translator, no other can reach translated code.
    pub fn is_alone(&self) -> bool {
        self.running.load(SeqCst) == 1
    }

    fn mark_running(&self, seat: &Seat) {
        // The addition is the fence for both.
        seat.context.running.store(true, Relaxed);
        self.running.fetch_add(1, SeqCst);
    }

    /// Starts running, once the world is not stopped.
    pub fn enter(&self, seat: &Seat) {
        self.mark_running(seat);
        while self.is_stopping() {
            self.leave(seat);
            sys::wait(&self.stopping, 1);
            self.mark_running(seat);
        }
    }

    pub fn leave(&self, seat: &Seat) {
        if seat.context.running.load(Relaxed) {
            seat.context.running.store(false, Relaxed);
            self.running.fetch_sub(1, SeqCst);
        }
    }

    /// Holds every other thread until the result is dropped. The caller is running, and may itself be held first.
    pub fn stop<'a>(&'a self, seat: &'a Seat) -> Stopped<'a> {
        self.leave(seat);
        while self.stopping.compare_exchange(0, 1, SeqCst, SeqCst).is_err() {
            sys::wait(&self.stopping, 1);
        }
        for other in self.seats().iter().filter(|other| other.context.running.load(SeqCst)) {
            other.context.arm_poll();
        }
        for attempt in (0u32..).take_while(|_| self.running.load(SeqCst) != 0) {
            if attempt < 16 { std::thread::yield_now() } else { std::thread::sleep(Duration::from_micros(50)) }
        }
        Stopped { world: self, seat }
    }

    /// In a forked child, forgets the threads that did not come along. They may have held locks of their own.
    pub fn keep_only(&self, seats: &mut Vec<Arc<Seat>>, seat: &Arc<Seat>) {
        std::mem::forget(std::mem::replace(seats, vec![seat.clone()]));
        self.running.store(0, SeqCst);
    }
}

pub struct Stopped<'a> {
    world: &'a World,
    seat: &'a Seat,
}

impl Stopped<'_> {
    pub fn next_generation(&self) {
        self.world.generation.fetch_add(1, SeqCst);
    }

    pub fn seats(&self) -> Vec<Arc<Seat>> {
        self.world.seats().clone()
    }
}

impl Drop for Stopped<'_> {
    fn drop(&mut self) {
        self.world.mark_running(self.seat);
        self.world.stopping.store(0, SeqCst);
        sys::wake_all(&self.world.stopping);
    }
}
