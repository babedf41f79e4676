//! One guest thread: the loop that runs its translated code and does what that asks for.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::context::Context;
use super::process::Process;
use super::signal::{self, AltStack, Fault};
use super::syscall::ExecArguments;
use super::translate::{Emulated, Entry, Exit, Obstacle, Reg, Target, Translator, Weights};
use super::world::Seat;
use super::{Engine, complain, repeatable, scatter, switch, sys};
use crate::model::{CounterSet, Kind};

/// The context's `exit` when a signal handler has made translated code leave: at a fault of the guest's, or at the
/// counter of a block because the thread was wanted.
pub const FAULTED: u32 = u32::MAX;
pub const POLLED: u32 = u32::MAX - 1;

pub struct Thread {
    pub seat: Arc<Seat>,
    pub engine: &'static Engine,
    pub pc: u64,
    pub alt_stack: AltStack,
    /// The mask under which an interrupted call such as `sigsuspend` was waiting.
    pub waiting_mask: Option<u64>,
    /// Where to clear the thread's id when it ends.
    pub clear_id_at: u64,
    /// Kept here so that the parent of a `vfork` child can free them.
    pub exec_arguments: Option<ExecArguments>,
    /// What the loader left to be written, by address, at the first system call.
    pub late_words: Vec<(u64, u64)>,
    pub has_ended: bool,
}

/// An exit that can be linked, and where it was headed.
#[derive(Clone, Copy)]
struct Departure {
    exit: Exit,
    target: Target,
}

/// What keeps a thread from going straight on.
enum Detour {
    Stop,
    Signal,
    Obstacle(Obstacle),
}

impl Thread {
    pub fn new(seat: Arc<Seat>, pc: u64) -> Self {
        let engine = seat.engine;
        let alt_stack = AltStack::default();
        Self {
            seat,
            engine,
            pc,
            alt_stack,
            waiting_mask: None,
            clear_id_at: 0,
            exec_arguments: None,
            late_words: Vec::new(),
            has_ended: false,
        }
    }

    pub fn context(&self) -> &Context {
        &self.seat.context
    }

    pub fn process(&self) -> &Process {
        &self.seat.process
    }

    /// Runs the guest thread to its end on the calling thread, which has all signals blocked.
    pub fn run(&mut self) {
        self.seat.thread_id.store(sys::thread_id() as u32, Relaxed);
        self.seat.context.install().unwrap_or_else(|errno| self.engine.give_up(io::Error::from(errno)));
        self.resume();
        signal::apply_mask(self.context());
        let mut from = None;
        while !self.has_ended {
            from = self.step(from);
        }
    }

    /// Goes back to running, after a time in which the thread's counts may have been settled.
    pub fn resume(&self) {
        self.engine.world.enter(&self.seat);
        self.seat.unsettle();
    }

    /// Runs until the engine is next needed, and gives the exit if it is one to link.
    fn step(&mut self, from: Option<Departure>) -> Option<Departure> {
        match self.find_entry(from) {
            Ok(entry) => {
                if let Some(site) = entry.surprise {
                    self.seat.meter().record(self.context(), Kind::Surprise.record(site, 0));
                }
                self.run_from(entry.address)
            }
            Err(detour) => {
                self.seat.meter().pay(from.map_or(Weights::NONE, |from| from.target.owed));
                match detour {
                    Detour::Stop => {
                        self.engine.world.leave(&self.seat);
                        self.resume();
                    }
                    Detour::Signal => self.deliver_caught(),
                    Detour::Obstacle(obstacle) => self.face(obstacle),
                }
                None
            }
        }
    }

    fn find_entry(&self, from: Option<Departure>) -> Result<Entry, Detour> {
        let world = &self.engine.world;
        if world.is_stopping() {
            return Err(Detour::Stop);
        }
        if self.context().attention.load(SeqCst) != 0 {
            return Err(Detour::Signal);
        }
        let target = from.map_or(Target::from_afar(self.pc), |from| from.target);
        let mut translator = self.engine.translator();
        translator.reach(target, from.map(|from| from.exit), world.is_alone()).map_err(Detour::Obstacle)
    }

    fn run_from(&mut self, mut address: u64) -> Option<Departure> {
        loop {
            // SAFETY: the context is installed, and translations last while the thread is running.
            unsafe { switch::run(self.context(), address) };
            let number = self.context().exit.get();
            if number >= POLLED {
                self.recover(number == POLLED);
                return None;
            }
            let translator = self.engine.translator();
            match translator.cache.exits[number as usize] {
                Exit::Scatter { index } => {
                    let scatter = translator.cache.scatters[index as usize];
                    drop(translator);
                    scatter::trace(&self.seat, &scatter.instruction, scatter.kind, scatter.site);
                    address = scatter.resume;
                }
                Exit::Emulate { what, block, length } => {
                    let block = &translator.cache.blocks[block as usize];
                    let (end, site) = (block.end(), block.sites().end - 1);
                    drop(translator);
                    self.pc = end;
                    self.emulate(what, Emulation { start: end - u64::from(length), site });
                    return None;
                }
                exit => {
                    let target = translator.destination(exit).unwrap_or(Target::from_afar(self.context().target.get()));
                    self.pc = target.address;
                    return Some(Departure { exit, target });
                }
            }
        }
    }

