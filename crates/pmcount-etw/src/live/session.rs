//! Starts, controls and stops the kernel's trace session.

use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use windows_sys::Win32::Foundation::ERROR_FILENAME_EXCED_RANGE;
use windows_sys::Win32::System::Diagnostics::Etw as etw;
use windows_sys::core::GUID;

use super::keeper::Keeper;
use super::properties::{Properties, SESSION, all, control};
use super::system::wide;
use super::trace::PATIENCE;
use super::{Error, cpus, lock, name, raw, rights};

const BUFFER_KILOBYTES: u32 = 256;

/// The names of pmcount's traces on this machine, each with its process if that still runs.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(_tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// assert_eq!(live::running()[0].1, Some(std::process::id()));
/// ```
pub fn running() -> Vec<(String, Option<u32>)> {
    let describe = |session: &Properties| session.owner().map(|it| (session.name(), (!it.is_gone()).then_some(it.pid)));
    all().iter().filter_map(|session| describe(session)).collect()
}

/// Stops pmcount's traces whose process is gone, and removes their raw events. Gives the names of those stopped.
///
/// ```
/// use pmcount_etw::live;
///
/// let Ok(stopped) = live::clean_up() else { return };
/// assert!(live::running().iter().all(|(name, _)| !stopped.contains(name)));
/// ```
pub fn clean_up() -> Result<Vec<String>, Error> {
    let stopped = stop_leftovers()?;
    if running().is_empty() {
        raw::remove_raw_events();
    }
    Ok(stopped)
}

fn stop_leftovers() -> Result<Vec<String>, Error> {
    let (started, mut stopped) = (Instant::now(), Vec::new());
    // Its keeper may be stopping it too, and until that is done no other of ours can start.
    while let Some((name, _)) = running().into_iter().find(|(_, process)| process.is_none()) {
        match control(&name, Properties::new(), etw::EVENT_TRACE_CONTROL_STOP) {
            _ if started.elapsed() > PATIENCE => return Err(Error::Busy(None)),
            Ok(_) => {}
            Err(Error::Stopped) => std::thread::sleep(Duration::from_millis(10)),
            Err(error) => return Err(error),
        }
        stopped.push(name);
        stopped.dedup();
    }
    Ok(stopped)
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
        head.Wnode.Flags = etw::WNODE_FLAG_TRACED_GUID | etw::WNODE_FLAG_VERSIONED_PROPERTIES;
        head.Anonymous2.V2Control = 2;
        head.EnableFlags = flags | etw::EVENT_TRACE_FLAG_NO_SYSCONFIG;
        // The pool cannot grow while the kernel logs a switch, so it starts large.
        head.MinimumBuffers = (8 * cpus().len() as u32).max(64);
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
                let too_long = Error::File(ERROR_FILENAME_EXCED_RANGE);
                properties.file.get_mut(..file.len()).ok_or(too_long)?.copy_from_slice(&file);
            }
            None => head.LogFileNameOffset = 0,
        }

        // A keeper costs two processes, and each new thread asks again. So the usual refusals come before it.
        if !rights::is_elevated() {
            return Err(Error::NotElevated);
        }
        rights::enable_profiling();
        stop_leftovers()?;
        let owner = || running().into_iter().find_map(|(_, process)| process);
        if let Some(owner) = owner() {
            return Err(Error::Busy(Some(owner)));
        }
        let (name, mut handle) = (name::fresh(), etw::CONTROLTRACE_HANDLE::default());
        // First, so that the trace is never without one and does not take it for a measured child.
        let keeper = Keeper::start(&name);
        // SAFETY: the name is NUL-terminated, and the block is as large as it says.
        let status = unsafe { etw::StartTraceW(&mut handle, wide(&name).as_ptr(), properties.as_ptr()) };
        if let Err(error) = Error::check("StartTrace", status) {
            return Err(if matches!(error, Error::Busy(_)) { Error::Busy(owner()) } else { error });
        }
        // No other pmcount has a trace now, so any raw events are a killed one's.
        raw::remove_raw_events();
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
            raw::remove_raw_events();
        }
        stopped
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = self.stop();
    }
}
