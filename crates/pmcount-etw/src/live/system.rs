//! What is needed of Windows apart from tracing.

use std::ffi::{CStr, OsStr, c_void};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use windows_sys::Win32::Foundation::{FILETIME, HANDLE};
use windows_sys::Win32::Security as security;
use windows_sys::Win32::Storage::FileSystem::QueryDosDeviceW;
use windows_sys::Win32::System::LibraryLoader as loader;
use windows_sys::Win32::System::SystemInformation::{GROUP_AFFINITY, GetSystemDirectoryW};
use windows_sys::Win32::System::Threading as threading;

/// NUL-terminated UTF-16.
pub fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

pub fn from_wide(units: &[u16]) -> String {
    String::from_utf16_lossy(units.split(|&unit| unit == 0).next().unwrap_or_default())
}

/// A function of a library that is already loaded. For those that Wine lacks, which must not be imported.
///
/// # Safety
/// `F` must be the function's pointer type.
pub unsafe fn export<F: Copy>(library: &CStr, name: &CStr) -> Option<F> {
    // SAFETY: both names are NUL-terminated, and the caller vouches for the type.
    unsafe {
        let module = loader::GetModuleHandleA(library.as_ptr().cast());
        let function = if module.is_null() { None } else { loader::GetProcAddress(module, name.as_ptr().cast()) };
        function.map(|function| std::mem::transmute_copy(&function))
    }
}

/// # Safety
/// `handle` is null, or open and nobody else's to close.
unsafe fn owned(handle: HANDLE) -> Option<OwnedHandle> {
    // SAFETY: the caller's promise.
    (!handle.is_null()).then(|| unsafe { OwnedHandle::from_raw_handle(handle) })
}

fn token(access: u32) -> Option<OwnedHandle> {
    let mut token = null_mut();
    // SAFETY: the call writes a new handle or leaves the null.
    unsafe {
        threading::OpenProcessToken(threading::GetCurrentProcess(), access, &mut token);
        owned(token)
    }
}

/// Whether the process runs with administrator rights.
pub fn is_elevated() -> bool {
    let (mut elevated, mut length) = (0u32, 0);
    token(security::TOKEN_QUERY).is_some_and(|token| {
        let answer = (&raw mut elevated).cast::<c_void>();
        // SAFETY: the answer is one u32.
        unsafe {
            security::GetTokenInformation(token.as_raw_handle(), security::TokenElevation, answer, 4, &mut length)
        };
        elevated != 0
    })
}

/// Whether the process is ending and its other threads are gone, perhaps with locks held, as when the exit handlers
/// of a DLL run. The trace is then left to its keeper.
pub fn is_being_torn_down() -> bool {
    // SAFETY: that is the function's signature.
    let ask = unsafe { export::<extern "system" fn() -> u8>(c"ntdll.dll", c"RtlDllShutdownInProgress") };
    ask.is_some_and(|ask| ask() != 0)
}

/// Keeps the DLL that this code may be in loaded for ever, since threads are about to run in it.
pub fn pin_module() {
    let flags = loader::GET_MODULE_HANDLE_EX_FLAG_PIN | loader::GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    // SAFETY: with these flags the name is any address in the module.
    unsafe { loader::GetModuleHandleExW(flags, pin_module as *const u16, &mut null_mut()) };
}

/// Switches on the right to profile, if the account has it. If not, the call that needs it says so.
pub fn enable_profiling() {
    let Some(token) = token(security::TOKEN_ADJUST_PRIVILEGES) else { return };
    let mut wanted = security::TOKEN_PRIVILEGES { PrivilegeCount: 1, ..Default::default() };
    wanted.Privileges[0].Attributes = security::SE_PRIVILEGE_ENABLED;
    // SAFETY: the pointers are to live values of the right types, or null where that is allowed.
    unsafe {
        security::LookupPrivilegeValueW(null(), security::SE_SYSTEM_PROFILE_NAME, &mut wanted.Privileges[0].Luid);
        security::AdjustTokenPrivileges(token.as_raw_handle(), 0, &wanted, 0, null_mut(), null_mut());
    }
}