    fn emulate(&mut self, what: Emulated, instruction: Emulation) {
        let context = self.context();
        let set = |registers: &[Reg], values: &[u32]| {
            registers.iter().zip(values).for_each(|(&register, &value)| context.set(register, value.into()));
        };
        let (eax, ecx) = (context.get(Reg::RAX) as u32, context.get(Reg::RCX) as u32);
        let wide = match what {
            Emulated::Syscall => return self.syscall(instruction),
            Emulated::Breakpoint => return self.deliver_fault(Fault::breakpoint()),
            Emulated::Cpuid => return set(&[Reg::RAX, Reg::RBX, Reg::RCX, Reg::RDX], &repeatable::cpuid(eax, ecx)),
            Emulated::Xgetbv => (ecx == 0).then_some(repeatable::ENABLED_COMPONENTS),
            Emulated::Rdpmc => self.read_counter(ecx),
        };
        match wide {
            Some(value) => set(&[Reg::RAX, Reg::RDX], &[value as u32, (value >> 32) as u32]),
            None => {
                self.take_back(instruction);
                self.deliver_fault(Fault::general_protection());
            }
        }
    }

    /// Makes it as if an emulated instruction had not been reached.
    pub fn take_back(&mut self, instruction: Emulation) {
        self.pc = instruction.start;
        self.correct(instruction.site..instruction.site + 1, -1);
    }

    fn correct(&self, sites: Range<u32>, runs: i64) {
        let translator = self.engine.translator();
        self.seat.meter().correct(self.context(), &translator.cache, sites, runs);
    }

    /// Rebuilds the guest's state after a signal handler made translated code leave in the middle of a block.
    fn recover(&mut self, at_poll: bool) {
        let context = self.context();
        let interrupt = context.interrupt.get();
        let stop = self.engine.translator().cache.stop_at(interrupt.at, at_poll);
        let stop = stop.unwrap_or_else(|| self.engine.give_up("it faulted outside its own instructions"));
        if let Some(trace) = stop.loans.trace {
            context.trace.set(context.get(trace));
        }
        Reg::each(stop.loans.registers).for_each(|register| context.set(register, interrupt.slots[register.index()]));
        if stop.loans.flags {
            context.flags.set(with_saved_flags(context.flags.get(), context.saved_flags.get()));
        }
        self.correct(stop.miscounted, stop.correction);
        self.seat.meter().pay(stop.owed);
        self.pc = stop.pc;
        // A signal that came first is delivered first, and the fault comes again.
        if !at_poll && self.context().attention.load(SeqCst) == 0 {
            self.deliver_fault(Fault::caught(interrupt.info, interrupt.trap, self.pc));
        }
    }

    fn face(&mut self, obstacle: Obstacle) {
        const VSYSCALL_PAGE: u64 = 0xffff_ffff_ff60_0000;
        match obstacle {
            Obstacle::Full => self.empty_code_cache_if(|translator| translator.cache.is_full()),
            Obstacle::Unsupported(reason) => self.engine.give_up(reason),
            Obstacle::NotCode { address, .. } if address & !0xfff == VSYSCALL_PAGE => {
                self.engine.give_up("it calls the vsyscall page")
            }
            Obstacle::NotCode { address, mapped } => self.deliver_fault(Fault::not_code(address, mapped)),
            Obstacle::Truncated { address } => self.deliver_fault(Fault::beyond_file(address)),
            Obstacle::Undecodable => {
                if !self.handles(libc::SIGILL) {
                    complain(&format!("the instruction at {:#x} is invalid, or too new for the simulator", self.pc));
                }
                self.deliver_fault(Fault::illegal(self.pc));
            }
        }
    }

    pub fn empty_code_cache_if(&self, is_needed: impl FnOnce(&mut Translator) -> bool) {
        let stopped = self.engine.world.stop(&self.seat);
        if is_needed(&mut self.engine.translator()) {
            let seats = stopped.seats();
            for seat in &seats {
                seat.attribute();
                // The classes are about to be numbered anew.
                seat.counts(CounterSet::EXACT);
                seat.forget_translations();
            }
            self.engine.translator().cache.clear();
            stopped.next_generation();
        }
    }
}

/// An instruction that the engine is carrying out. It has been counted.
#[derive(Clone, Copy)]
pub struct Emulation {
    pub start: u64,
    site: u32,
}

/// Puts what `lahf` and `seto` gave back into the flags register.
fn with_saved_flags(flags: u64, saved: u64) -> u64 {
    const LOW: u64 = 0xd5;
    const OVERFLOW: u64 = 1 << 11;
    flags & !(LOW | OVERFLOW) | saved >> 8 & LOW | (saved & 1) << 11
}
