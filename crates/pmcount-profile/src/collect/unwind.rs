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
/// `mov rax, SYS_rt_sigreturn; syscall`
const SIGNAL_RETURN: [u8; 9] = [0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05];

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

impl UserStack<'_> {
    fn word_at(&self, address: u64) -> Option<u64> {
        let offset = usize::try_from(address.wrapping_sub(self.registers.sp)).ok()?;
        self.bytes.get(offset..)?.first_chunk().map(|word| u64::from_le_bytes(*word))
    }

    /// The registers that a signal interrupted, from the x86-64 `ucontext_t` at `context`.
    fn interrupted(&self, context: u64) -> Option<Registers> {
        let register = |number: u64| self.word_at(context.checked_add(40 + 8 * number)?);
        Some(Registers { pc: register(16)?, sp: register(15)?, fp: register(10)?, lr: None })
    }
}

#[derive(Default)]
pub(super) struct Unwinders {
    x86: Option<Tables<UnwinderX86_64<Vec<u8>>>>,
    arm: Option<Tables<UnwinderAarch64<Vec<u8>>>>,
}

impl Unwinders {
    /// Calls `visit` with an address in each calling instruction, innermost first.
    pub fn walk(&mut self, stack: &UserStack, process: &Process, mut visit: impl FnMut(u64)) {
        let Registers { mut pc, mut sp, mut fp, lr } = stack.registers;
        if let Some(lr) = lr {
            let mask = PtrAuthMask(ARM64_USER_ADDRESSES);
            let mut registers = UnwindRegsAarch64::new_with_ptr_auth_mask(mask, lr, sp, fp);
            let tables = self.arm.get_or_insert_with(|| Tables::new(CacheAarch64::new()));
            tables.walk(pc, &mut registers, stack, process, &mut visit);
            return;
        }
        let tables = self.x86.get_or_insert_with(|| Tables::new(CacheX86_64::new()));
        loop {
            let mut registers = UnwindRegsX86_64::new(pc, sp, fp);
            let handler = tables.walk(pc, &mut registers, stack, process, &mut visit);
            match handler.and_then(|SignalFrame| stack.interrupted(registers.sp())) {
                Some(before) if before.sp > sp => Registers { pc, sp, fp, .. } = before,
                _ => return,
            }
            visit(pc);
        }
    }
}

/// A walk arrived where a signal handler returns to. framehop cannot follow the rules for that frame.
struct SignalFrame;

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

    fn walk(
        &mut self,
        mut pc: u64,
        registers: &mut U::UnwindRegs,
        stack: &UserStack,
        process: &Process,
        visit: &mut impl FnMut(u64),
    ) -> Option<SignalFrame> {
        let mut read = |address| stack.word_at(address).ok_or(());
        for depth in 0..MAX_FRAMES {
            let (index, offset) = process.space.find(pc)?;
            let module = &process.modules[index as usize];
            let address = module.address_of(offset, process.host)?;
            let code =
                || module.binary(process.host)?.code(&(address..address.checked_add(SIGNAL_RETURN.len() as u64)?));
            if code() == Some(&SIGNAL_RETURN) {
                return Some(SignalFrame);
            }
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
            pc = unwinder.unwind_frame(frame, registers, &mut self.cache, &mut read).ok()??;
            visit(pc.wrapping_sub(1));
        }
        None
    }
}
