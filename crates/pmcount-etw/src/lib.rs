//! Hardware counts from Windows kernel traces (ETW).
//!
//! Windows lets no program read a counter, but a kernel trace can attach each CPU's counters to its context switches
//! and system calls. An [`Event`] of such a trace comes from an [`etl::File`] or, on Windows, from the `live` module.
//! [`attribution`] turns events into the counts of spans, processes and CPUs, and runs on any system.

pub mod attribution;
mod bytes;
mod earliest;
pub mod etl;
mod event;
#[cfg(windows)]
pub mod live;
mod marker;
pub mod record;
pub mod sources;

pub use bytes::Utf16;
pub use event::{Event, Hook};
pub use marker::Marker;
pub use record::Record;

/// The most counters that a trace can carry: an event's header has three bits for their number.
pub const MAX_COUNTERS: usize = 7;

/// The path under which this machine knows an image's NT path. Other systems have no drives, and keep it as it is.
pub fn dos_path(nt_path: &str) -> std::path::PathBuf {
    #[cfg(windows)]
    if let Some(path) = live::drive_path(nt_path) {
        return path;
    }
    nt_path.into()
}
