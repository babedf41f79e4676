//! CPU time, faults and switches on Windows, none of which needs any right.

use std::ptr::null_mut;

use pmcount_etw::live::export;
use windows_sys::Win32::Foundation::{FILETIME, HANDLE};
use windows_sys::Win32::System::Performance::HardwareCounterProfiling::PERFORMANCE_DATA;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetCurrentThread, GetProcessTimes, GetThreadTimes};
use windows_sys::Win32::System::WindowsProgramming::{QueryProcessCycleTime, QueryThreadCycleTime};

use super::Usage;
use crate::Scope;
use crate::once::Once;

fn cycle_time(scope: Scope) -> Option<u64> {
    let mut ticks = 0;
    // SAFETY: the pseudo-handles are always valid, and the pointer is to a live value.
    let succeeded = unsafe {
        match scope {
            Scope::Thread => QueryThreadCycleTime(GetCurrentThread(), &mut ticks),
            Scope::Process => QueryProcessCycleTime(GetCurrentProcess(), &mut ticks),
        }
    };
    (succeeded != 0).then_some(ticks)
}

/// On x86 "cycle time" is the time-stamp counter's ticks on a CPU. Elsewhere its unit is unknown.
fn nanoseconds_per_cycle() -> Option<f64> {
    static FACTOR: Once<Option<f64>> = Once::new();
    let is_known =
        || cfg!(target_arch = "x86_64") && crate::clock::uses_counter() && cycle_time(Scope::Thread).is_some();
    *FACTOR.get_or_init(|| is_known().then(|| 1e9 / crate::clock::hz()))
}

/// Why CPU time is only an estimate.
pub fn cpu_time_caveat() -> &'static str {
    match nanoseconds_per_cycle() {
        Some(_) => "the thread's cycle time at the rate of the time-stamp counter",
        None => "in the scheduler's ticks, usually of 15.6 ms",
    }
}

pub fn cpu_nanoseconds(scope: Scope) -> u64 {
    if let Some(factor) = nanoseconds_per_cycle() {
        return (cycle_time(scope).unwrap_or(0) as f64 * factor) as u64;
    }
    let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
    // SAFETY: the pseudo-handles are always valid, and the pointers are to live values.
    unsafe {
        match scope {
            Scope::Thread => GetThreadTimes(GetCurrentThread(), &mut created, &mut ended, &mut kernel, &mut user),
            Scope::Process => GetProcessTimes(GetCurrentProcess(), &mut created, &mut ended, &mut kernel, &mut user),
        }
    };
    [kernel, user].iter().map(|time| (u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime)) * 100).sum()
}

/// Windows tells a thread's switches and a process's faults.
pub fn usage(scope: Scope) -> Usage {
    thread_local!(static PROFILING: Option<Profiling> = Profiling::enable());
    match scope {
        Scope::Thread => {
            Usage { switches: PROFILING.try_with(|it| it.as_ref()?.switches()).ok().flatten(), faults: None }
        }
        Scope::Process => {
            let (mut memory, size) = (PROCESS_MEMORY_COUNTERS::default(), size_of::<PROCESS_MEMORY_COUNTERS>() as u32);
            // SAFETY: the pseudo-handle is always valid, and the size is that of the value.
            unsafe { K32GetProcessMemoryInfo(GetCurrentProcess(), &mut memory, size) };
            // Every process has faults, so zero means that they are not kept.
            Usage { faults: Some(memory.PageFaultCount.into()).filter(|&faults| faults > 0), switches: None }
        }
    }
}

/// The kernel keeps a profiled thread's figures in user memory, so reading them is no system call.
struct Profiling {
    handle: HANDLE,
    read: unsafe extern "system" fn(HANDLE, u32, *mut PERFORMANCE_DATA) -> u32,
    disable: unsafe extern "system" fn(HANDLE) -> u32,
}

/// The flag for the scheduler's figures, in both calls, and the version of their structure.
const DISPATCH: u32 = 1;
const VERSION: u8 = 1;

impl Profiling {
    fn enable() -> Option<Self> {
        let (library, mut handle) = (c"kernel32.dll", null_mut());
        // SAFETY: the types are the functions' signatures, and the pointer is to a live value.
        unsafe {
            let enable: unsafe extern "system" fn(HANDLE, u32, u64, *mut HANDLE) -> u32 =
                export(library, c"EnableThreadProfiling")?;
            let (read, disable) =
                (export(library, c"ReadThreadProfilingData")?, export(library, c"DisableThreadProfiling")?);
            (enable(GetCurrentThread(), DISPATCH, 0, &mut handle) == 0).then(|| Self { handle, read, disable })
        }
    }

    fn switches(&self) -> Option<u64> {
        let mut data =
            PERFORMANCE_DATA { Size: size_of::<PERFORMANCE_DATA>() as u16, Version: VERSION, ..Default::default() };
        // SAFETY: the handle is this thread's, and the value says its size.
        (unsafe { (self.read)(self.handle, DISPATCH, &mut data) } == 0).then_some(data.ContextSwitchCount.into())
    }
}

impl Drop for Profiling {
    fn drop(&mut self) {
        // SAFETY: the handle is this thread's, and is not used again.
        unsafe { (self.disable)(self.handle) };
    }
}
