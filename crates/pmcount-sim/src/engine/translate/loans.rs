//! The registers and flags that instrumentation has borrowed from the guest.

use super::assembler::{Assembler, Mem, Reg, Width::*};
use crate::engine::context::slot;

/// Holds the trace pointer between blocks. With no trace it holds `rcx` during an indirect branch.
pub const TRACE: Reg = Reg::R10;
/// Holds the guest's target during an indirect branch.
pub const TARGET: Reg = Reg::R11;
/// These stay borrowed until the guest uses them. Saving and restoring them for each return would chain all returns
/// through memory, at seven cycles each.
pub const RESERVED: u16 = TRACE.bit() | TARGET.bit();

/// Those that compilers use least come first. `rax` is never lent, since saving the flags needs it.
const LENDERS: [u8; 14] = [11, 10, 9, 8, 15, 14, 13, 12, 1, 6, 7, 2, 3, 5];

/// What is borrowed at one point of translated code.
#[derive(Clone, Copy)]
pub struct Loans {
    /// Registers whose guest values are in the context.
    pub registers: u16,
    /// The one among them that holds the trace pointer.
    pub trace: Option<Reg>,
    /// Whether the guest's arithmetic flags are in the context.
    pub flags: bool,
}

/// The registers that the guest is about to use.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// In the next instruction.
    pub now: u16,
    /// In it or the rest of the block.
    pub later: u16,
}

impl Loans {
    pub const NONE: Self = Self { registers: 0, trace: None, flags: false };

    /// The usual state between blocks.
    pub fn between_blocks(tracing: bool) -> Self {
        Self::on_entry(tracing, 0)
    }

    /// The state in which a translation is entered, if the guest has some of the reserved registers.
    pub fn on_entry(tracing: bool, returned: u16) -> Self {
        Self { registers: RESERVED & !returned, trace: tracing.then_some(TRACE), flags: false }
    }

    pub fn has(&self, register: Reg) -> bool {
        self.registers & register.bit() != 0
    }

    pub fn trace(&self) -> Reg {
        self.trace.expect("records are written only when tracing")
    }

    pub fn borrow(&mut self, code: &mut Assembler, register: Reg) {
        if !self.has(register) {
            code.store(Qword, Mem::home_of(register), register);
            self.registers |= register.bit();
        }
    }

    fn give_back(&mut self, code: &mut Assembler, registers: u16) {
        for register in Reg::each(registers & self.registers) {
            code.load(Qword, register, Mem::home_of(register));
        }
        self.registers &= !registers;
    }

    /// A register that instrumentation may overwrite.
    pub fn scratch(&mut self, code: &mut Assembler, needs: Needs) -> Reg {
        let usable = !(needs.now | self.trace.map_or(0, Reg::bit));
        let choices = [self.registers & !needs.later, self.registers, !needs.later, u16::MAX];
        let choice =
            choices.into_iter().find_map(|set| LENDERS.map(Reg).into_iter().find(|r| set & usable & r.bit() != 0));
        let register = choice.expect("no instruction uses every register");
        self.borrow(code, register);
        register
    }

    /// Gives the guest the registers of its next instruction.
    #[inline]
    pub fn provide(&mut self, code: &mut Assembler, needs: Needs) {
        if self.registers & needs.now == 0 {
            return;
        }
        if let Some(trace) = self.trace.filter(|trace| needs.now & trace.bit() != 0) {
            // The pointer should not have to move twice, nor take the last scratch register.
            let spare = !needs.later & !self.registers;
            let lender = LENDERS.map(Reg).into_iter().find(|lender| spare & lender.bit() != 0);
            let moved = lender.unwrap_or_else(|| self.scratch(code, needs));
            self.borrow(code, moved);
            code.copy(moved, trace);
            self.trace = Some(moved);
        }
        self.give_back(code, needs.now);
    }

    pub fn borrow_flags(&mut self, code: &mut Assembler, needs: Needs) {
        if !self.flags {
            let parked = self.scratch(code, needs);
            code.copy(parked, Reg::RAX);
            code.flags_to_rax();
            code.store(Dword, Mem::slot(slot!(saved_flags)), Reg::RAX);
            code.copy(Reg::RAX, parked);
            self.flags = true;
        }
    }

    pub fn give_back_flags(&mut self, code: &mut Assembler, needs: Needs) {
        if self.flags {
            let parked = self.scratch(code, needs);
            code.copy(parked, Reg::RAX);
            code.load(Dword, Reg::RAX, Mem::slot(slot!(saved_flags)));
            code.flags_from_rax();
            code.copy(Reg::RAX, parked);
            self.flags = false;
        }
    }

    /// Borrows and gives back until the state is `wanted`.
    pub fn become_as(&mut self, code: &mut Assembler, wanted: Self) {
        self.give_back_flags(code, Needs::default());
        for register in Reg::each(wanted.registers & !self.registers) {
            self.borrow(code, register);
        }
        if let (Some(now), Some(home)) = (self.trace, wanted.trace)
            && now != home
        {
            code.copy(home, now);
        }
        self.give_back(code, !wanted.registers);
        *self = wanted;
    }
}
