//! Lines of source code, and excerpts of the files that hold them.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use crate::Profile;
use crate::symbols::{file_name, open_regular};

/// Larger files are not shown: they are generated, or no source at all.
const LARGEST_SOURCE: u64 = 64 << 20;
/// Copying or unpacking a project leaves its files this far apart, in any order.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

/// A line of a source file.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct SourceLine {
    /// The path that the compiler was given.
    pub file: Rc<str>,
    /// Counted from 1.
    pub line: u32,
}

impl SourceLine {
    /// Compilers give line 0 to code that belongs to no line.
    pub(crate) fn new(file: Rc<str>, line: u32) -> Option<Self> {
        (line > 0).then_some(Self { file, line })
    }

    /// Whether the file is part of a standard library, a system header or a downloaded crate.
    pub fn is_library(&self) -> bool {
        const STARTS: [&str; 5] = ["/rustc/", "/rust/deps/", "/usr/include/", "/usr/lib/", "/usr/local/include/"];
        const PARTS: [&str; 7] = [
            "/.cargo/registry/",
            "/.cargo/git/",
            "/rustlib/src/",
            "/include/c++/",
            "/VC/Tools/",
            "/vctools/",
            "/Windows Kits/",
        ];
        let path = self.file.replace('\\', "/");
        STARTS.iter().any(|start| path.starts_with(start)) || PARTS.iter().any(|part| path.contains(part))
    }
}

/// The file's name without its folders, and the line: `sum.c:12`.
impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", file_name(&self.file), self.line)
    }
}

/// The text of a source file.
#[derive(Debug)]
pub struct SourceFile {
    lines: Vec<String>,
    modified: Option<SystemTime>,
}

impl SourceFile {
    fn read(path: &Path) -> Option<Self> {
        let mut file = open_regular(path).ok()?;
        let metadata = file.metadata().ok().filter(|metadata| metadata.len() <= LARGEST_SOURCE)?;
        let mut bytes = Vec::new();
        file.by_ref().take(metadata.len()).read_to_end(&mut bytes).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.trim_start_matches('\u{feff}').lines().map(|line| line.trim_end().replace('\t', "    "));
        Some(Self { lines: lines.collect(), modified: metadata.modified().ok() })
    }

    /// A line, counted from 1, with its tabs expanded.
    pub fn line(&self, number: u32) -> Option<&str> {
        self.lines.get(number.checked_sub(1)? as usize).map(String::as_str)
    }

    pub(crate) fn is_newer_than(&self, built: SystemTime) -> bool {
        self.modified.is_some_and(|modified| modified > built + CLOCK_SLACK)
    }
}

impl Profile {
    /// A source file, where it was compiled or under [`Options::source_dirs`](crate::Options::source_dirs).
    pub fn source(&self, file: &Rc<str>) -> Option<Rc<SourceFile>> {
        let read = || {
            let parts: Vec<_> =
                file.split(['/', '\\']).filter(|part| !part.is_empty() && !part.ends_with(':')).collect();
            let tails = || (0..parts.len()).map(|skipped| parts[skipped..].iter().collect::<PathBuf>());
            let moved = self.host.options.source_dirs.iter().flat_map(|dir| tails().map(|tail| dir.join(tail)));
            // On Windows, two slashes begin the name of another machine.
            let is_remote = cfg!(windows) && file.bytes().take(2).all(|byte| matches!(byte, b'/' | b'\\'));
            moved
                .chain((!is_remote).then(|| PathBuf::from(&**file)))
                .find_map(|path| SourceFile::read(&path))
                .map(Rc::new)
        };
        self.sources.borrow_mut().entry(file.clone()).or_insert_with(read).clone()
    }
}
