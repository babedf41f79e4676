//! The frame that a guest's signal handler finds on its stack, as Linux builds it.

use std::ops::{Index, IndexMut};
use std::sync::atomic::Ordering::SeqCst;

use libc::{REG_CR2, REG_CSGSFS, REG_EFL, REG_ERR, REG_OLDMASK, REG_RIP, REG_TRAPNO};

use super::actions::SA_RESTORER;
use super::{Action, SignalInfo};
use crate::engine::context::{Trap, VECTOR_STATE_SIZE, VectorState};
use crate::engine::guest::{self, plain};
use crate::engine::sys::{Errno, SysResult};
use crate::engine::thread::Thread;
use crate::engine::translate::Reg;

const RED_ZONE: u64 = 128;
const SS_AUTODISARM: u32 = 1 << 31;
/// The general registers, in the order of a `sigcontext`.
const SAVED_ORDER: [u8; 16] = [8, 9, 10, 11, 12, 13, 14, 15, 7, 6, 5, 3, 2, 0, 1, 4];
const USER_SEGMENTS: u64 = 0x2b << 48 | 0x33;
/// `UC_FP_XSTATE`, `UC_SIGCONTEXT_SS` and `UC_STRICT_RESTORE_SS`.
const CONTEXT_FLAGS: u64 = 7;
const DIRECTION_FLAG: u64 = 1 << 10;
/// The arithmetic, direction and alignment-check flags.
const RESTORED_FLAGS: u64 = 0x4_0cd5;

/// Where the kernel describes the saved vector state, and the marks that it puts there and after it.
const DESCRIPTION: usize = 464;
const FIRST_MAGIC: u32 = 0x4650_5853;
const SECOND_MAGIC: u32 = 0x4650_5845;
const SIZE_WITH_AVX: usize = 832;

/// `stack_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct AltStack {
    start: u64,
    flags: u32,
    padding: u32,
    size: u64,
}

/// The kernel's `ucontext`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UserContext {
    flags: u64,
    link: u64,
    stack: AltStack,
    registers: [u64; 23],
    vectors: u64,
    reserved: [u64; 8],
    pub mask: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct SignalFrame {
    return_address: u64,
    context: UserContext,
    info: SignalInfo,
}

plain!(AltStack, UserContext, SignalFrame);

impl UserContext {
    pub fn general_registers(&mut self) -> &mut [u64] {
        &mut self.registers[..SAVED_ORDER.len()]
    }
}

impl Index<i32> for UserContext {
    type Output = u64;

    fn index(&self, register: i32) -> &u64 {
        &self.registers[register as usize]
    }
}

impl IndexMut<i32> for UserContext {
    fn index_mut(&mut self, register: i32) -> &mut u64 {
        &mut self.registers[register as usize]
    }
}

impl Default for AltStack {
    fn default() -> Self {
        Self { start: 0, flags: libc::SS_DISABLE as u32, padding: 0, size: 0 }
    }
}

impl AltStack {
    fn holds(&self, stack_pointer: u64) -> bool {
        self.flags & SS_AUTODISARM == 0 && stack_pointer.wrapping_sub(self.start).wrapping_sub(1) < self.size
    }

    /// As `sigaltstack` reports it.
    pub fn seen_from(self, stack_pointer: u64) -> Self {
        let state = match (self.size, self.holds(stack_pointer)) {
            (0, _) => libc::SS_DISABLE,
            (_, true) => libc::SS_ONSTACK,
            (_, false) => 0,
        };
        Self { flags: self.flags & SS_AUTODISARM | state as u32, ..self }
    }

    pub fn change(&mut self, new: Self, stack_pointer: u64) -> SysResult<()> {
        if self.holds(stack_pointer) {
            return Err(Errno(libc::EPERM));
        }
        *self = match (new.flags & !SS_AUTODISARM) as i32 {
            libc::SS_DISABLE => Self { flags: new.flags, ..Self::default() },
            0 | libc::SS_ONSTACK if new.size < libc::MINSIGSTKSZ as u64 => return Err(Errno(libc::ENOMEM)),
            0 | libc::SS_ONSTACK => Self { padding: 0, ..new },
            _ => return Err(Errno(libc::EINVAL)),
        };
        Ok(())
    }
}

/// The components that this CPU saves, and the bytes that they take.
fn vector_layout() -> (u64, usize) {
    use std::arch::is_x86_feature_detected as has;
    match (has!("avx512f"), has!("avx")) {
        (true, _) => (VectorState::COMPONENTS, VECTOR_STATE_SIZE),
        (_, true) => (7, SIZE_WITH_AVX),
        _ => (3, SIZE_WITH_AVX),
    }
}

