//! A trace outlives its process, and a process that is killed runs no handler. So a second process stops it.
//!
//! The keeper is Windows' own shell, waiting for a line from a pipe that only we can write to. However this process
//! ends, the kernel closes the pipe. A library therefore needs no executable of its own.

use std::io::{self, PipeWriter};
use std::os::windows::io::AsRawHandle;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{HANDLE, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::System::Threading as threading;

use super::paths::system_folder;
use super::system::{owned, wide};

/// Dropping it has the same effect, which is none if the trace has been stopped.
pub struct Keeper {
    _pipe: PipeWriter,
}

impl Keeper {
    pub fn start(trace: &str) -> Option<Self> {
        let (input, pipe) = io::pipe().ok()?;
        // It must survive our console's Ctrl-C and, if the job allows that, the end of our job.
        let apart = threading::CREATE_NO_WINDOW | threading::CREATE_NEW_PROCESS_GROUP;
        let script = format!(r"set /p line=& .\logman.exe stop {trace} -ets");
        let start = |flags| start_shell(&script, input.as_raw_handle(), flags);
        (start(apart | threading::CREATE_BREAKAWAY_FROM_JOB) || start(apart)).then_some(Self { _pipe: pipe })
    }
}

/// Runs `script` in the system folder, with no handle of ours but `input`. `Command` would hand down all that can be
/// inherited, and whoever reads our output would wait for the keeper too.
fn start_shell(script: &str, input: HANDLE, flags: u32) -> bool {
    let folder = system_folder();
    let (program, folder, mut line) = (wide(folder.join("cmd.exe")), wide(folder), wide(format!("cmd /d /c {script}")));
    let (mut start, mut started) = (threading::STARTUPINFOEXW::default(), threading::PROCESS_INFORMATION::default());
    start.StartupInfo.cb = size_of_val(&start) as u32;
    (start.StartupInfo.dwFlags, start.StartupInfo.hStdInput) = (threading::STARTF_USESTDHANDLES, input);
    let (handles, mut size) = (threading::PROC_THREAD_ATTRIBUTE_HANDLE_LIST as usize, 0);
    // SAFETY: the list has the size that the first call asks for, and it and `input` outlive its use. The texts are
    // NUL-terminated. The last call writes two new handles or leaves the nulls.
    unsafe {
        threading::InitializeProcThreadAttributeList(null_mut(), 1, 0, &mut size);
        let mut room = vec![0u64; size.div_ceil(8)];
        let list = room.as_mut_ptr().cast();
        if threading::InitializeProcThreadAttributeList(list, 1, 0, &mut size) == 0 {
            return false;
        }
        start.lpAttributeList = list;
        let (only, flags) = ((&raw const input).cast(), flags | threading::EXTENDED_STARTUPINFO_PRESENT);
        let is_started = SetHandleInformation(input, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) != 0
            && threading::UpdateProcThreadAttribute(list, 0, handles, only, size_of::<HANDLE>(), null_mut(), null())
                != 0
            && threading::CreateProcessW(
                program.as_ptr(),
                line.as_mut_ptr(),
                null(),
                null(),
                true.into(),
                flags,
                null(),
                folder.as_ptr(),
                (&raw const start).cast(),
                &mut started,
            ) != 0;
        threading::DeleteProcThreadAttributeList(list);
        drop((owned(started.hProcess), owned(started.hThread)));
        is_started
    }
}
