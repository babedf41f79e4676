//! Where results go: a standard stream, with colour if it is a terminal, or the file that `-o` names.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anstream::{AutoStream, ColorChoice};
use anyhow::{Context, Result};
use serde::Serialize;

/// A destination. A file is opened at once, so that a bad path shows before any work is done, but what it holds is
/// replaced only when there is a result.
pub enum Output {
    Stdout,
    Stderr,
    File { file: File, path: PathBuf, created: bool, written: bool },
}

impl Output {
    /// The file at `path`, or else this stream.
    pub fn or_file(self, path: Option<&Path>) -> Result<Self> {
        let Some(path) = path else { return Ok(self) };
        if let Some(file) = pmcount::report::redirected_stream(path) {
            return Ok(Self::File { file, path: path.into(), created: false, written: true });
        }
        let created = path.symlink_metadata().is_err();
        let file = OpenOptions::new().append(true).create(true).open(path);
        let file = file.with_context(|| format!("cannot write to {}", path.display()))?;
        Ok(Self::File { file, path: path.into(), created, written: false })
    }

    /// Writes bytes as they are.
    pub fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        match self {
            Self::Stdout => {
                let mut stdout = io::stdout().lock();
                Ok(stdout.write_all(bytes).and_then(|()| stdout.flush())?)
            }
            Self::Stderr => Ok(io::stderr().write_all(bytes)?),
            Self::File { file, path, written, .. } => {
                let stale = !std::mem::replace(written, true) && file.metadata().is_ok_and(|about| about.is_file());
                let emptied = if stale { File::create(&*path).map(drop) } else { Ok(()) };
                emptied
                    .and_then(|()| file.write_all(bytes))
                    .with_context(|| format!("cannot write to {}", path.display()))
            }
        }
    }

    /// Writes text that `{:#}` shows in colour and `{}` plain, as tables and cells do.
    pub fn text(&mut self, text: impl Display) -> Result<()> {
        static STDOUT: LazyLock<ColorChoice> = LazyLock::new(|| AutoStream::auto(io::stdout()).current_choice());
        let colour = ColorChoice::Never
            != match self {
                Self::Stdout => *STDOUT,
                Self::Stderr => AutoStream::auto(io::stderr()).current_choice(),
                Self::File { .. } => ColorChoice::Never,
            };
        self.bytes(if colour { format!("{text:#}") } else { format!("{text}") }.as_bytes())
    }

    /// Writes text as [`text`](Self::text) does, and ends the line.
    pub fn line(&mut self, text: impl Display) -> Result<()> {
        self.text(std::fmt::from_fn(|f| text.fmt(f).and_then(|()| writeln!(f))))
    }

    /// Writes a result that is too large to put together in memory first.
    pub fn stream(&mut self, write: impl FnOnce(&mut BufWriter<&mut dyn Write>) -> io::Result<()>) -> Result<()> {
        self.bytes(b"")?;
        let (mut stdout, mut stderr) = (io::stdout(), io::stderr());
        let (target, name): (&mut dyn Write, &Path) = match self {
            Self::Stdout => (&mut stdout, "standard output".as_ref()),
            Self::Stderr => (&mut stderr, "standard error".as_ref()),
            Self::File { file, path, .. } => (file, path),
        };
        let mut buffered = BufWriter::with_capacity(1 << 16, target);
        write(&mut buffered)
            .and_then(|()| buffered.flush())
            .with_context(|| format!("cannot write to {}", name.display()))
    }

    /// Writes `body`'s fields as an indented JSON document, after `"format": 1`.
    pub fn json(&mut self, body: &impl Serialize) -> Result<()> {
        self.bytes((serde_json::to_string_pretty(&pmcount::Document::new(body))? + "\n").as_bytes())
    }

    /// As [`json`](Self::json), on one line.
    pub fn json_line(&mut self, body: &impl Serialize) -> Result<()> {
        self.bytes((serde_json::to_string(&pmcount::Document::new(body))? + "\n").as_bytes())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if let Self::File { path, created: true, written: false, .. } = self {
            let _ = std::fs::remove_file(path);
        }
    }
}

/// One line on standard error that is no part of the result. Colour is taken out unless that is a terminal.
pub fn remark(text: impl Display) {
    let _ = writeln!(anstream::stderr(), "{text}");
}