fn write_vectors(address: u64, mut state: VectorState) -> SysResult<()> {
    let (components, size) = vector_layout();
    let description = [FIRST_MAGIC, size as u32 + 4, components as u32, 0, size as u32];
    state.0[DESCRIPTION..][..20].copy_from_slice(guest::bytes_of(&description));
    // So that a handler can change these registers through the old layout alone.
    state.0[VectorState::HEADER] |= 3;
    guest::write_bytes(address, &state.0[..size])?;
    guest::write(address + size as u64, SECOND_MAGIC)
}

/// Nothing that a handler wrote may make `xrstor` fault.
fn read_vectors(address: u64) -> SysResult<VectorState> {
    let mut state = VectorState::initial();
    if address == 0 {
        return Ok(state);
    }
    let (mut components, size) = vector_layout();
    guest::read_bytes(address, &mut state.0[..VectorState::HEADER])?;
    if u32::from_le_bytes(state.get(DESCRIPTION)) == FIRST_MAGIC {
        guest::read_bytes(address, &mut state.0[..size])?;
        components &= u64::from_le_bytes(state.get(VectorState::HEADER));
    } else {
        components = 3;
    }
    state.set(VectorState::HEADER, [0; 64]);
    state.set(VectorState::HEADER, components.to_le_bytes());
    state.set(VectorState::MXCSR + 2, [0; 2]);
    Ok(state)
}

impl Thread {
    /// Saves the guest's state on its stack, and sends it to the handler.
    pub(super) fn push_frame(&mut self, action: &Action, info: SignalInfo, trap: Trap) -> SysResult<()> {
        let context = &self.seat.context;
        let stack_pointer = context.get(Reg::RSP);
        let (stack, below) = (self.alt_stack, stack_pointer.wrapping_sub(RED_ZONE));
        let switches = action.has(libc::SA_ONSTACK) && stack.size != 0 && !stack.holds(below);
        let top = if switches { stack.start.wrapping_add(stack.size) } else { below };
        let vectors = top.wrapping_sub(vector_layout().1 as u64 + 4) & !63;
        let address = (vectors.wrapping_sub(size_of::<SignalFrame>() as u64) & !15).wrapping_sub(8);
        if (switches || stack.holds(stack_pointer)) && address <= stack.start || !action.has(SA_RESTORER) {
            return Err(Errno(libc::EFAULT));
        }

        let mask = context.blocked.load(SeqCst);
        let mut saved = UserContext { flags: CONTEXT_FLAGS, stack, vectors, mask, ..guest::zeroed() };
        saved.general_registers().copy_from_slice(&SAVED_ORDER.map(|number| context.get(Reg(number))));
        (saved[REG_RIP], saved[REG_EFL], saved[REG_CSGSFS]) = (self.pc, context.flags.get(), USER_SEGMENTS);
        (saved[REG_TRAPNO], saved[REG_ERR], saved[REG_CR2]) = (trap.number, trap.error, trap.address);
        saved[REG_OLDMASK] = mask;
        write_vectors(vectors, context.vectors.get())?;
        guest::write(address, SignalFrame { return_address: action.restorer, context: saved, info })?;

        if stack.flags & SS_AUTODISARM != 0 {
            self.alt_stack = AltStack::default();
        }
        context.set(Reg::RDI, info.number as u64);
        context.set(Reg::RSI, address + std::mem::offset_of!(SignalFrame, info) as u64);
        context.set(Reg::RDX, address + std::mem::offset_of!(SignalFrame, context) as u64);
        context.set(Reg::RAX, 0);
        context.set(Reg::RSP, address);
        context.flags.set(context.flags.get() & !DIRECTION_FLAG);
        context.vectors.set(VectorState::initial());
        self.pc = action.handler;
        Ok(())
    }

    /// `rt_sigreturn`. Gives the value for `rax`.
    pub fn pop_frame(&mut self) -> SysResult {
        let context = &self.seat.context;
        let saved: UserContext = guest::read(context.get(Reg::RSP))?;
        let vectors = read_vectors(saved.vectors)?;
        super::set_mask(context, saved.mask)?;
        SAVED_ORDER.iter().zip(saved.registers).for_each(|(&number, value)| context.set(Reg(number), value));
        context.flags.set(context.flags.get() & !RESTORED_FLAGS | saved[REG_EFL] & RESTORED_FLAGS);
        context.vectors.set(vectors);
        self.pc = saved[REG_RIP];
        let _ = self.alt_stack.change(saved.stack, context.get(Reg::RSP));
        Ok(context.get(Reg::RAX))
    }
}
