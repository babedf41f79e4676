//! The few x86-64 encodings that the translator writes.

use std::sync::atomic::{AtomicU64, Ordering};

/// A general register, by its number in the encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Reg(pub u8);

impl Reg {
    pub const RAX: Self = Self(0);
    pub const RCX: Self = Self(1);
    pub const RDX: Self = Self(2);
    pub const RBX: Self = Self(3);
    pub const RSP: Self = Self(4);
    pub const RBP: Self = Self(5);
    pub const RSI: Self = Self(6);
    pub const RDI: Self = Self(7);
    pub const R8: Self = Self(8);
    pub const R9: Self = Self(9);
    pub const R10: Self = Self(10);
    pub const R11: Self = Self(11);

    /// The general register that `register` is all or part of.
    pub fn of(register: iced_x86::Register) -> Option<Self> {
        register.is_gpr().then(|| Self(register.full_register().number() as u8))
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub const fn bit(self) -> u16 {
        1 << self.0
    }

    /// The registers whose bits are set.
    pub fn each(mut set: u16) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            let register = (set != 0).then(|| Self(set.trailing_zeros() as u8))?;
            set &= set - 1;
            Some(register)
        })
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Segment {
    #[default]
    None,
    Fs,
    Gs,
}

/// A memory operand.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Mem {
    pub segment: Segment,
    pub base: Option<Reg>,
    pub index: Option<Reg>,
    pub scale_log2: u8,
    /// Whether the address is cut to 32 bits.
    pub narrow: bool,
    pub displacement: i32,
}

impl Mem {
    pub fn at(base: Reg, displacement: i32) -> Self {
        Self { base: Some(base), displacement, ..Self::default() }
    }

    pub fn sum(base: Reg, index: Reg) -> Self {
        Self { index: Some(index), ..Self::at(base, 0) }
    }

    /// A field of the context.
    pub fn slot(offset: i32) -> Self {
        Self { segment: Segment::Gs, displacement: offset, ..Self::default() }
    }

    /// Such a field is addressed relative to `eip`, which wraps at 32 bits and so reaches any offset. Zen forwards a
    /// store to a load at no cost in that form, but takes seven cycles if the address is absolute.
    fn is_plain_slot(self) -> bool {
        self.segment == Segment::Gs && self.registers() == 0
    }

    /// Where the guest's value of `register` is kept while it is borrowed.
    pub fn home_of(register: Reg) -> Self {
        Self::slot(8 * i32::from(register.0))
    }

    pub fn based(self, base: Reg) -> Self {
        Self { base: Some(base), ..self }
    }

    /// The element at `index` of the table of addresses that starts here.
    pub fn element(self, index: Reg) -> Self {
        Self { index: Some(index), scale_log2: 3, ..self }
    }

    pub fn registers(self) -> u16 {
        self.base.map_or(0, Reg::bit) | self.index.map_or(0, Reg::bit)
    }
}

/// What the `r/m` field names.
#[derive(Clone, Copy)]
pub enum Operand {
    Register(Reg),
    Memory(Mem),
    /// An address in reach of `rip`.
    Near(u64),
}

impl From<Reg> for Operand {
    fn from(register: Reg) -> Self {
        Self::Register(register)
    }
}

