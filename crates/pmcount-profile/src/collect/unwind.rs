//! Walks a copy of a user stack with the binaries' unwind tables.

use framehop::aarch64::{CacheAarch64, PtrAuthMask, UnwindRegsAarch64, UnwinderAarch64};
use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{FrameAddress, Unwinder};

use super::space::AddressSpace;
use crate::symbols::{Host, Module};

/// Stops a walk that a damaged stack would keep going.
const MAX_FRAMES: usize = 4096;
/// Linux gives user code 48 bits unless asked for more; ARM64 signs return addresses in the bits above.
const ARM64_USER_ADDRESSES: u64 = (1 << 48) - 1;

/// The registers that unwinding starts from.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Registers {
    pub pc: u64,
    pub sp: u64,
    pub fp: u64,
    /// The link register, which tells ARM64 from x86-64.
    pub lr: Option<u64>,
}

/// The top of a user stack, as it was at a sample.
pub(crate) struct UserStack<'a> {
    pub registers: Registers,
    pub bytes: &'a [u8],
}

#[derive(Default)]
pub(super) struct Unwinders {
    x86: Option<Tables<UnwinderX86_64<Vec<u8>>>>,
    arm: Option<Tables<UnwinderAarch64<Vec<u8>>>>,
}

impl Unwinders {
    /// Calls `visit` with each return address, innermost first.
    pub fn walk(&mut self, stack: &UserStack, process: &Process, visit: impl FnMut(u64)) {
        let Registers { pc, sp, fp, lr } = stack.registers;
        if let Some(lr) = lr {
            let registers = UnwindRegsAarch64::new_with_ptr_auth_mask(PtrAuthMask(ARM64_USER_ADDRESSES), lr, sp, fp);
            self.arm.get_or_insert_with(|| Tables::new(CacheAarch64::new())).walk(registers, stack, process, visit);
        } else {
            let registers = UnwindRegsX86_64::new(pc, sp, fp);
            self.x86.get_or_insert_with(|| Tables::new(CacheX86_64::new())).walk(registers, stack, process, visit);
        }
    }
}

/// The code of the process being unwound.
pub(super) struct Process<'a> {
    pub space: &'a AddressSpace,
    pub modules: &'a [Module],
    pub host: &'a Host,
}

/// One unwinder for each module, in the module's own addresses, so that all processes share it.
struct Tables<U: Unwinder> {
    by_module: foldhash::HashMap<u32, U>,
    cache: U::Cache,
}

impl<U: Unwinder<Module = framehop::Module<Vec<u8>>> + Default> Tables<U> {
    fn new(cache: U::Cache) -> Self {
        Self { by_module: Default::default(), cache }
    }

    fn walk(&mut self, mut registers: U::UnwindRegs, stack: &UserStack, process: &Process, mut visit: impl FnMut(u64)) {
        let mut read = |address: u64| {
            let at = usize::try_from(address.wrapping_sub(stack.registers.sp)).map_err(drop)?;
            stack.bytes.get(at..).and_then(<[u8]>::first_chunk).map(|word| u64::from_le_bytes(*word)).ok_or(())
        };
        let mut pc = stack.registers.pc;
        for depth in 0..MAX_FRAMES {
            let Some((index, offset)) = process.space.find(pc) else { return };
            let module = &process.modules[index as usize];
            let Some(address) = module.address_of(offset, process.host) else { return };
            let unwinder = self.by_module.entry(index).or_insert_with(|| {
                // With no tables, as for JIT code, the unwinder follows frame pointers.
                let mut unwinder = U::default();
                if let Some(binary) = module.binary(process.host) {
                    unwinder.add_module(binary.unwind_tables());
                }
                unwinder
            });
            let frame = match FrameAddress::from_return_address(address) {
                Some(frame) if depth > 0 => frame,
                _ => FrameAddress::from_instruction_pointer(address),
            };
            let Ok(Some(caller)) = unwinder.unwind_frame(frame, &mut registers, &mut self.cache, &mut read) else {
                return;
            };
            visit(caller);
            pc = caller;
        }
    }
}
