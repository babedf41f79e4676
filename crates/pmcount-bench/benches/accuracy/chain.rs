//! Work whose cost is known.

/// Squares a number 100 times, in as many instructions.
#[inline(always)]
pub fn chain(mut number: u64) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it touches only this register.
    unsafe {
        std::arch::asm!(".rept 100", "imul {0}, {0}", ".endr", inout(reg) number, options(nomem, nostack));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: it touches only this register.
    unsafe {
        std::arch::asm!(".rept 100", "mul {0}, {0}, {0}", ".endr", inout(reg) number, options(nomem, nostack));
    }
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    (0..100).for_each(|_| number = number.wrapping_mul(number));
    number
}
