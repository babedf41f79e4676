//! The instrumentation that writes the raw trace. It has no branch and leaves the flags alone.

use super::access::{Access, LINE, Place};
use super::assembler::{Mem, Reg, Segment, Width::*};
use super::block::BlockWriter;
use super::cache::{Exit, Scatter};
use super::decode::Step;
use crate::engine::context::slot;
use crate::model::{Extent, Kind};

impl BlockWriter<'_> {
    /// Writes the tag of the next record, and gives the place for its payload.
    fn record(&mut self, tag: u32) -> Mem {
        self.loans.record(&mut self.cache.hot, tag)
    }

    pub fn record_constant(&mut self, tag: u32, value: u32) {
        let payload = self.record(tag);
        self.cache.hot.store_dword(payload, value);
    }

    pub fn record_register(&mut self, tag: u32, register: Reg) {
        let payload = self.record(tag);
        self.cache.hot.store(Dword, payload, register);
    }

    /// Traces the lines of code that an instruction is the first to need, and the memory that it is about to touch.
    pub fn probe_before(&mut self, step: &Step) {
        let site = self.next_site();
        if self.cache.plan.fetches {
            for line in self.fetched..step.instruction.next_ip().div_ceil(LINE) {
                self.record_constant(Extent::Bytes(1).tag(Kind::Fetch, site), (line * LINE) as u32);
                self.fetched = line + 1;
            }
        }
        for &Access { kind, place } in &self.guest.accesses.all()[step.accesses.clone()] {
            let tag = |size| Extent::Bytes(size).tag(kind, site);
            match place {
                Place::Line(address) => self.record_constant(tag(1), address as u32),
                Place::Computed { start, size, joined: false } => self.probe_computed(step, tag(size), start),
                // These often span two lines, which the filter is slow to find out.
                Place::Computed { start, size, joined: true } => {
                    let last = Mem { displacement: start.displacement.wrapping_add(i32::from(size) - 1), ..start };
                    let in_order =
                        if step.instruction.stack_pointer_increment() < 0 { [last, start] } else { [start, last] };
                    in_order.into_iter().for_each(|end| self.probe_computed(step, tag(1), end));
                }
                Place::String(pointer) => self.probe_string(step, kind, site, pointer, 0),
                Place::Scattered => self.probe_scattered(step, kind),
            }
        }
    }

    /// How far a repeated string instruction has gone is known only afterwards.
    pub fn probe_after(&mut self, step: &Step) {
        for access in &self.guest.accesses.all()[step.accesses.clone()] {
            if let Place::String(pointer) = access.place {
                self.probe_string(step, access.kind, self.next_site() - 1, pointer, 2);
            }
        }
    }

    fn probe_computed(&mut self, step: &Step, tag: u32, start: Mem) {
        self.loans.provide(&mut self.cache.hot, step.needs);
        if let Some(base) = start.base.filter(|&base| start == Mem::at(base, 0)) {
            return self.record_register(tag, base);
        }
        let (address, code) = (self.loans.scratch(&mut self.cache.hot, step.needs), &mut self.cache.hot);
        let mut rest = Mem { segment: Segment::None, narrow: false, ..start };
        if start.segment == Segment::Fs {
            code.load(Dword, address, Mem::slot(slot!(fs)));
            if let Some(base) = start.base {
                code.lea(address, Mem::sum(base, address));
            }
            rest = rest.based(address);
        }
        code.lea(address, rest);
        self.record_register(tag, address);
    }

    fn probe_string(&mut self, step: &Step, kind: Kind, site: u32, pointer: Reg, first_word: u8) {
        self.loans.provide(&mut self.cache.hot, step.needs);
        let half = self.loans.scratch(&mut self.cache.hot, step.needs);
        self.cache.hot.store(Qword, Mem::slot(slot!(halves)), pointer);
        for index in 0..2 {
            self.cache.hot.load(Dword, half, Mem::slot(slot!(halves) + 4 * i32::from(index)));
            let extent = Extent::String { second: pointer == Reg::RDI, word: first_word + index };
            self.record_register(extent.tag(kind, site), half);
        }
    }

    fn probe_scattered(&mut self, step: &Step, kind: Kind) {
        let between_blocks = self.between_blocks();
        self.loans.become_as(&mut self.cache.hot, between_blocks);
        self.loans.commit(&mut self.cache.hot);
        let stub = self.cache.exit_stub(Exit::Scatter { index: self.cache.scatters.len() as u32 });
        self.cache.hot.jump(stub);
        let (site, resume) = (self.next_site(), self.cache.hot.at);
        self.cache.scatters.push(Scatter { instruction: step.instruction, kind, site, resume });
    }
}
