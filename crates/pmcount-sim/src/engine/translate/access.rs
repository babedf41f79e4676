//! The memory that a block touches, with neighbouring accesses joined so that one check serves several.

use iced_x86::{CodeSize, Instruction, InstructionInfo, Mnemonic, Register, UsedMemory};

use super::assembler::{Mem, Reg, Segment};
use super::decode::{is_hint, reads, writes};
use crate::model::Kind;

pub const LINE: u64 = 64;

/// What the `xsave` family touches with AVX. The real size depends on the CPU.
const XSAVE_SIZE: u64 = 832;

#[derive(Clone, Copy)]
pub enum Place {
    /// One line, by its address.
    Line(u64),
    /// At most a line's length, from an address known only at run time.
    Computed { start: Mem, size: u8 },
    /// Whatever a repeated string instruction moves this register over.
    String(Reg),
    /// The elements of a gather or a scatter.
    Scattered,
}

#[derive(Clone, Copy)]
pub struct Access {
    pub kind: Kind,
    pub place: Place,
}

#[derive(Default)]
pub struct Accesses {
    all: Vec<Access>,
    /// The accesses whose registers have not changed since, each with how far the stack pointer had moved by then.
    open: Vec<(usize, i32)>,
    stack_moved: i32,
}

impl Accesses {
    pub fn all(&self) -> &[Access] {
        &self.all
    }

    pub fn clear(&mut self) {
        self.all.clear();
        self.open.clear();
        self.stack_moved = 0;
    }

    pub fn add(&mut self, instruction: &Instruction, info: &InstructionInfo) {
        if !is_hint(instruction) {
            for operand in info.used_memory().iter().filter(|used| reads(used.access()) || writes(used.access())) {
                self.add_operand(instruction, operand);
            }
        }
        if self.open.is_empty() {
            return;
        }
        let written = info.used_registers().iter().filter(|used| writes(used.access()));
        let mut changed = written.filter_map(|used| Reg::of(used.register())).fold(0, |set, reg| set | reg.bit());
        if matches!(instruction.mnemonic(), Mnemonic::Push | Mnemonic::Pop)
            && instruction.op0_register() != Register::RSP
        {
            self.stack_moved += instruction.stack_pointer_increment();
            changed &= !Reg::RSP.bit();
        }
        self.open.retain(|&(index, _)| match self.all[index].place {
            Place::Computed { start, .. } => start.registers() & changed == 0,
            _ => true,
        });
    }

    fn add_operand(&mut self, instruction: &Instruction, operand: &UsedMemory) {
        let kind = if reads(operand.access()) { Kind::Load } else { Kind::Store };
        let base = Reg::of(operand.base());
        if operand.vsib_size() != 0 {
            return self.all.push(Access { kind, place: Place::Scattered });
        }
        if let Some(pointer) = base
            && instruction.is_string_instruction()
            && (instruction.has_rep_prefix() || instruction.has_repne_prefix())
        {
            return self.all.push(Access { kind, place: Place::String(pointer) });
        }
        let size = match operand.memory_size().size() {
            0 if instruction.is_save_restore_instruction() => XSAVE_SIZE,
            size => size.max(1) as u64,
        };
        let start = Mem {
            segment: if operand.segment() == Register::FS { Segment::Fs } else { Segment::None },
            base,
            // `xlat` indexes with a byte, which no address computation can.
            index: Reg::of(operand.index()).filter(|_| operand.index() != Register::AL),
            scale_log2: operand.scale().trailing_zeros() as u8,
            narrow: operand.address_size() == CodeSize::Code32,
            displacement: operand.displacement() as i32,
        };
        if start.registers() == 0 && start.segment == Segment::None {
            let first = operand.displacement();
            for line in first / LINE..=first.saturating_add(size - 1) / LINE {
                self.add_line(kind, line * LINE);
            }
        } else {
            for offset in (0..size).step_by(LINE as usize) {
                let displacement = start.displacement.wrapping_add(offset as i32);
                self.add_computed(kind, Mem { displacement, ..start }, (size - offset).min(LINE) as u8);
            }
        }
    }

    fn add_line(&mut self, kind: Kind, line: u64) {
        if !self.all.iter().any(|access| matches!(access.place, Place::Line(earlier) if earlier == line)) {
            self.all.push(Access { kind, place: Place::Line(line) });
        }
    }

    fn add_computed(&mut self, kind: Kind, start: Mem, size: u8) {
        for &(index, stack_moved) in self.open.iter().rev() {
            let Access { kind: leader_kind, place: Place::Computed { start: leader, size: span } } =
                &mut self.all[index]
            else {
                continue;
            };
            if *leader != (Mem { displacement: leader.displacement, ..start }) || start.narrow {
                continue;
            }
            let moved = if start.base == Some(Reg::RSP) { self.stack_moved - stack_moved } else { 0 };
            let (first, leader_first) = (i64::from(start.displacement) + i64::from(moved), leader.displacement.into());
            let low = first.min(leader_first);
            let joined = (first + i64::from(size)).max(leader_first + i64::from(*span)) - low;
            // A miss is charged to the leader, so a load may not widen a store, nor the reverse.
            if joined == i64::from(*span) || joined <= LINE as i64 && *leader_kind == kind {
                (leader.displacement, *span) = (low as i32, joined as u8);
                return;
            }
        }
        self.open.push((self.all.len(), self.stack_moved));
        self.all.push(Access { kind, place: Place::Computed { start, size } });
    }
}
