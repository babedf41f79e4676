//! A guest thread's state. Translated code reaches it through `gs`, which Linux programs leave unused.

use std::cell::Cell;
use std::mem::offset_of;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};

use super::signal::SignalInfo;
use super::sys::{self, PAGE, Pages, READ_WRITE, SysResult};
use super::translate::{DataFilter, FetchFilter, MAX_BLOCKS, MAX_CLASSES, Reg};
use super::vectors::Vectors;
use super::world::Seat;

/// The standard `xsave` layout, up to and including AVX-512.
pub const VECTOR_STATE_SIZE: usize = 2688;

/// The x87, SSE, AVX and AVX-512 registers, as `xsave` writes them.
#[derive(Clone, Copy)]
#[repr(C, align(64))]
pub struct VectorState(pub [u8; VECTOR_STATE_SIZE]);

impl VectorState {
    pub const MXCSR: usize = 24;
    pub const HEADER: usize = 512;
    /// The components that the engine's own code can change.
    pub const COMPONENTS: u64 = 0xe7;

    /// What a program or a signal handler starts with.
    pub fn initial() -> Self {
        let mut state = Self([0; VECTOR_STATE_SIZE]);
        state.set(Self::MXCSR, 0x1f80u32.to_le_bytes());
        state
    }

    pub fn get<const N: usize>(&self, offset: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[offset + index])
    }

    pub fn set<const N: usize>(&mut self, offset: usize, bytes: [u8; N]) {
        self.0[offset..offset + N].copy_from_slice(&bytes);
    }
}

/// What the CPU reported of a fault, for the guest's signal frame.
#[derive(Clone, Copy, Default)]
pub struct Trap {
    pub number: u64,
    pub error: u64,
    pub address: u64,
}

/// Where a signal stopped translated code.
#[derive(Clone, Copy)]
pub struct Interrupt {
    pub at: u64,
    /// The register slots at that moment, which hold the guest's values of borrowed registers.
    pub slots: [u64; 16],
    pub info: SignalInfo,
    pub trap: Trap,
}

/// Valid when all zero. Only its own thread touches the cells, or another one while that is stopped.
#[repr(C)]
pub struct Context {
    /// The guest's registers while the engine runs; in translated code, those that instrumentation has borrowed.
    pub registers: [Cell<u64>; 16],
    pub flags: Cell<u64>,
    pub fs: Cell<u64>,
    /// Where the next trace record goes.
    pub trace: Cell<u64>,
    /// The guest's arithmetic flags as `lahf` and `seto` give them, while instrumentation uses the real ones.
    pub saved_flags: Cell<u64>,
    /// The shared routines' own variables.
    pub parked_rax: Cell<u64>,
    pub return_to: Cell<u64>,
    pub span_start: Cell<u64>,
    pub span_end: Cell<u64>,
    pub span_tag: Cell<u64>,
    pub string_pointers: [Cell<u64>; 2],

    /// Where translated code is entered, and where it goes from there.
    pub gate: Cell<u64>,
    pub resume: Cell<u64>,
    /// Why translated code was left.
    pub exit: Cell<u32>,
    /// The target of an indirect branch that had no translation.
    pub target: Cell<u64>,
    pub host_stack: Cell<u64>,
    pub host_fs: Cell<u64>,
    pub has_fsgsbase: Cell<bool>,
    pub this: Cell<u64>,
    pub seat: Cell<*const Seat>,

    /// Whether the thread may be in translated code, or using what threads share.
    pub running: AtomicBool,
    /// Not zero when a caught signal is ready for delivery.
    pub attention: AtomicU32,
    /// The signals that the guest believes blocked.
    pub blocked: AtomicU64,
    /// The signals that were caught and not yet delivered.
    pub caught: AtomicU64,
    pub interrupt: Cell<Interrupt>,

    /// Where each recent call returns to in translated code, by the low byte of its guest return address.
    pub returns: [Cell<u64>; 256],
    pub vectors: Vectors,
    pub caught_info: [Cell<SignalInfo>; 64],
    pub fetch_filter: FetchFilter,
    pub data_filter: DataFilter,
}

// SAFETY: see the type's documentation; stopping the world orders the accesses.
unsafe impl Sync for Context {}

