//! What the kernel tells anyone of each logical CPU.

use std::ffi::c_void;
use std::ptr::{null, null_mut};

use windows_sys::Win32::System::SystemInformation::{
    GetLogicalProcessorInformationEx, LOGICAL_PROCESSOR_RELATIONSHIP, RelationProcessorCore, RelationProcessorPackage,
};

use crate::machine::Location;

#[link(name = "ntdll")]
unsafe extern "system" {
    fn NtQuerySystemInformation(class: i32, answer: *mut c_void, room: u32, size: *mut u32) -> i32;
    fn NtQuerySystemInformationEx(
        class: i32,
        question: *const c_void,
        length: u32,
        answer: *mut c_void,
        room: u32,
        size: *mut u32,
    ) -> i32;
    fn NtPowerInformation(level: i32, question: *const c_void, length: u32, answer: *mut c_void, room: u32) -> i32;
}

/// `SYSTEM_PROCESSOR_PERFORMANCE_INFORMATION`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct Times {
    idle: u64,
    /// Includes the idle time.
    kernel: u64,
    user: u64,
    interrupts: [u64; 3],
}

impl Times {
    pub fn busy_share_since(&self, earlier: &Self) -> Option<f64> {
        let all = (self.kernel + self.user).checked_sub(earlier.kernel + earlier.user).filter(|&all| all > 0)?;
        Some(1.0 - (self.idle.saturating_sub(earlier.idle) as f64 / all as f64).min(1.0))
    }
}

pub fn times(cpus: &[(u16, u8)]) -> Vec<Times> {
    const PROCESSOR_PERFORMANCE: i32 = 8;
    let of_group = |members: &[(u16, u8)]| {
        let (group, mut times) = (members[0].0, vec![Times::default(); members.len()]);
        let (answer, room) = (times.as_mut_ptr().cast(), size_of_val(&times[..]) as u32);
        // SAFETY: the lengths are those of the buffers. On failure the times stay zero, which gives no share.
        unsafe {
            if members.len() == cpus.len() {
                NtQuerySystemInformation(PROCESSOR_PERFORMANCE, answer, room, null_mut());
            } else {
                NtQuerySystemInformationEx(
                    PROCESSOR_PERFORMANCE,
                    (&raw const group).cast(),
                    2,
                    answer,
                    room,
                    null_mut(),
                );
            }
        }
        times
    };
    cpus.chunk_by(|one, other| one.0 == other.0).flat_map(of_group).collect()
}

/// Empty if Windows does not tell.
pub fn nominal_hz(cpus: usize) -> Vec<f64> {
    const PROCESSOR_INFORMATION: i32 = 11;
    // `PROCESSOR_POWER_INFORMATION`, whose "maximum" is the nominal frequency.
    let mut answer = vec![[0u32; 6]; cpus];
    // SAFETY: the length is that of the buffer.
    unsafe {
        NtPowerInformation(
            PROCESSOR_INFORMATION,
            null(),
            0,
            answer.as_mut_ptr().cast(),
            size_of_val(&answer[..]) as u32,
        )
    };
    // It answers for one processor group, and groups are alike.
    let known: Vec<f64> = answer.iter().map(|&[_, mhz, ..]| f64::from(mhz) * 1e6).take_while(|&hz| hz > 0.0).collect();
    known.into_iter().cycle().take(cpus).collect()
}

pub fn locations(cpus: &[(u16, u8)]) -> Vec<Location> {
    let [sockets, cores] = [RelationProcessorPackage, RelationProcessorCore].map(members);
    let locate = |(cpu, &(group, number)): (u32, &(u16, u8))| {
        let has_it = |masks: &Vec<(u16, u64)>| {
            masks.iter().any(|&(its_group, mask)| its_group == group && mask >> number & 1 == 1)
        };
        let [socket, core] = [&sockets, &cores].map(|parts| parts.iter().position(has_it).map(|index| index as u32));
        Location { socket: socket.unwrap_or(0), core: core.unwrap_or(cpu) }
    };
    (0..).zip(cpus).map(locate).collect()
}

/// For each core or socket, its CPUs as processor groups with masks.
fn members(relation: LOGICAL_PROCESSOR_RELATIONSHIP) -> Vec<Vec<(u16, u64)>> {
    let mut size = 0;
    // SAFETY: the buffer has the size that the first call asks for.
    let words = unsafe {
        GetLogicalProcessorInformationEx(relation, null_mut(), &mut size);
        let mut words = vec![0u64; (size as usize).div_ceil(8)];
        GetLogicalProcessorInformationEx(relation, words.as_mut_ptr().cast(), &mut size);
        words
    };
    // An entry has its size in the upper half of its first word, and from the fifth word on its masks and groups.
    let mut rest = &words[..];
    let next = || {
        let entry = rest.split_off(..(rest.first()? >> 32) as usize / 8)?;
        Some(entry.get(4..)?.as_chunks().0.iter().map(|&[mask, group]| (group as u16, mask)).collect())
    };
    std::iter::from_fn(next).collect()
}
