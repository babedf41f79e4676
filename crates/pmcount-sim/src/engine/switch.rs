//! The few routines in assembly: into and out of translated code, and those that a signal handler must recognise.

use std::arch::{asm, global_asm};
use std::mem::offset_of;
use std::ops::Range;

use super::context::{Context, VectorState, slot};
use super::sys::{self, Errno, SysResult};
use super::vectors::{Movable, Vectors};

pub const ARCH_SET_GS: u64 = 0x1001;
pub const ARCH_SET_FS: u64 = 0x1002;
pub const ARCH_GET_FS: u64 = 0x1003;
pub const ARCH_GET_GS: u64 = 0x1004;

/// A signal came first, and the system call was not made.
pub const NOT_STARTED: Errno = Errno(512);
/// A signal interrupted the system call, which must be made again after the handler.
pub const RESTART: Errno = Errno(513);

global_asm!(
    r"
.macro pmcount_sim_label name
    .globl pmcount_sim_\name
    .hidden pmcount_sim_\name
pmcount_sim_\name:
.endm

.macro pmcount_sim_move stores, instruction, register, offset
    .if \stores
    \instruction [rdi + \offset], \register
    .else
    \instruction \register, [rdi + \offset]
    .endif
.endm

// Between the processor and the `Vectors` at rdi.
.macro pmcount_sim_move_vectors stores
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
    pmcount_sim_move \stores, movaps, xmm\n, ({low}+16*\n)
    .endr
    cmp byte ptr [rdi + {movable}], {avx512}
    jne 9f
    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31
    pmcount_sim_move \stores, vmovdqa64, zmm\n, ({high}+64*(\n-16))
    .endr
    .irp n, 0, 1, 2, 3, 4, 5, 6, 7
    pmcount_sim_move \stores, kmovq, k\n, ({masks}+8*\n)
    .endr
9:
.endm

.text
.p2align 4
.Lpmcount_sim_load_moved:
    vzeroupper
    ldmxcsr [rdi + {mxcsr}]
    pmcount_sim_move_vectors 0
    ret

pmcount_sim_label gather_moved
    call .Lpmcount_sim_load_moved
.Lpmcount_sim_save_state:
    mov eax, {components}
    xor edx, edx
    xsave64 [rdi]
    test byte ptr [rdi + {header}], 4
    jz 2f
    vzeroupper
2:  ret

.p2align 4
pmcount_sim_label enter
    .irp register, rbx, rbp, r12, r13, r14, r15
    push \register
    .endr
    mov gs:[{host_stack}], rsp
    mov rdi, gs:[{this}]
    add rdi, {vectors}
    cmp byte ptr [rdi + {were_moved}], 0
    je 2f
    call .Lpmcount_sim_load_moved
    jmp 3f
2:  mov eax, {components}
    xor edx, edx
    xrstor64 [rdi]
3:  push qword ptr gs:[{flags}]
    popfq
    .set .Lslot, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov \register, gs:[.Lslot]
    .set .Lslot, .Lslot + 8
    .endr
    jmp qword ptr gs:[{gate}]

.p2align 4
pmcount_sim_label leave
    .set .Lslot, 0
    .irp register, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
    mov gs:[.Lslot], \register
    .set .Lslot, .Lslot + 8
    .endr
    mov rsp, gs:[{host_stack}]
    pushfq
    pop rax
    mov gs:[{flags}], rax
    test eax, {unusual_flags}
    jz 2f
    push 2
    popfq
2:  mov rdi, gs:[{this}]
    add rdi, {vectors}
    cmp byte ptr [rdi + {movable}], {none}
    je 4f
    mov ecx, 1
    xgetbv
    test al, {upper_halves}
    setz byte ptr [rdi + {were_moved}]
    jz 5f
4:  call .Lpmcount_sim_save_state
    jmp 3f
5:  stmxcsr [rdi + {mxcsr}]
    pmcount_sim_move_vectors 1
3:  .irp register, r15, r14, r13, r12, rbp, rbx
    pop \register
    .endr
    ret

pmcount_sim_label syscall
    mov rax, rdi
    mov rdi, [rsi]
    mov rdx, [rsi + 16]
    mov r10, [rsi + 24]
    mov r8, [rsi + 32]
    mov r9, [rsi + 40]
    mov rsi, [rsi + 8]
    xor ecx, ecx
pmcount_sim_label syscall_check
    cmp dword ptr gs:[{attention}], 0
    jne 4f
    syscall
pmcount_sim_label syscall_done
    ret
4:  mov rax, -{not_started}
    ret

pmcount_sim_label copy
    mov rcx, rdx
pmcount_sim_label copy_moves
    rep movsb
pmcount_sim_label copy_done
    mov rax, rcx
    ret

pmcount_sim_label restorer
    mov eax, {sigreturn}
    syscall
",
    host_stack = const slot!(host_stack),
    vectors = const slot!(vectors),
    this = const slot!(this),
    low = const offset_of!(Vectors, low),
    high = const offset_of!(Vectors, high),
    masks = const offset_of!(Vectors, masks),
    mxcsr = const offset_of!(Vectors, mxcsr),
    movable = const offset_of!(Vectors, movable),
    were_moved = const offset_of!(Vectors, were_moved),
    none = const Movable::None as u8,
    avx512 = const Movable::Avx512 as u8,
    // Of the ymm and of the zmm registers.
    upper_halves = const 1 << 2 | 1 << 6,
    flags = const slot!(flags),
    gate = const slot!(gate),
    attention = const slot!(attention),
    components = const VectorState::COMPONENTS,
    header = const VectorState::HEADER,
    // Direction and alignment check.
    unusual_flags = const 1 << 10 | 1 << 18,
    not_started = const NOT_STARTED.0,
    sigreturn = const libc::SYS_rt_sigreturn,
);

