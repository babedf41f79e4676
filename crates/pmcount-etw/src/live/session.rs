//! Starts, controls and stops the kernel's trace session.

use std::mem::offset_of;
use std::path::Path;
use std::sync::Mutex;

use windows_sys::Win32::Foundation::{ERROR_MORE_DATA, ERROR_SUCCESS};
use windows_sys::Win32::System::Diagnostics::Etw as etw;
use windows_sys::core::GUID;

use super::keeper::Keeper;
use super::name::{self, Owner};
use super::system::{self, from_wide, wide};
use super::{Error, lock, pmu};
use crate::Marker;
use crate::event::{Guid, MARKER_PROVIDER};

/// Windows allows one session for each GUID, which keeps two of ours from fighting over the counters.
const SESSION: Guid = 0x2f6c0d9e_41b7_4a85_9e13_c87a55b0e3d4;
const MAX_NAME: usize = 1024;
const BUFFER_KILOBYTES: u32 = 256;

pub fn number_of(guid: &GUID) -> Guid {
    let head = u64::from(guid.data1) << 32 | u64::from(guid.data2) << 16 | u64::from(guid.data3);
    Guid::from(head) << 64 | Guid::from(u64::from_be_bytes(guid.data4))
}

/// The block that every call takes, and overwrites.
#[repr(C)]
pub struct Properties {
    pub head: etw::EVENT_TRACE_PROPERTIES_V2,
    name: [u16; MAX_NAME + 1],
    file: [u16; MAX_NAME + 1],
}

impl Properties {
    fn new() -> Box<Self> {
        let mut head = etw::EVENT_TRACE_PROPERTIES_V2::default();
        head.Wnode.BufferSize = size_of::<Self>() as u32;
        head.Wnode.Flags = etw::WNODE_FLAG_TRACED_GUID;
        (head.LoggerNameOffset, head.LogFileNameOffset) =
            (offset_of!(Self, name) as u32, offset_of!(Self, file) as u32);
        Box::new(Self { head, name: [0; _], file: [0; _] })
    }

    fn as_ptr(&mut self) -> *mut etw::EVENT_TRACE_PROPERTIES {
        std::ptr::from_mut(self).cast()
    }

    pub fn handle(&self) -> u64 {
        // SAFETY: the union's members are plain integers.
        unsafe { self.head.Wnode.Anonymous1.HistoricalContext }
    }

    pub fn name(&self) -> String {
        from_wide(&self.name)
    }

    fn owner(&self) -> Option<Owner> {
        Owner::of(&self.name()).filter(|_| number_of(&self.head.Wnode.Guid) == SESSION)
    }
}

/// Always by name: a handle is a small number that the next session of any program takes over.
fn control(name: &str, mut properties: Box<Properties>, code: u32) -> Result<Box<Properties>, Error> {
    let none = etw::CONTROLTRACE_HANDLE { Value: 0 };
    // SAFETY: the name is NUL-terminated, and the block is as large as it says.
    let status = unsafe { etw::ControlTraceW(none, wide(name).as_ptr(), properties.as_ptr(), code) };
    Error::check("ControlTrace", if status == ERROR_MORE_DATA { ERROR_SUCCESS } else { status }).map(|()| properties)
}

/// Every session that we may see, ours or not.
pub fn all() -> Vec<Box<Properties>> {
    let mut room = 64;
    loop {
        let mut blocks: Vec<_> = (0..room).map(|_| Properties::new()).collect();
        let mut pointers: Vec<_> = blocks.iter_mut().map(|block| block.as_ptr()).collect();
        let mut found = 0;
        // SAFETY: there are `room` pointers, each to a block as large as it says.
        let status = unsafe { etw::QueryAllTracesW(pointers.as_mut_ptr(), room, &mut found) };
        if status != ERROR_MORE_DATA || found <= room {
            blocks.truncate(found as usize);
            return blocks;
        }
        room = found;
    }
}

/// The names of pmcount's traces on this machine, each with its process if that still runs.
pub fn running() -> Vec<(String, Option<u32>)> {
    let describe = |session: &Properties| session.owner().map(|it| (session.name(), (!it.is_gone()).then_some(it.pid)));
    all().iter().filter_map(|session| describe(session)).collect()
}

/// Stops pmcount's traces whose process is gone, and removes their raw events. Gives the names of those stopped.
pub fn clean_up() -> Result<Vec<String>, Error> {
    let stopped = stop_leftovers()?;
    if running().is_empty() {
        pmu::remove_raw_events();
    }
    Ok(stopped)
}

fn stop_leftovers() -> Result<Vec<String>, Error> {
    let stop = |(name, _): (String, _)| match control(&name, Properties::new(), etw::EVENT_TRACE_CONTROL_STOP) {
        // Its keeper may have been quicker.
        Ok(_) | Err(Error::Stopped) => Ok(name),
        Err(error) => Err(error),
    };
    running().into_iter().filter(|(_, process)| process.is_none()).map(stop).collect()
}

