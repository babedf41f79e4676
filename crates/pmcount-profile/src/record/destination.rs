//! The file that a recording goes to.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

/// A new file that only its user can read. It takes its name with [`claim`](Self::claim), so that a recording that
/// never starts disturbs neither the last one nor the one before.
///
/// ```
/// use pmcount_profile::record::Destination;
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("perf.data");
/// std::fs::write(&path, "earlier")?;
/// let (destination, _) = Destination::create(&path)?;
/// std::fs::write(destination.scratch_path(), "later")?;
/// destination.claim()?;
/// assert_eq!(std::fs::read(&path)?, b"later");
/// assert_eq!(std::fs::read(folder.path().join("perf.data.old"))?, b"earlier");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Destination {
    path: PathBuf,
    unclaimed: Option<TempPath>,
}

impl Destination {
    /// Creates the file beside `path`.
    pub fn create(path: &Path) -> io::Result<(Self, File)> {
        let refuse = |why| Err(io::Error::new(ErrorKind::InvalidInput, why));
        let existing = fs::metadata(path).ok();
        if existing.as_ref().is_some_and(fs::Metadata::is_dir) || path.to_string_lossy().ends_with('/') {
            return refuse("it is a folder; name a file");
        }
        if fs::canonicalize(path).is_ok_and(|path| path == Path::new("/dev/null")) {
            return Ok((Self { path: path.into(), unclaimed: None }, File::create(path)?));
        }
        if path == Path::new("-") || existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return refuse("a recording cannot go to a pipe or a device; name a file");
        }
        // The recording goes where a link points, and the link stays.
        let path = if existing.is_some() { fs::canonicalize(path)? } else { std::path::absolute(path)? };
        let folder = path.parent().unwrap_or(&path);
        let created = tempfile::Builder::new().prefix(".pmcount-").tempfile_in(folder);
        let (file, name) = created.map_err(|error| io::Error::from(error.kind()))?.into_parts();
        Ok((Self { path, unclaimed: Some(name) }, file))
    }

    /// Where the file is until it is claimed, for a recorder that opens it by name.
    pub fn scratch_path(&self) -> &Path {
        self.unclaimed.as_deref().unwrap_or(&self.path)
    }

    /// Gives the file its name. What had that name gets `.old` added, unless it is empty.
    pub fn claim(self) -> io::Result<()> {
        let Some(unclaimed) = self.unclaimed else { return Ok(()) };
        if fs::metadata(&self.path).is_ok_and(|earlier| earlier.len() > 0) {
            let mut old = self.path.clone().into_os_string();
            old.push(".old");
            fs::rename(&self.path, old)?;
        }
        Ok(unclaimed.persist(&self.path)?)
    }
}
