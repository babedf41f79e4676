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
    cycle_time: u64,
    ready_time: u64,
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

    /// What the whole tree has used. Every process has faults, so zero means that no account is kept, as under Wine.
    pub fn usage(&self, command: &Child) -> Usage {
        let basic =
            self.query::<jobs::JOBOBJECT_BASIC_ACCOUNTING_INFORMATION>(jobs::JobObjectBasicAccountingInformation);
        let Some(basic) = basic.filter(|basic| basic.TotalPageFaultCount > 0) else { return Usage::default() };
        let extended = self.query::<ExtendedAccounting>(EXTENDED_ACCOUNTING).filter(|all| all.switches > 0);
        let [user, system] =
            [basic.TotalUserTime, basic.TotalKernelTime].map(|time| Duration::from_nanos(100 * time as u64));
        // Those times are whole ticks of the scheduler. On x86 the cycle time is exact, and they only divide it.
        let is_exact = cfg!(target_arch = "x86_64") && pmcount::clock::uses_counter();
        let cycles = extended.as_ref().map(|all| all.cycle_time).filter(|&cycles| is_exact && cycles > 0);
        let all = cycles.map_or(user + system, |cycles| Duration::from_secs_f64(cycles as f64 / pmcount::clock::hz()));
        let system = if system.is_zero() { system } else { all.mul_f64(system.div_duration_f64(user + system)) };
        let alone = Process::open(command.id()).ok().filter(|_| basic.TotalProcesses == 1);
        Usage {
            user: Some(all.saturating_sub(system)),
            system: Some(system),
            faults: Some(basic.TotalPageFaultCount.into()),
            switches: extended.map(|all| all.switches),
            peak_memory: alone.and_then(|process| process.usage().peak_memory),
            ..Usage::default()
        }
    }

    pub fn usage_of_nothing() -> Usage {
        let switches = Self::new().query(EXTENDED_ACCOUNTING).map(|_: ExtendedAccounting| 0);
        let faults = Process::open(std::process::id()).ok().and_then(|own| own.usage().faults).map(|_| 0);
        let time = faults.map(|_| Duration::ZERO);
        Usage { user: time, system: time, faults, switches, ..Usage::default() }
    }
}
