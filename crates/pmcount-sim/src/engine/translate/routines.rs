//! Code that all translations share.

use rustc_hash::FxHashMap;

use super::Plan;
use super::access::LINE;
use super::assembler::{Alu, Assembler, Condition, Mem, Operand, Reg, Width::*};
use super::loans::{Loans, TARGET, TRACE};
use crate::engine::context::slot;
use crate::engine::switch;

/// The bits of an address that choose its entry of the data filter.
pub const FILTER_BITS: i32 = 0xfc0;

/// A routine that traces lines. It returns through the context, since the stack is the guest's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tracer {
    pub trace: Reg,
    /// Holds the address, and is overwritten.
    pub address: Reg,
    /// The bytes from that address, with the tag already in the next record. With none, the lines between that
    /// address and the context's `span_start` are traced, with its `span_tag`.
    pub size: Option<u8>,
}

pub struct Routines {
    /// Enters translated code, with all registers the guest's.
    pub gate: u64,
    /// Leaves it, from the state between blocks.
    pub leave: u64,
    /// Finds the translation of an indirect branch's target.
    pub lookup: u64,
    /// Where a lookup ends that finds none.
    pub missed: u64,
    table: Mem,
    tracers: FxHashMap<Tracer, u64>,
}

impl Routines {
    pub fn new(code: &mut Assembler, plan: Plan, table: u64) -> Self {
        let between_blocks = Loans::between_blocks(plan.traces());
        let leave_pointer = code.at;
        code.bytes(&switch::leave_address().to_le_bytes());

        let gate = code.at;
        if plan.traces() {
            code.load(Qword, TRACE, Mem::slot(slot!(trace)));
        }
        code.jump_through(Mem::slot(slot!(resume)));

        let missed = code.at;
        code.store(Qword, Mem::slot(slot!(target)), TARGET);
        Loans::during_lookup(plan.traces()).become_as(code, between_blocks);
        code.store_dword(Mem::slot(slot!(exit)), 0);

        let leave = code.at;
        if plan.traces() {
            code.store(Qword, Mem::slot(slot!(trace)), TRACE);
        }
        { between_blocks }.become_as(code, Loans::between_blocks(false));
        code.jump_through(Operand::Near(leave_pointer));

        let table = Mem { displacement: table as i32, ..Mem::default() };
        let routines = Self { gate, leave, lookup: code.at, missed, table, tracers: FxHashMap::default() };
        routines.write_lookup(code);
        routines
    }

    /// Jumps to the first of the landing pads whose targets have the same low bits.
    pub fn write_lookup(&self, code: &mut Assembler) {
        code.low_word(Reg::RCX, TARGET);
        code.jump_through(self.table.element(Reg::RCX));
    }

    pub fn forget_lazy_ones(&mut self) {
        self.tracers.clear();
    }

    pub fn tracer(&mut self, code: &mut Assembler, tracer: Tracer) -> u64 {
        *self.tracers.entry(tracer).or_insert_with(|| {
            code.at = code.at.next_multiple_of(32);
            let start = code.at;
            code.store(Qword, Mem::slot(slot!(parked_rax)), Reg::RAX);
            match tracer.size {
                Some(size) => tracer.write_access(code, size),
                None => tracer.write_span(code),
            }
            start
        })
    }
}

/// Goes on if an indirect branch is headed for `target`, and otherwise to `next`. The flags are kept.
pub fn write_landing_pad(code: &mut Assembler, plan: Plan, target: u64, next: u64) {
    match i32::try_from(target) {
        Ok(small) => code.lea(Reg::RCX, Mem::at(TARGET, -small)),
        Err(_) => {
            code.constant(Reg::RCX, target.wrapping_neg());
            code.lea(Reg::RCX, Mem::sum(Reg::RCX, TARGET));
        }
    }
    code.jump_unless_rcx_is_zero(next);
    Loans::during_lookup(plan.traces()).become_as(code, Loans::between_blocks(plan.traces()));
}

impl Tracer {
    fn write_access(self, code: &mut Assembler, size: u8) {
        code.load(Dword, Reg::RAX, self.address);
        code.alu_constant(Alu::And, Dword, Reg::RAX, LINE as i32 - 1);
        code.alu_constant(Alu::Cmp, Dword, Reg::RAX, LINE as i32 - i32::from(size));
        code.branch(Condition::ABOVE, code.at);
        let last_line = code.at;
        self.write_line(code);
        Self::write_return(code);

        code.land(last_line);
        self.write_line(code);
        self.write_next_line(code);
        code.load(Dword, Reg::RAX, Mem::at(self.trace, -4));
        code.store(Dword, Mem::at(self.trace, 4), Reg::RAX);
        code.jump(last_line);
    }

    fn write_span(self, code: &mut Assembler) {
        code.load(Qword, Reg::RAX, Mem::slot(slot!(span_start)));
        code.alu(Alu::Cmp, self.address, Reg::RAX);
        code.branch(Condition::EQUAL, code.at);
        let empty = code.at;
        code.branch(Condition::BELOW, code.at);
        let descending = code.at;
        code.exchange(self.address, Reg::RAX);
        code.land(descending);
        code.store(Qword, Mem::slot(slot!(span_end)), Reg::RAX);

        let each_line = code.at;
        code.load(Dword, Reg::RAX, Mem::slot(slot!(span_tag)));
        code.store(Dword, Mem::at(self.trace, 4), Reg::RAX);
        self.write_line(code);
        self.write_next_line(code);
        code.alu(Alu::Cmp, self.address, Mem::slot(slot!(span_end)));
        code.branch(Condition::BELOW, each_line);
        code.land(empty);
        Self::write_return(code);
    }

    /// Finishes a record with the address's line, enters that in the filter, and leaves its number as the address.
    fn write_line(self, code: &mut Assembler) {
        code.copy(Reg::RAX, self.address);
        code.alu_constant(Alu::And, Dword, Reg::RAX, FILTER_BITS);
        code.alu_constant(Alu::And, Qword, self.address, -(LINE as i32));
        code.negate(self.address);
        code.store(Qword, Mem::slot(slot!(data_filter)).based(Reg::RAX), self.address);
        code.negate(self.address);
        code.shift_right(self.address, LINE.ilog2() as u8);
        code.store(Dword, Mem::at(self.trace, 0), self.address);
        code.alu_constant(Alu::Add, Qword, self.trace, 8);
    }

    fn write_next_line(self, code: &mut Assembler) {
        code.increment(self.address);
        code.shift_left(self.address, LINE.ilog2() as u8);
    }

    fn write_return(code: &mut Assembler) {
        code.load(Qword, Reg::RAX, Mem::slot(slot!(parked_rax)));
        code.jump_through(Mem::slot(slot!(return_to)));
    }
}
