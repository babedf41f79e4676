//! The instrumentation that writes the trace.
//!
//! Using the most recent line of a set again changes nothing in an LRU cache. Most accesses are of that kind, and a
//! filter in line drops them.

use std::ops::Range;

use super::access::{Access, LINE, Place};
use super::assembler::{Alu, Assembler, Condition, Mem, Operand, Reg, Segment, Width::*};
use super::block::BlockWriter;
use super::cache::{Exit, Scatter};
use super::decode::Step;
use super::routines::{FILTER_BITS, Tracer};
use crate::engine::context::slot;
use crate::model::Kind;

const SETS: u64 = 64;

/// Finishes a record whose payload is written. The flags are kept.
pub fn finish_record(code: &mut Assembler, trace: Reg, tag: u32) {
    code.store_dword(Mem::at(trace, 4), tag);
    code.lea(trace, Mem::at(trace, 8));
}

pub fn constant_record(code: &mut Assembler, trace: Reg, tag: u32, payload: u32) {
    code.store_dword(Mem::at(trace, 0), payload);
    finish_record(code, trace, tag);
}

fn load_address(code: &mut Assembler, to: Reg, memory: Mem) {
    code.lea(to, Mem { segment: Segment::None, ..memory });
    add_segment(code, to, memory);
}

fn add_address(code: &mut Assembler, to: Reg, memory: Mem) {
    let plain = Mem { segment: Segment::None, ..memory };
    match (memory.base, memory.index) {
        (Some(base), None) => code.lea(to, Mem { displacement: memory.displacement, ..Mem::sum(base, to) }),
        (Some(base), Some(_)) => {
            code.lea(to, plain.based(to));
            code.alu(Alu::Add, to, base);
        }
        (None, _) => code.lea(to, plain.based(to)),
    }
    add_segment(code, to, memory);
}

fn add_segment(code: &mut Assembler, to: Reg, memory: Mem) {
    if memory.segment == Segment::Fs {
        code.alu(Alu::Add, to, Mem::slot(slot!(fs)));
    }
}

fn string_pointer(register: Reg) -> Mem {
    Mem::slot(slot!(string_pointers) + 8 * i32::from(register == Reg::RDI))
}