/// Where a session's events go.
#[derive(Clone, Copy)]
pub enum Output<'a> {
    /// To consumers, and to a file too if one is given.
    Live(Option<&'a Path>),
    File(&'a Path),
}

/// A system logger. One that this process started is stopped when dropped.
pub struct Session {
    pub name: String,
    pub handle: u64,
    pub is_ours: bool,
    /// `None` once stopped, or if it is not ours. Policy may forbid the keeper, and then only the next start cleans up.
    stopping: Mutex<Option<Option<Keeper>>>,
}

impl Session {
    pub fn start(flags: u32, output: Output) -> Result<Self, Error> {
        let mut properties = Properties::new();
        let head = &mut properties.head;
        head.Wnode.Guid = GUID::from_u128(SESSION);
        head.Wnode.Flags |= etw::WNODE_FLAG_VERSIONED_PROPERTIES;
        head.Anonymous2.V2Control = 2;
        head.EnableFlags = flags | etw::EVENT_TRACE_FLAG_NO_SYSCONFIG;
        // The pool cannot grow while the kernel logs a switch, so it starts large.
        head.MinimumBuffers = (8 * system::cpus().len() as u32).max(64);
        (head.BufferSize, head.MaximumBuffers) = (BUFFER_KILOBYTES, head.MinimumBuffers + 256);
        let (live, file) = match output {
            Output::Live(file) => (etw::EVENT_TRACE_REAL_TIME_MODE, file),
            Output::File(file) => (0, Some(file)),
        };
        // The time-stamp counter is the only clock known to work with markers; otherwise QPC.
        head.Wnode.ClientContext = if live != 0 && cfg!(target_arch = "x86_64") { 3 } else { 1 };
        head.LogFileMode = etw::EVENT_TRACE_SYSTEM_LOGGER_MODE | live;
        match file.map(|file| wide(std::path::absolute(file).unwrap_or(file.into()))) {
            Some(file) => {
                head.LogFileMode |= etw::EVENT_TRACE_FILE_MODE_SEQUENTIAL;
                let too_long = Error::Failed("StartTrace", windows_sys::Win32::Foundation::ERROR_FILENAME_EXCED_RANGE);
                properties.file.get_mut(..file.len()).ok_or(too_long)?.copy_from_slice(&file);
            }
            None => head.LogFileNameOffset = 0,
        }

        // A keeper costs two processes, and each new thread asks again. So the usual refusals come before it.
        if !system::is_elevated() {
            return Err(Error::NotElevated);
        }
        system::enable_profiling();
        stop_leftovers()?;
        let owner = || running().into_iter().find_map(|(_, process)| process);
        if let Some(owner) = owner() {
            return Err(Error::Busy(Some(owner)));
        }
        let (name, mut handle) = (name::fresh(), etw::CONTROLTRACE_HANDLE::default());
        // First, so that the trace is never without one and does not take it for a measured child.
        let keeper = Keeper::start(&name).ok();
        // SAFETY: the name is NUL-terminated, and the block is as large as it says.
        let status = unsafe { etw::StartTraceW(&mut handle, wide(&name).as_ptr(), properties.as_ptr()) };
        if let Err(error) = Error::check("StartTrace", status) {
            return Err(if matches!(error, Error::Busy(_)) { Error::Busy(owner()) } else { error });
        }
        // No other pmcount has a trace now, so any raw events are a killed one's.
        pmu::remove_raw_events();
        Ok(Self { name, handle: handle.Value, is_ours: true, stopping: Mutex::new(Some(keeper)) })
    }

    /// Another pmcount program's session, if it is running.
    pub fn join(name: &str) -> Option<Self> {
        let properties = control(name, Properties::new(), etw::EVENT_TRACE_CONTROL_QUERY).ok()?;
        properties.owner().filter(|owner| !owner.is_gone())?;
        Some(Self { name: name.into(), handle: properties.handle(), is_ours: false, stopping: Mutex::new(None) })
    }

    pub fn has_keeper(&self) -> bool {
        matches!(*lock(&self.stopping), Some(Some(_)))
    }

    pub fn query(&self) -> Result<Box<Properties>, Error> {
        control(&self.name, Properties::new(), etw::EVENT_TRACE_CONTROL_QUERY)
    }

    pub fn flush(&self) -> Result<(), Error> {
        control(&self.name, Properties::new(), etw::EVENT_TRACE_CONTROL_FLUSH).map(drop)
    }

    /// Chooses the kernel events of a live session.
    pub fn set_flags(&self, flags: u32) -> Result<(), Error> {
        let mut properties = Properties::new();
        // An update without this mode would end live delivery.
        properties.head.LogFileMode = etw::EVENT_TRACE_REAL_TIME_MODE;
        (properties.head.EnableFlags, properties.head.LogFileNameOffset) =
            (flags | etw::EVENT_TRACE_FLAG_NO_SYSCONFIG, 0);
        control(&self.name, properties, etw::EVENT_TRACE_CONTROL_UPDATE).map(drop)
    }

    /// Stops it if it is ours, and gives its final statistics.
    pub fn stop(&self) -> Result<Box<Properties>, Error> {
        let _keeper = lock(&self.stopping).take().ok_or(Error::Stopped)?;
        let stopped = control(&self.name, Properties::new(), etw::EVENT_TRACE_CONTROL_STOP);
        // If something else stopped it, another pmcount may have started since and own the raw events.
        if running().is_empty() {
            pmu::remove_raw_events();
        }
        stopped
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}

/// Writes a marker into the session with this handle: one system call, which never blocks. Gives its status.
#[inline]
pub fn write_marker(session: u64, writer: u32, marker: Marker) -> u32 {
    #[repr(C)]
    struct Classic(etw::EVENT_TRACE_HEADER, [u8; 24]);

    let mut event = Classic(Default::default(), marker.encode(writer));
    event.0.Size = size_of::<Classic>() as u16;
    event.0.Anonymous3.Guid = GUID::from_u128(MARKER_PROVIDER);
    event.0.Anonymous4.Anonymous2.Flags = etw::WNODE_FLAG_TRACED_GUID;
    // SAFETY: the event is as large as its header says.
    unsafe { etw::TraceEvent(session, (&raw const event).cast()) }
}
