//! Reading a counter with `rdpmc`.

use std::arch::asm;

use super::page::{BLANK, Header, load};
use crate::event::Encoding;

/// The page's capability bits that say "the other bits are valid" and "`rdpmc` is allowed".
const MAY_READ: u64 = 0b110;

/// The values of `config1` to try, best first, and whether each lets the thread read its counter.
pub(super) fn requests(encoding: &Encoding) -> Vec<(u64, bool)> {
    // Intel's top-down events hold packed fractions, which only the kernel turns into counts.
    let top_down =
        encoding.kind >= crate::event::TYPE_RAW && encoding.config & 0xff == 0 && encoding.config >> 8 & 0xff >= 4;
    vec![(encoding.config1, !top_down)]
}

/// Reads one counter of the calling thread without a system call.
#[derive(Clone, Copy)]
pub(crate) struct Direct(*const Header);

impl Direct {
    /// Always fails.
    pub const UNREADABLE: Self = Self(BLANK);
    /// Always gives 0.
    pub const ZERO: Self = Self(std::ptr::null());

    /// # Safety
    /// `header` is mapped.
    pub(super) unsafe fn new(header: *const Header) -> Option<Self> {
        Some(Self(header))
    }

    /// `None` if the counter cannot be read here now, or if the kernel moved it meanwhile.
    ///
    /// # Safety
    /// The page is still mapped, and its event is the calling thread's.
    #[inline(always)]
    pub unsafe fn read(self) -> Option<u64> {
        if self.0.is_null() {
            return Some(0);
        }
        // SAFETY: the page is mapped, and `rdpmc` runs only with an index that the page offers. Volatile loads and
        // the `asm` keep their order, and the only writer is the kernel interrupting this thread.
        unsafe {
            let lock = load!(self.0, lock);
            let register = load!(self.0, index).checked_sub(1)?;
            if load!(self.0, __bindgen_anon_1.capabilities) & MAY_READ != MAY_READ {
                return None;
            }
            let (offset, unused_bits) = (load!(self.0, offset), 64u32.wrapping_sub(load!(self.0, pmc_width).into()));
            let (low, high): (u64, u64);
            asm!("rdpmc", in("ecx") register, out("rax") low, out("rdx") high, options(nostack, preserves_flags));
            let raw = ((high << 32 | low).wrapping_shl(unused_bits) as i64).wrapping_shr(unused_bits);
            (load!(self.0, lock) == lock).then_some(offset.wrapping_add(raw) as u64)
        }
    }
}

#[cfg(test)]
#[path = "register_x86_64_tests.rs"]
mod tests;