impl BlockWriter<'_> {
    pub fn record_constant(&mut self, tag: u32, payload: u32) {
        constant_record(&mut self.cache.hot, self.loans.trace(), tag, payload);
    }

    pub fn record_register(&mut self, tag: u32, payload: Reg) {
        self.cache.hot.store(Dword, Mem::at(self.loans.trace(), 0), payload);
        finish_record(&mut self.cache.hot, self.loans.trace(), tag);
    }

    /// The lines of the block's code that must be traced.
    pub fn lines_to_fetch(&self) -> Range<u64> {
        let first = self.guest.start / LINE + u64::from(self.guest.line_fetched);
        first..if self.cache.plan.fetches { self.guest.end.div_ceil(LINE) } else { first }
    }

    /// The flags are free.
    pub fn probe_fetches(&mut self) {
        let first_site = self.cache.blocks[self.index as usize].first_site;
        for line in self.lines_to_fetch() {
            let first_user =
                self.guest.steps.iter().take_while(|step| step.instruction.next_ip() <= line * LINE).count();
            let entry = Mem::slot(slot!(fetch_filter) + 4 * (line % SETS) as i32);
            let (hot, cold) = (&mut self.cache.hot, &mut self.cache.cold);
            hot.alu_constant(Alu::Cmp, Dword, entry, line as i32);
            hot.branch(Condition::NOT_EQUAL, cold.at);
            cold.store_dword(entry, line as u32);
            constant_record(cold, self.loans.trace(), Kind::Fetch.tag(first_site + first_user as u32), line as u32);
            cold.jump(hot.at);
        }
    }

    /// Traces what an instruction is about to touch.
    pub fn probe_before(&mut self, step: &Step) {
        for &Access { kind, place } in &self.guest.accesses.all()[step.accesses.clone()] {
            let tag = kind.tag(self.next_site());
            match place {
                Place::Line(address) => self.probe_line(step, tag, address),
                Place::Computed { start, size } => self.probe_computed(step, tag, start, size),
                Place::String(pointer) => {
                    self.loans.provide(&mut self.cache.hot, step.needs);
                    self.cache.hot.store(Qword, string_pointer(pointer), pointer);
                }
                Place::Scattered => self.probe_scattered(step, kind),
            }
        }
    }

    /// Traces what a repeated string instruction has touched, which is known only afterwards.
    pub fn probe_after(&mut self, step: &Step, live_flags: u32) {
        for access in &self.guest.accesses.all()[step.accesses.clone()] {
            let Place::String(pointer) = access.place else { continue };
            self.free_flags(live_flags, step.needs);
            let tag = access.kind.tag(self.next_site() - 1);
            let address = self.loans.scratch(&mut self.cache.hot, step.needs);
            let tracer = Tracer { trace: self.loans.trace(), address, size: None };
            let tracer = self.cache.routines.tracer(&mut self.cache.side, tracer);
            let code = &mut self.cache.hot;
            code.store_dword(Mem::slot(slot!(span_tag)), tag);
            code.load(Qword, address, string_pointer(pointer));
            code.store(Qword, Mem::slot(slot!(span_start)), address);
            code.lea(address, Operand::Near(code.at));
            let return_address = code.at;
            code.store(Qword, Mem::slot(slot!(return_to)), address);
            code.copy(address, pointer);
            code.jump(tracer);
            code.land(return_address);
        }
    }

    fn probe_line(&mut self, step: &Step, tag: u32, address: u64) {
        self.free_flags(step.live_flags, step.needs);
        let scratch = self.loans.scratch(&mut self.cache.hot, step.needs);
        let entry = Mem::slot(slot!(data_filter) + (address as i32 & FILTER_BITS));
        let (hot, cold) = (&mut self.cache.hot, &mut self.cache.cold);
        hot.alu_constant(Alu::Cmp, Dword, entry, address.wrapping_neg() as i32);
        hot.branch(Condition::NOT_EQUAL, cold.at);
        cold.constant(scratch, address.wrapping_neg());
        cold.store(Qword, entry, scratch);
        constant_record(cold, self.loans.trace(), tag, (address / LINE) as u32);
        cold.jump(hot.at);
    }

    fn probe_computed(&mut self, step: &Step, tag: u32, start: Mem, size: u8) {
        self.loans.provide(&mut self.cache.hot, step.needs);
        self.free_flags(step.live_flags, step.needs);
        let (scratch, trace) = (self.loans.scratch(&mut self.cache.hot, step.needs), self.loans.trace());
        let tracer = Tracer { trace, address: scratch, size: Some(size) };
        let tracer = self.cache.routines.tracer(&mut self.cache.side, tracer);
        let (hot, cold) = (&mut self.cache.hot, &mut self.cache.cold);
        if start.narrow {
            hot.jump(cold.at);
        } else {
            // The address less that of its set's most recent line is small just if the access lies inside that line.
            load_address(hot, scratch, start);
            hot.alu_constant(Alu::And, Dword, scratch, FILTER_BITS);
            hot.load(Qword, scratch, Mem::slot(slot!(data_filter)).based(scratch));
            add_address(hot, scratch, start);
            hot.alu_constant(Alu::Cmp, Qword, scratch, LINE as i32 - i32::from(size));
            hot.branch(Condition::ABOVE, cold.at);
        }
        cold.lea(scratch, Operand::Near(hot.at));
        cold.store(Qword, Mem::slot(slot!(return_to)), scratch);
        load_address(cold, scratch, start);
        cold.store_dword(Mem::at(trace, 4), tag);
        cold.jump(tracer);
    }

    fn probe_scattered(&mut self, step: &Step, kind: Kind) {
        let between_blocks = self.between_blocks();
        self.loans.become_as(&mut self.cache.hot, between_blocks);
        let stub = self.cache.exit_stub(Exit::Scatter { index: self.cache.scatters.len() as u32 });
        self.cache.hot.jump(stub);
        let scatter =
            Scatter { instruction: step.instruction, kind, site: self.next_site(), resume: self.cache.hot.at };
        self.cache.scatters.push(scatter);
    }
}
