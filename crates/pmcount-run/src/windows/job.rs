//! Windows accounts for a tree of processes only if they are in a job.

use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::process::Child;
use std::ptr::{null, null_mut};
use std::time::Duration;

use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::System::JobObjects as jobs;

use super::Process;
use crate::Usage;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtResumeProcess(process: HANDLE) -> i32;
}

/// The undocumented extension of the basic accounting, as it is since Windows 10 1703.
#[repr(C)]
#[derive(Default)]
struct ExtendedAccounting {
    basic_io_and_disk: [u64; 17],
    switches: u64,
    cycles_and_ready_time: [u64; 2],
    energy: [[u64; 17]; 2],
}

const EXTENDED_ACCOUNTING: jobs::JOBOBJECTINFOCLASS = 19;

/// A job that sets no limit. `None` if the command could not be put in one.
#[derive(Debug)]
pub struct Job(Option<OwnedHandle>);

impl Job {
    fn new() -> Self {
        // SAFETY: both arguments are optional, and the call gives a new handle or null.
        let job = unsafe {
            let job = jobs::CreateJobObjectW(null(), null());
            (!job.is_null()).then(|| OwnedHandle::from_raw_handle(job))
        };
        // A command that asks for a child outside its job would otherwise fail.
        let mut limits = jobs::JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        limits.BasicLimitInformation.LimitFlags = jobs::JOB_OBJECT_LIMIT_BREAKAWAY_OK;
        let (class, size) = (jobs::JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
        if let Some(job) = &job {
            // SAFETY: the handle is open, and the size is that of the value.
            unsafe { jobs::SetInformationJobObject(job.as_raw_handle(), class, (&raw const limits).cast(), size) };
        }
        Self(job)
    }

    /// Puts a suspended command in a job of its own, and lets it run.
    pub fn adopt(command: &Child) -> Self {
        // SAFETY: the handles are open.
        unsafe {
            let assign =
                |job: &OwnedHandle| jobs::AssignProcessToJobObject(job.as_raw_handle(), command.as_raw_handle()) != 0;
            let job = Self(Self::new().0.filter(assign));
            NtResumeProcess(command.as_raw_handle());
            job
        }
    }

    fn query<T: Default>(&self, class: jobs::JOBOBJECTINFOCLASS) -> Option<T> {
        let (job, mut answer) = (self.0.as_ref()?.as_raw_handle(), T::default());
        // SAFETY: the handle is open, the size is that of the value, and each `T` here consists of integers.
        let succeeded = unsafe {
            jobs::QueryInformationJobObject(job, class, (&raw mut answer).cast(), size_of::<T>() as u32, null_mut())
        };
        (succeeded != 0).then_some(answer)
    }

    /// What the whole tree has used. Every process has faults and switches, so zero means that they are not kept, as
    /// under Wine. Only the command's own figures are then to be had, and they stand if it started no other process.
    pub fn usage(&self, command: &Child) -> Usage {
        let Some(basic) =
            self.query::<jobs::JOBOBJECT_BASIC_ACCOUNTING_INFORMATION>(jobs::JobObjectBasicAccountingInformation)
        else {
            return Usage::default();
        };
        let own = Process::open(command.id())
            .ok()
            .filter(|_| basic.TotalProcesses <= 1)
            .map(|it| it.usage())
            .unwrap_or_default();
        if basic.TotalPageFaultCount == 0 {
            return own;
        }
        let time = |hundreds_of_nanoseconds: i64| Some(Duration::from_nanos(100 * hundreds_of_nanoseconds as u64));
        Usage {
            user: time(basic.TotalUserTime),
            system: time(basic.TotalKernelTime),
            faults: Some(basic.TotalPageFaultCount.into()),
            switches: self.query(EXTENDED_ACCOUNTING).map(|all: ExtendedAccounting| all.switches).filter(|&it| it > 0),
            ..own
        }
    }

    pub fn usage_of_nothing() -> Usage {
        let switches = Self::new().query(EXTENDED_ACCOUNTING).map(|_: ExtendedAccounting| 0);
        Usage {
            user: Some(Duration::ZERO),
            system: Some(Duration::ZERO),
            faults: Some(0),
            switches,
            ..Usage::default()
        }
    }
}
