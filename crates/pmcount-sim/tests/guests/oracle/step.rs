//! Single-steps a program with ptrace.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use iced_x86::{Decoder, DecoderOptions};
use pmcount_sim::model::Counts;

use super::classify;

/// The exact counts of a program that has one thread and takes no signal.
#[allow(clippy::zombie_processes, reason = "waitpid reaps it")]
pub fn count(mut command: Command) -> Counts {
    // SAFETY: between fork and exec this makes system calls and nothing else.
    unsafe {
        command.pre_exec(|| {
            libc::personality(libc::ADDR_NO_RANDOMIZE as _);
            match libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) {
                0 => Ok(()),
                _ => Err(std::io::Error::last_os_error()),
            }
        });
    }
    // The same kind of file as other runs write to, since libc treats each kind differently.
    command.stdin(Stdio::null()).stdout(tempfile::tempfile().unwrap());
    let pid = command.spawn().expect("ptrace is allowed").id() as i32;
    let mut next = next_stop(pid);
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let mut counts = Counts::default();
    while let Some(address) = next {
        let mut bytes = [0; 15];
        let length = memory.read_at(&mut bytes, address).unwrap();
        let instruction = Decoder::with_ip(64, &bytes[..length], address, DecoderOptions::NONE).decode();
        // SAFETY: a system call on our own stopped child, with no pointer.
        assert_eq!(unsafe { libc::ptrace(libc::PTRACE_SINGLESTEP, pid, 0usize, 0usize) }, 0);
        next = next_stop(pid);
        // A string instruction stops after every repetition, but counts once.
        if !(instruction.is_string_instruction() && next == Some(address)) {
            counts += classify::counts(&instruction);
        }
    }
    counts
}

/// The address of the next instruction, or nothing once the program has ended.
fn next_stop(pid: i32) -> Option<u64> {
    let mut status = 0;
    // SAFETY: `status` outlives the call.
    assert_eq!(unsafe { libc::waitpid(pid, &mut status, 0) }, pid);
    libc::WIFSTOPPED(status).then(|| {
        assert_eq!(libc::WSTOPSIG(status), libc::SIGTRAP);
        // SAFETY: reads a register of our own stopped child, into the result.
        unsafe { libc::ptrace(libc::PTRACE_PEEKUSER, pid, 8 * libc::RIP as usize, 0usize) as u64 }
    })
}