/// When the process was created, which tells it from others with its id. `Ok(None)` if it is not running.
pub fn creation_time(pid: u32) -> std::io::Result<Option<u64>> {
    let access = threading::PROCESS_QUERY_LIMITED_INFORMATION | threading::PROCESS_SYNCHRONIZE;
    // SAFETY: the call gives a new handle or null.
    let Some(process) = (unsafe { owned(threading::OpenProcess(access, 0, pid)) }) else {
        let error = std::io::Error::last_os_error();
        return if error.kind() == std::io::ErrorKind::InvalidInput { Ok(None) } else { Err(error) };
    };
    let [mut created, mut exited, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the handle is open, and each pointer is to a FILETIME.
    let has_ended = unsafe {
        threading::GetProcessTimes(process.as_raw_handle(), &mut created, &mut exited, &mut kernel, &mut user);
        threading::WaitForSingleObject(process.as_raw_handle(), 0) == 0
    };
    Ok((!has_ended).then_some(u64::from(created.dwHighDateTime) << 32 | u64::from(created.dwLowDateTime)))
}

/// Whether it is certain that no process with this id is running.
pub fn has_ended(pid: u32) -> bool {
    matches!(creation_time(pid), Ok(None))
}

/// Makes `name` exist for other processes until the last such handle is closed, however its process ends.
pub fn hold_name(name: &str) -> Option<OwnedHandle> {
    // SAFETY: the name is NUL-terminated, and the call gives a new handle or null.
    unsafe { owned(threading::CreateEventW(null(), 1, 0, wide(name).as_ptr())) }
}

pub fn is_name_held(name: &str) -> bool {
    // SAFETY: as in `hold_name`.
    unsafe { owned(threading::OpenEventW(threading::SYNCHRONIZATION_SYNCHRONIZE, 0, wide(name).as_ptr())) }.is_some()
}

pub fn system_folder() -> PathBuf {
    let mut path = [0; 512];
    // SAFETY: the length is the buffer's.
    unsafe { GetSystemDirectoryW(path.as_mut_ptr(), path.len() as u32) };
    from_wide(&path).into()
}

/// `C:\x` for `\Device\HarddiskVolume3\x`, and likewise for the other ways in which the kernel names files.
pub fn drive_path(nt_path: &str) -> Option<PathBuf> {
    if let Some(rest) = nt_path.strip_prefix(r"\SystemRoot\") {
        return Some(system_folder().parent()?.join(rest));
    }
    let drives = ('A'..='Z').map(|letter| {
        let (drive, mut device) = (format!("{letter}:"), [0; 512]);
        // SAFETY: the name is NUL-terminated and the length is the buffer's.
        unsafe { QueryDosDeviceW(wide(&drive).as_ptr(), device.as_mut_ptr(), device.len() as u32) };
        (from_wide(&device), drive)
    });
    let others = [(r"\??\", ""), (r"\Device\Mup\", r"\\")].map(|(from, to)| (from.to_owned(), to.to_owned()));
    let drives = drives.filter(|(device, _)| !device.is_empty()).map(|(device, drive)| (device + r"\", drive + r"\"));
    drives.chain(others).find_map(|(from, to)| Some((to + nt_path.strip_prefix(&from)?).into()))
}

/// The processor group and the number in it of each logical CPU, in the order in which events count them.
pub fn cpus() -> Vec<(u16, u8)> {
    // SAFETY: neither call has a precondition.
    let of_group = |group| (0..unsafe { threading::GetActiveProcessorCount(group) }).map(move |cpu| (group, cpu as u8));
    // SAFETY: as above.
    (0..unsafe { threading::GetActiveProcessorGroupCount() }).flat_map(of_group).collect()
}

/// Binds the calling thread to one of [`cpus`].
pub fn move_to((group, cpu): (u16, u8)) -> bool {
    let affinity = GROUP_AFFINITY { Mask: 1 << cpu, Group: group, Reserved: [0; 3] };
    // SAFETY: the pseudo-handle is always valid, and the previous affinity is optional.
    unsafe { threading::SetThreadGroupAffinity(threading::GetCurrentThread(), &affinity, null_mut()) != 0 }
}

/// Runs the calling thread on each CPU in turn, ahead of the ordinary threads there.
pub fn visit_all_cpus() {
    // SAFETY: the pseudo-handle is always valid.
    unsafe { threading::SetThreadPriority(threading::GetCurrentThread(), threading::THREAD_PRIORITY_TIME_CRITICAL) };
    cpus().into_iter().for_each(|cpu| _ = move_to(cpu));
}

/// Runs `work` with the calling thread's administrator rights and privileges put aside. `None` if they cannot be.
pub fn without_rights<T>(work: impl FnOnce() -> T) -> Option<T> {
    let own = token(security::TOKEN_DUPLICATE | security::TOKEN_QUERY | security::TOKEN_IMPERSONATE)?;
    let (flags, mut restricted) = (security::DISABLE_MAX_PRIVILEGE | security::LUA_TOKEN, null_mut());
    // SAFETY: the handles are open, the lists are empty, and the first call writes a new handle or leaves the null.
    unsafe {
        security::CreateRestrictedToken(own.as_raw_handle(), flags, 0, null(), 0, null(), 0, null(), &mut restricted);
        let restricted = owned(restricted)?;
        let outcome = (security::ImpersonateLoggedOnUser(restricted.as_raw_handle()) != 0).then(work);
        security::RevertToSelf();
        outcome
    }
}
