//! The guest's vector registers while the engine runs.
//!
//! `xsave` and `xrstor` together take as long as a simple system call. So where the upper halves of the first sixteen
//! registers are unused, as they are outside vectorised loops, [`switch`] moves the registers one by one instead.

use std::arch::is_x86_feature_detected as has;
use std::arch::x86_64::__cpuid_count;
use std::cell::Cell;
use std::sync::LazyLock;

use super::context::VectorState;
use super::switch;

/// Which registers can be moved one by one on this processor.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Movable {
    None,
    Sse,
    /// Also the masks and the last sixteen registers.
    Avx512,
}

static MOVABLE: LazyLock<Movable> = LazyLock::new(|| {
    let tells_what_is_in_use = __cpuid_count(0xd, 1).eax & 1 << 2 != 0;
    match (tells_what_is_in_use && has!("avx"), has!("avx512f"), has!("avx512bw")) {
        (true, true, true) => Movable::Avx512,
        (true, false, _) => Movable::Sse,
        _ => Movable::None,
    }
});

/// Valid when all zero. The fields are for [`switch`].
#[repr(C)]
pub struct Vectors {
    pub state: Cell<VectorState>,
    pub high: [Cell<[u8; 64]>; 16],
    pub low: [Cell<[u8; 16]>; 16],
    pub masks: [Cell<u64>; 8],
    pub mxcsr: Cell<u32>,
    pub movable: Cell<Movable>,
    /// Whether the fields above hold the registers, and not `state`. The x87's, which the engine never uses, are
    /// then still in the processor.
    pub were_moved: Cell<bool>,
}

impl Vectors {
    /// Only for the thread whose registers they are.
    pub fn get(&self) -> VectorState {
        if self.were_moved.get() {
            switch::gather_moved(self);
        }
        self.state.get()
    }

    pub fn set(&self, state: VectorState) {
        self.state.set(state);
        self.movable.set(*MOVABLE);
        self.were_moved.set(false);
    }
}