/// The offset from `gs` of a field of the context.
macro_rules! slot {
    ($field:ident) => {
        std::mem::offset_of!($crate::engine::context::Context, $field) as i32
    };
}
pub(crate) use slot;

const _: () = assert!(offset_of!(Context, registers) == 0, "the switch addresses registers from zero");

const SIGNAL_STACK_SIZE: u64 = 256 << 10;
const CLASS_COUNTS_SIZE: u64 = 8 * MAX_CLASSES as u64;

/// The offset from `gs` of the number of times that blocks of each class have run.
pub const CLASS_COUNTS: u64 = (size_of::<Context>() as u64).next_multiple_of(PAGE);
/// The same for each block, under attribution.
pub const BLOCK_COUNTS: u64 = CLASS_COUNTS + CLASS_COUNTS_SIZE;

impl Context {
    pub fn get(&self, register: Reg) -> u64 {
        self.registers[register.index()].get()
    }

    pub fn set(&self, register: Reg, value: u64) {
        self.registers[register.index()].set(value);
    }
}

/// A context, with the signal stack below it and the counters above.
pub struct ContextPages(Pages);

impl ContextPages {
    pub fn new(counts_blocks: bool) -> SysResult<Self> {
        let size = SIGNAL_STACK_SIZE + BLOCK_COUNTS + if counts_blocks { 8 * MAX_BLOCKS as u64 } else { 0 };
        let pages = Self(Pages::zeroed(0, size, READ_WRITE)?);
        // A huge page would make every thread cost megabytes.
        let _ = pages.0.advise(0, size, libc::MADV_NOHUGEPAGE);
        pages.this.set(pages.0.start + SIGNAL_STACK_SIZE);
        Ok(pages)
    }

    /// Makes this the calling thread's context. Signals must be blocked.
    pub fn install(&self) -> SysResult {
        const HWCAP2_FSGSBASE: u64 = 2;
        // SAFETY: reading the auxiliary vector has no effect.
        self.has_fsgsbase.set(unsafe { libc::getauxval(libc::AT_HWCAP2) } & HWCAP2_FSGSBASE != 0);
        self.host_fs.set(super::switch::read_fs(self));
        let stack = [self.0.start, 0, SIGNAL_STACK_SIZE];
        // SAFETY: the host does not use `gs`, and the thread blocks signals for good before it drops these pages.
        unsafe {
            sys::syscall(libc::SYS_arch_prctl, [super::switch::ARCH_SET_GS, self.this.get()])?;
            sys::syscall(libc::SYS_sigaltstack, [sys::address_of(&stack)])
        }
    }

    /// Makes the thread fault within a few blocks. Every loop bumps a class count, so this poll costs nothing.
    pub fn arm_poll(&self) {
        let _ = self.0.protect(SIGNAL_STACK_SIZE + CLASS_COUNTS, CLASS_COUNTS_SIZE, libc::PROT_READ);
    }

    pub fn disarm_poll(&self) {
        let _ = self.0.protect(SIGNAL_STACK_SIZE + CLASS_COUNTS, CLASS_COUNTS_SIZE, READ_WRITE);
    }

    pub fn is_poll(&self, address: u64) -> bool {
        address.wrapping_sub(self.this.get() + CLASS_COUNTS) < CLASS_COUNTS_SIZE
    }

    pub fn class_counts(&self) -> &[Cell<u64>] {
        self.counts(CLASS_COUNTS, BLOCK_COUNTS)
    }

    /// Empty without attribution.
    pub fn block_counts(&self) -> &[Cell<u64>] {
        self.counts(BLOCK_COUNTS, self.0.length - SIGNAL_STACK_SIZE)
    }

    fn counts(&self, start: u64, end: u64) -> &[Cell<u64>] {
        // SAFETY: the range is inside the pages, and any bits are a count.
        unsafe { std::slice::from_raw_parts((self.this.get() + start) as *const _, (end - start) as usize / 8) }
    }
}

impl Deref for ContextPages {
    type Target = Context;

    fn deref(&self) -> &Context {
        // SAFETY: the pages are large enough and aligned, and zeroes are a valid context.
        unsafe { &*((self.0.start + SIGNAL_STACK_SIZE) as *const Context) }
    }
}
