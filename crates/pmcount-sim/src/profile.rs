//! Counts by instruction and call path.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::Counts;

/// What one program of one process did. `exec` starts another.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    /// The process.
    pub pid: u32,
    /// The program's name, as the kernel shortens it.
    pub comm: String,
    /// Where code ran. Mappings overlap if one replaced another, so a [`Location`] names its own.
    pub mappings: Vec<Mapping>,
    /// The tree of calls. A recursive call goes back to the frame that the same call made before.
    pub frames: Vec<Frame>,
    /// One for each instruction in each frame, over all threads.
    pub rows: Vec<Row>,
    /// Whether there were too many call paths to keep. Then those with less than a millionth of a thread's count
    /// lack their innermost calls. Each instruction's counts are still whole.
    pub has_shortened_paths: bool,
}

impl Profile {
    /// The calls that led to a row, innermost first.
    pub fn callers(&self, row: &Row) -> impl Iterator<Item = &Frame> {
        let frame = |index: Option<u32>| self.frames.get(index? as usize);
        std::iter::successors(frame(row.frame), move |callee| frame(callee.caller))
    }
}

/// A part of a file that was mapped.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mapping {
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// Where `start` is in the file.
    pub offset: u64,
    /// The file, `[vdso]`, or empty for the one mapping that stands for all anonymous memory.
    #[serde(with = "any_path")]
    pub path: PathBuf,
}

/// serde refuses a path that is not UTF-8, but takes any `OsString`.
mod any_path {
    use std::ffi::OsString;
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
        path.as_os_str().serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<PathBuf, D::Error> {
        OsString::deserialize(deserializer).map(PathBuf::from)
    }
}

/// An instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// An index into [`Profile::mappings`].
    pub mapping: u32,
    /// Its address in the process.
    pub address: u64,
}

/// A call, as reached by one path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Frame {
    /// The index of the call that it was made in.
    pub caller: Option<u32>,
    /// The call instruction.
    pub location: Location,
    /// The address after it.
    pub return_address: u64,
}

/// The counts of one instruction.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Row {
    /// The instruction.
    pub location: Location,
    /// The innermost call that it ran in, as an index into [`Profile::frames`], if call paths were asked for.
    pub frame: Option<u32>,
    /// What it did, and the misses that it caused.
    pub counts: Counts,
}
