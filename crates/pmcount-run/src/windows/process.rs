//! What Windows tells of one process, to anyone.

use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::time::Duration;

use windows_sys::Win32::Foundation::FILETIME;
use windows_sys::Win32::System::ProcessStatus::{K32GetProcessMemoryInfo, PROCESS_MEMORY_COUNTERS};
use windows_sys::Win32::System::Threading as threading;

use crate::Usage;

#[derive(Debug)]
pub struct Process(OwnedHandle);

impl Process {
    pub fn open(id: u32) -> io::Result<Self> {
        // SAFETY: the call gives a new handle or null.
        unsafe {
            let process = threading::OpenProcess(threading::PROCESS_QUERY_LIMITED_INFORMATION, 0, id);
            if process.is_null() {
                Err(io::Error::last_os_error())
            } else {
                Ok(Self(OwnedHandle::from_raw_handle(process)))
            }
        }
    }

    /// Its own, without its children's. Zeros that no process can have are figures that the system does not keep.
    pub fn usage(&self) -> Usage {
        let [mut created, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        let mut memory = PROCESS_MEMORY_COUNTERS::default();
        // SAFETY: the handle is open, the pointers are to live values, and the size is right.
        let has_times = unsafe {
            K32GetProcessMemoryInfo(self.0.as_raw_handle(), &mut memory, size_of_val(&memory) as u32);
            threading::GetProcessTimes(self.0.as_raw_handle(), &mut created, &mut ended, &mut kernel, &mut user) != 0
        };
        let faults = Some(memory.PageFaultCount.into()).filter(|&faults| faults > 0);
        let time = |time: FILETIME| {
            let hundreds_of_nanoseconds = u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
            faults.filter(|_| has_times).map(|_| Duration::from_nanos(100 * hundreds_of_nanoseconds))
        };
        let peak_memory = Some(memory.PeakWorkingSetSize as u64).filter(|&bytes| bytes > 0);
        Usage { user: time(user), system: time(kernel), faults, peak_memory, ..Usage::default() }
    }
}