unsafe extern "C" {
    fn pmcount_sim_enter();
    fn pmcount_sim_leave();
    fn pmcount_sim_gather_moved(vectors: *const u8);
    fn pmcount_sim_syscall(number: i64, arguments: &[u64; 6]) -> u64;
    fn pmcount_sim_syscall_check();
    fn pmcount_sim_syscall_done();
    fn pmcount_sim_copy(to: u64, from: u64, length: usize) -> usize;
    fn pmcount_sim_copy_moves();
    fn pmcount_sim_copy_done();
    fn pmcount_sim_restorer();
}

fn address(label: unsafe extern "C" fn()) -> u64 {
    label as usize as u64
}

/// Saves every register to the context and returns from [`run`].
pub fn leave_address() -> u64 {
    address(pmcount_sim_leave)
}

/// Where the engine's signal handler returns to.
pub fn restorer_address() -> u64 {
    address(pmcount_sim_restorer)
}

/// From the check for signals up to the end of the `syscall` instruction.
pub fn syscall_window() -> Range<u64> {
    address(pmcount_sim_syscall_check)..address(pmcount_sim_syscall_done)
}

/// The instruction of [`copy`] that may fault, and the next.
pub fn copy_window() -> Range<u64> {
    address(pmcount_sim_copy_moves)..address(pmcount_sim_copy_done)
}

/// The calling thread's context.
///
/// # Safety
/// The thread has installed one, which outlives the reference.
#[inline(always)]
pub unsafe fn current<'a>() -> &'a Context {
    let this: *const Context;
    // SAFETY: up to the caller.
    unsafe {
        asm!("mov {}, gs:[{}]", out(reg) this, const slot!(this), options(nostack, readonly, preserves_flags));
        &*this
    }
}

#[inline(always)]
pub fn read_fs(context: &Context) -> u64 {
    let mut base = 0;
    // SAFETY: either way only `base` is written.
    unsafe {
        if context.has_fsgsbase.get() {
            asm!("rdfsbase {}", out(reg) base, options(nostack, preserves_flags));
        } else {
            let _ = sys::syscall(libc::SYS_arch_prctl, [ARCH_GET_FS, sys::address_of_mut(&mut base)]);
        }
    }
    base
}

/// # Safety
/// No thread-local storage may be used until the host's base is back.
#[inline(always)]
pub unsafe fn write_fs(context: &Context, base: u64) {
    // SAFETY: up to the caller.
    unsafe {
        if context.has_fsgsbase.get() {
            asm!("wrfsbase {}", in(reg) base, options(nostack, preserves_flags));
        } else {
            let _ = sys::syscall(libc::SYS_arch_prctl, [ARCH_SET_FS, base]);
        }
    }
}

/// Runs translated code from `entry` until it needs the engine.
///
/// # Safety
/// `context` is installed and `entry` is the start of a live translation.
#[inline(never)]
pub unsafe fn run(context: &Context, entry: u64) {
    context.resume.set(entry);
    // SAFETY: up to the caller; nothing here uses thread-local storage.
    unsafe {
        write_fs(context, context.fs.get());
        pmcount_sim_enter();
        if context.has_fsgsbase.get() {
            context.fs.set(read_fs(context));
        }
        write_fs(context, context.host_fs.get());
    }
}

/// Fills in `state` from the registers that were moved one by one.
pub fn gather_moved(vectors: &Vectors) {
    // SAFETY: it writes to a cell, and to registers that no caller expects kept. This processor has moved them before.
    unsafe { pmcount_sim_gather_moved(std::ptr::from_ref(vectors).cast()) }
}

/// Makes a system call unless a signal awaits delivery, with no gap between the check and the call.
///
/// # Safety
/// As for [`sys::syscall`], on a thread with a context.
pub unsafe fn interruptible_syscall(number: i64, arguments: &[u64; 6]) -> SysResult {
    // SAFETY: up to the caller.
    sys::result_of(unsafe { pmcount_sim_syscall(number, arguments) })
}

/// Copies until done or a fault, and gives the number of bytes copied.
///
/// # Safety
/// The engine's signal handler is installed, and nothing of Rust's is overwritten unexpectedly.
pub unsafe fn copy(to: u64, from: u64, length: usize) -> usize {
    // SAFETY: up to the caller.
    length - unsafe { pmcount_sim_copy(to, from, length) }
}