impl From<Mem> for Operand {
    fn from(memory: Mem) -> Self {
        Self::Memory(memory)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Width {
    Dword,
    Qword,
}

/// An arithmetic operation, by its number in the encoding.
#[derive(Clone, Copy)]
pub enum Alu {
    Add = 0,
    Or = 1,
    And = 4,
    Sub = 5,
    Cmp = 7,
}

/// A condition, by its number in the encoding.
#[derive(Clone, Copy)]
pub struct Condition(pub u8);

impl Condition {
    pub const OVERFLOW: Self = Self(0);
    pub const BELOW: Self = Self(2);
    pub const EQUAL: Self = Self(4);
    pub const NOT_EQUAL: Self = Self(5);
    pub const ABOVE: Self = Self(7);

    pub fn negated(self) -> Self {
        Self(self.0 ^ 1)
    }
}

pub const JUMP_SIZE: u64 = 5;
pub const BRANCH_SIZE: u64 = 6;
const CACHE_LINE: u64 = 64;
const NOPS: [&[u8]; 6] =
    [&[], &[0x90], &[0x66, 0x90], &[0x0f, 0x1f, 0], &[0x0f, 0x1f, 0x40, 0], &[0x0f, 0x1f, 0x44, 0, 0]];

/// Appends to an area of the code cache. Its owner checks for room before each translation.
pub struct Assembler {
    pub at: u64,
}

impl Assembler {
    #[inline(always)]
    pub fn bytes(&mut self, bytes: &[u8]) {
        // SAFETY: the area is writable and has room, and no thread runs this part of it yet.
        unsafe { std::ptr::copy_nonoverlapping(bytes.as_ptr(), self.at as *mut u8, bytes.len()) };
        self.at += bytes.len() as u64;
    }

    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        self.bytes(&[byte]);
    }

    /// Any instruction with a ModRM byte. `reg` is a register's number or an extension of the opcode.
    #[inline(always)]
    fn encode(&mut self, width: Width, opcode: &[u8], reg: u8, operand: impl Into<Operand>, immediate: &[u8]) {
        let operand = operand.into();
        let high = |register: Option<Reg>| register.map_or(0, |register| register.0 >> 3);
        let extension = match operand {
            Operand::Register(register) => register.0 >> 3,
            Operand::Near(_) => 0,
            Operand::Memory(memory) => {
                match memory.segment {
                    Segment::None => {}
                    Segment::Fs => self.byte(0x64),
                    Segment::Gs => self.byte(0x65),
                }
                if memory.narrow || memory.is_plain_slot() {
                    self.byte(0x67);
                }
                high(memory.index) << 1 | high(memory.base)
            }
        };
        let rex = u8::from(width == Width::Qword) << 3 | (reg >> 3) << 2 | extension;
        if rex != 0 {
            self.byte(0x40 | rex);
        }
        self.bytes(opcode);
        let reg = (reg & 7) << 3;
        match operand {
            Operand::Register(register) => self.byte(0xc0 | reg | register.0 & 7),
            Operand::Near(address) => {
                self.byte(reg | 5);
                self.relative(address.wrapping_sub(immediate.len() as u64));
            }
            Operand::Memory(memory) if memory.is_plain_slot() => {
                self.byte(reg | 5);
                self.relative((memory.displacement as u64).wrapping_sub(immediate.len() as u64));
            }
            Operand::Memory(memory) => self.memory_operand(reg, memory),
        }
        self.bytes(immediate);
    }

    #[inline(always)]
    fn memory_operand(&mut self, reg: u8, memory: Mem) {
        let index = memory.scale_log2 << 6 | memory.index.map_or(4, |index| index.0 & 7) << 3;
        let Some(base) = memory.base.map(|base| base.0 & 7) else {
            self.bytes(&[reg | 4, index | 5]);
            return self.bytes(&memory.displacement.to_le_bytes());
        };
        let mode = match memory.displacement {
            0 if base != 5 => 0x00,
            -128..128 => 0x40,
            _ => 0x80,
        };
        if memory.index.is_some() || base == 4 {
            self.bytes(&[mode | reg | 4, index | base]);
        } else {
            self.byte(mode | reg | base);
        }
        match mode {
            0x00 => {}
            0x40 => self.byte(memory.displacement as u8),
            _ => self.bytes(&memory.displacement.to_le_bytes()),
        }
    }

    #[inline(always)]
    fn relative(&mut self, target: u64) {
        self.bytes(&(target.wrapping_sub(self.at + 4) as u32).to_le_bytes());
    }

    #[inline]
    pub fn load(&mut self, width: Width, to: Reg, from: impl Into<Operand>) {
        self.encode(width, &[0x8b], to.0, from, &[]);
    }

    pub fn copy(&mut self, to: Reg, from: Reg) {
        self.load(Width::Qword, to, from);
    }

    #[inline]
    pub fn store(&mut self, width: Width, to: Mem, from: Reg) {
        self.encode(width, &[0x89], from.0, to, &[]);
    }

    #[inline]
    pub fn store_dword(&mut self, to: Mem, value: u32) {
        self.encode(Width::Dword, &[0xc7], 0, to, &value.to_le_bytes());
    }

    pub fn constant(&mut self, to: Reg, value: u64) {
        if let Ok(value) = u32::try_from(value) {
            self.bytes(&[0x40 | to.0 >> 3, 0xb8 | to.0 & 7]);
            self.bytes(&value.to_le_bytes());
        } else if let Ok(value) = i32::try_from(value as i64) {
            self.encode(Width::Qword, &[0xc7], 0, to, &value.to_le_bytes());
        } else {
            self.bytes(&[0x48 | to.0 >> 3, 0xb8 | to.0 & 7]);
            self.bytes(&value.to_le_bytes());
        }
    }

    /// Whether the next instruction can name `address` relative to `rip`.
    pub fn reaches(&self, address: u64) -> bool {
        address.abs_diff(self.at) < (1 << 31) - CACHE_LINE
    }

    /// A constant that may be near.
    pub fn address(&mut self, to: Reg, value: u64) {
        if self.reaches(value) { self.lea(to, Operand::Near(value)) } else { self.constant(to, value) }
    }

    #[inline]
    pub fn lea(&mut self, to: Reg, of: impl Into<Operand>) {
        self.encode(Width::Qword, &[0x8d], to.0, of, &[]);
    }

    /// Zero-extends the low byte of `from`, which must be `r8` or above.
    pub fn low_byte(&mut self, to: Reg, from: Reg) {
        self.encode(Width::Dword, &[0x0f, 0xb6], to.0, from, &[]);
    }

    pub fn low_word(&mut self, to: Reg, from: Reg) {
        self.encode(Width::Dword, &[0x0f, 0xb7], to.0, from, &[]);
    }

    #[inline]
    pub fn alu(&mut self, operation: Alu, to: Reg, with: impl Into<Operand>) {
        self.encode(Width::Qword, &[(operation as u8) << 3 | 3], to.0, with, &[]);
    }

    #[inline]
    pub fn alu_constant(&mut self, operation: Alu, width: Width, to: impl Into<Operand>, value: i32) {
        match i8::try_from(value) {
            Ok(small) => self.encode(width, &[0x83], operation as u8, to, &[small as u8]),
            Err(_) => self.encode(width, &[0x81], operation as u8, to, &value.to_le_bytes()),
        }
    }

    pub fn compare_dword(&mut self, register: Reg, with: Mem) {
        self.encode(Width::Dword, &[0x3b], register.0, with, &[]);
    }

    /// Adds to the low byte of `to`, which must be `rax` to `rbx`.
    pub fn add_byte(&mut self, to: Reg, from: Mem) {
        self.encode(Width::Dword, &[0x02], to.0, from, &[]);
    }

    pub fn alu_byte(&mut self, operation: Alu, to: Mem, value: u8) {
        self.encode(Width::Dword, &[0x80], operation as u8, to, &[value]);
    }

    pub fn test_byte(&mut self, memory: Mem, mask: u8) {
        self.encode(Width::Dword, &[0xf6], 0, memory, &[mask]);
    }

    pub fn store_byte(&mut self, to: Mem, value: u8) {
        self.encode(Width::Dword, &[0xc6], 0, to, &[value]);
    }

    /// Zeroes eight bytes.
    pub fn clear(&mut self, memory: Mem) {
        self.encode(Width::Qword, &[0xc7], 0, memory, &[0; 4]);
    }

    /// Compares one, two or four bytes.
    pub fn compare_bytes(&mut self, memory: Mem, expected: &[u8]) {
        if expected.len() == 2 {
            self.byte(0x66);
        }
        self.encode(Width::Dword, &[0x80 | u8::from(expected.len() > 1)], Alu::Cmp as u8, memory, expected);
    }

    #[inline]
    pub fn increment(&mut self, what: impl Into<Operand>) {
        self.encode(Width::Qword, &[0xff], 0, what, &[]);
    }

    pub fn negate(&mut self, register: Reg) {
        self.encode(Width::Qword, &[0xf7], 3, register, &[]);
    }

    pub fn shift_left(&mut self, register: Reg, bits: u8) {
        self.encode(Width::Qword, &[0xc1], 4, register, &[bits]);
    }

    pub fn shift_right(&mut self, register: Reg, bits: u8) {
        self.encode(Width::Qword, &[0xc1], 5, register, &[bits]);
    }

    pub fn exchange(&mut self, a: Reg, b: Reg) {
        self.encode(Width::Qword, &[0x87], a.0, b, &[]);
    }

    pub fn set_if(&mut self, condition: Condition, byte: impl Into<Operand>) {
        self.encode(Width::Dword, &[0x0f, 0x90 | condition.0], 0, byte, &[]);
    }

    /// `lahf; seto al`
    pub fn flags_to_rax(&mut self) {
        self.byte(0x9f);
        self.set_if(Condition::OVERFLOW, Reg::RAX);
    }

    /// `add al, 0x7f; sahf`
    pub fn flags_from_rax(&mut self) {
        self.bytes(&[0x04, 0x7f, 0x9e]);
    }

    pub fn push(&mut self, from: impl Into<Operand>) {
        self.encode(Width::Dword, &[0xff], 6, from, &[]);
    }

    pub fn pop(&mut self, to: Mem) {
        self.encode(Width::Dword, &[0x8f], 0, to, &[]);
    }

    pub fn call(&mut self, target: u64) {
        self.byte(0xe8);
        self.relative(target);
    }

    pub fn ret(&mut self, popped: u16) {
        match popped.to_le_bytes() {
            [0, 0] => self.byte(0xc3),
            [low, high] => self.bytes(&[0xc2, low, high]),
        }
    }

    pub fn jump(&mut self, target: u64) {
        self.byte(0xe9);
        self.relative(target);
    }

    pub fn jump_through(&mut self, pointer: impl Into<Operand>) {
        self.encode(Width::Dword, &[0xff], 4, pointer, &[]);
    }

    pub fn branch(&mut self, condition: Condition, target: u64) {
        self.bytes(&[0x0f, 0x80 | condition.0]);
        self.relative(target);
    }

    /// Jumps without using the flags.
    pub fn jump_unless_rcx_is_zero(&mut self, target: u64) {
        self.bytes(&[0xe3, JUMP_SIZE as u8]);
        self.jump(target);
    }

    /// The same with `loop`, which reaches only the jump that the following `nop` hides in its operand.
    pub fn jump_unless_rcx_is_one(&mut self, target: u64) {
        self.bytes(&[0xe2, 3, 0x0f, 0x1f, 0x84]);
        self.jump(target);
    }

    /// Makes the jump or branch that ends at `end` come here.
    pub fn land(&mut self, end: u64) {
        Self { at: end - 4 }.relative(self.at);
    }

    pub fn nop(&mut self, length: u64) {
        let first = length.min(5);
        self.bytes(NOPS[first as usize]);
        if length > first {
            self.nop(length - first);
        }
    }

    /// Pads so that each of these parts of what follows, as an offset and a length, can be patched in one store.
    pub fn keep_patchable(&mut self, parts: &[(u64, u64)]) {
        let fits = |at: u64| parts.iter().all(|(offset, length)| (at + offset) % CACHE_LINE + length <= CACHE_LINE);
        let padding = (0..).find(|padding| fits(self.at + padding)).unwrap_or(0);
        if padding != 0 {
            self.nop(padding);
        }
    }
}

/// Overwrites code that other threads may be running. They see all of the change or none, if it is in one cache line.
fn patch(at: u64, bytes: &[u8]) {
    let start =
        if at % CACHE_LINE + bytes.len() as u64 <= CACHE_LINE { at.min((at | (CACHE_LINE - 1)) - 7) } else { at };
    // SAFETY: the bytes are in the code cache, which only the holder of its lock writes.
    unsafe {
        let mut word = (start as *const [u8; 8]).read();
        word[(at - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        std::arch::asm!("mov [{}], {}", in(reg) start, in(reg) u64::from_le_bytes(word), options(nostack));
    }
}

/// Redirects the jump or branch that ends at `end`.
pub fn retarget(end: u64, target: u64) {
    patch(end - 4, &(target.wrapping_sub(end) as u32).to_le_bytes());
}

/// Where the jump or branch that ends at `end` goes.
pub fn target_of(end: u64) -> u64 {
    // SAFETY: the bytes are in the code cache.
    end.wrapping_add_signed(unsafe { ((end - 4) as *const i32).read_unaligned() }.into())
}

/// Replaces the instruction at `at` with a jump.
pub fn overwrite_with_jump(at: u64, target: u64) {
    let [a, b, c, d] = (target.wrapping_sub(at + JUMP_SIZE) as u32).to_le_bytes();
    patch(at, &[0xe9, a, b, c, d]);
}

/// Turns the jump that ends at `end`, and goes there, into a `nop`, if one store can do that.
pub fn skip_jump(end: u64) {
    let start = end - JUMP_SIZE;
    if start % CACHE_LINE + JUMP_SIZE <= CACHE_LINE {
        patch(start, NOPS[JUMP_SIZE as usize]);
    }
}

/// An address in the table that translated code jumps through.
fn table_entry(at: u64) -> &'static AtomicU64 {
    // SAFETY: the entry is aligned, and the table is never unmapped.
    unsafe { AtomicU64::from_ptr(at as *mut u64) }
}

pub fn read_entry(at: u64) -> u64 {
    table_entry(at).load(Ordering::Relaxed)
}

pub fn write_entry(at: u64, value: u64) {
    table_entry(at).store(value, Ordering::Release);
}
