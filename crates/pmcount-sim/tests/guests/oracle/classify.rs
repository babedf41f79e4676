//! What one instruction counts as, from its name and operands. The engine asks iced's tables; this does not.

use iced_x86::{Instruction, OpKind};
use pmcount_sim::model::{Counter, Counts};

/// These name an address without reading or writing it.
const NO_ACCESS: &[&str] = &["lea", "nop", "reservednop", "prefetch*", "clflush*", "clwb", "cldemote"];
/// With memory as their first operand, these only read it.
#[rustfmt::skip]
const READ_FIRST: &[&str] = &[
    "cmp", "cmps*", "test", "bt", "push", "call", "jmp", "mul", "imul", "div", "idiv", "ldmxcsr", "vldmxcsr", "xrstor*",
    "fxrstor*", "fld*", "fild", "fadd", "fsub*", "fmul", "fdiv*", "fcom*", "xlatb",
];
/// With memory as their first operand, these read it and write it back. All others only write it.
#[rustfmt::skip]
const MODIFY_FIRST: &[&str] = &[
    "add", "adc", "sub", "sbb", "and", "or", "xor", "inc", "dec", "neg", "not", "shl*", "shr*", "sal", "sar", "rol",
    "ror", "rcl", "rcr", "bts", "btr", "btc", "xchg", "xadd", "cmpxchg*", "xsave", "xsave64", "xsaveopt*",
];
const PUSHES: &[&str] = &["push", "pushfq", "call", "enter"];
const POPS: &[&str] = &["pop", "popfq", "ret", "leave"];
const BRANCHES: &[&str] = &["j*", "loop*", "call", "ret"];

pub fn counts(instruction: &Instruction) -> Counts {
    assert!(!instruction.is_invalid());
    let name = format!("{:?}", instruction.mnemonic()).to_lowercase();
    let is = |patterns: &[&str]| {
        patterns
            .iter()
            .any(|pattern| pattern.strip_suffix('*').map_or(name == *pattern, |start| name.starts_with(start)))
    };
    let mut counts = Counts::default();
    counts[Counter::Instructions] = 1;
    counts[Counter::Branches] = is(BRANCHES).into();
    counts[Counter::Loads] = is(POPS).into();
    counts[Counter::Stores] = is(PUSHES).into();
    for (position, kind) in instruction.op_kinds().enumerate() {
        let memory = matches!(kind, OpKind::Memory | OpKind::MemorySegRSI | OpKind::MemorySegRDI | OpKind::MemoryESRDI);
        if memory && !is(NO_ACCESS) {
            let only_reads = position > 0 || is(READ_FIRST);
            counts[Counter::Loads] += u64::from(only_reads || is(MODIFY_FIRST));
            counts[Counter::Stores] += u64::from(!only_reads);
        }
    }
    counts
}
