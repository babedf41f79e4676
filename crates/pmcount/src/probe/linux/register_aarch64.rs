//! Reading a counter with `mrs`.

use std::arch::{asm, naked_asm};
use std::mem::offset_of;

use super::counter::kinds_of_core;
use super::page::{BLANK, Header, load};
use crate::event::{Encoding, Reach};

const LONG_COUNTER: u64 = 1;
const USER_ACCESS: u64 = 2;

/// The values of `config1` to try, best first, and whether each lets the thread read its counter. Not every core
/// has 64-bit counters, and with several kinds of core a thread could move to one that lacks the register.
pub(super) fn requests(encoding: &Encoding) -> Vec<(u64, bool)> {
    let wishes: &[u64] = if matches!(encoding.reach, Reach::Core(_)) && kinds_of_core() == 1 {
        &[USER_ACCESS | LONG_COUNTER, USER_ACCESS, 0]
    } else {
        &[0]
    };
    wishes.iter().map(|&bits| (encoding.config1 | bits, bits != 0)).collect()
}

/// `mrs` has the register's number in the instruction, so the page's index picks one of 256 routines of 16 bytes.
/// Each adds its register to x10. One for an index that is not understood spoils the lock value in w9 instead.
macro_rules! routines {
    ($name:ident, $add:literal) => {
        #[unsafe(naked)]
        extern "C" fn $name() {
            naked_asm!(
                "mvn w9, w9; ret; nop; nop",
                ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30",
                r"mrs x11, pmevcntr\n\()_el0",
                $add,
                "ret; nop",
                ".endr",
                "mrs x11, pmccntr_el0",
                $add,
                "ret; nop",
                ".rept 223",
                "mvn w9, w9; ret; nop; nop",
                ".endr",
            )
        }
    };
}
routines!(add_short_register, "add x10, x10, w11, sxtw");
routines!(add_long_register, "add x10, x10, x11");

#[unsafe(naked)]
extern "C" fn add_nothing() {
    naked_asm!("ret")
}

/// Reads one counter of the calling thread without a system call.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Direct {
    header: *const Header,
    routines: extern "C" fn(),
}

impl Direct {
    /// Always fails.
    pub const UNREADABLE: Self = Self { header: BLANK, routines: add_long_register };
    /// Always gives 0.
    pub const ZERO: Self = Self { header: BLANK, routines: add_nothing };

    /// # Safety
    /// `header` is mapped.
    pub(super) unsafe fn new(header: *const Header) -> Option<Self> {
        // SAFETY: the caller's promise. The width is fixed when the event is opened.
        match unsafe { load!(header, pmc_width) } {
            32 => Some(Self { header, routines: add_short_register }),
            64 => Some(Self { header, routines: add_long_register }),
            _ => None,
        }
    }

    /// `None` if the counter cannot be read here now, or if the kernel moved it meanwhile.
    ///
    /// # Safety
    /// The page is still mapped, and its event is the calling thread's.
    #[inline(always)]
    pub unsafe fn read(self) -> Option<u64> {
        const _: () = assert!(offset_of!(Header, index) == offset_of!(Header, lock) + 4);
        let (lock, count): (u32, u64);
        // SAFETY: the page is mapped, the low byte of any index has a routine, and the index is 0 unless access is on.
        unsafe {
            asm!(
                "ldp w9, w11, [{header}, #{lock}]",
                "ldr x10, [{header}, #{offset}]",
                "add x11, {routines}, w11, uxtb #4",
                "blr x11",
                header = in(reg) self.header,
                routines = in(reg) self.routines,
                lock = const offset_of!(Header, lock),
                offset = const offset_of!(Header, offset),
                out("w9") lock, out("x10") count, out("x11") _, out("lr") _,
                options(nostack, preserves_flags),
            );
            (load!(self.header, lock) == lock).then_some(count)
        }
    }
}
