//! The file that a result goes to.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

/// A file, device or pipe that the user named for a result.
///
/// It is opened at once, so that a bad path shows before any work is done. What a file holds is replaced only when
/// the first [`write`](Self::write) has wholly succeeded, so a full disk loses nothing. Links, owner and permissions
/// stay as they were. Later writes are appended.
///
/// ```
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("result");
/// std::fs::write(&path, "earlier")?;
/// let mut file = pmcount_run::OutputFile::open(&path)?;
/// let full = file.write(|to| to.write_all(b"half").and(Err(std::io::ErrorKind::StorageFull.into())));
/// assert!(full.is_err() && std::fs::read(file.path())? == b"earlier");
/// file.write(|to| to.write_all(b"new"))?;
/// assert_eq!(std::fs::read(&path)?, b"new");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct OutputFile {
    file: File,
    path: PathBuf,
    state: State,
}

#[derive(Debug, PartialEq)]
enum State {
    /// It was made empty for this result, and goes again if there is none.
    Created,
    /// It holds what the result will replace.
    Earlier,
    /// It is a device, a pipe or a standard stream, or holds the start of the result.
    Appending,
}

impl OutputFile {
    /// Opens or creates it, and changes nothing that it holds.
    pub fn open(path: &Path) -> io::Result<Self> {
        if let Some(file) = pmcount::report::redirected_stream(path) {
            return Ok(Self { file, path: path.into(), state: State::Appending });
        }
        let existed = path.exists();
        let file = appending(path)?;
        let state = match file.metadata().is_ok_and(|about| about.is_file()) {
            true if existed => State::Earlier,
            true => State::Created,
            false => State::Appending,
        };
        Ok(Self { file, path: path.into(), state })
    }

    /// As it was given.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Writes a result, or adds to it. The writer that `contents` gets has no buffer.
    pub fn write(&mut self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if self.state == State::Appending {
            return contents(&mut self.file);
        }
        // The measured command may have removed the file, or put another there.
        self.file = appending(&self.path)?;
        if self.file.metadata()?.len() == 0 {
            contents(&mut self.file).inspect_err(|_| _ = File::create(&self.path))?;
        } else {
            self.replace(contents)?;
        }
        self.state = State::Appending;
        Ok(())
    }

    /// Renaming a draft would cut off whoever has the file open, and would lose its links, owner and attributes.
    fn replace(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        // A file may be writable in a folder that is not.
        let beside = fs::canonicalize(&self.path).and_then(|path| tempfile::tempfile_in(path.with_file_name(".")));
        let mut draft = beside.or_else(|_| tempfile::tempfile())?;
        contents(&mut draft)?;
        copy_over(&mut draft, &mut File::options().write(true).open(&self.path)?)
    }
}

fn appending(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).open(path)
}

/// The part that needs new room is written first, since that can be undone.
fn copy_over(draft: &mut File, file: &mut File) -> io::Result<()> {
    let earlier_length = file.seek(SeekFrom::End(0))?;
    draft.seek(SeekFrom::Start(earlier_length))?;
    // Network file systems tell of a full disk only when asked.
    io::copy(draft, file).and_then(|_| file.sync_data()).inspect_err(|_| _ = file.set_len(earlier_length))?;
    draft.rewind()?;
    file.rewind()?;
    io::copy(&mut draft.take(earlier_length), file)?;
    file.set_len(draft.metadata()?.len())
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if self.state == State::Created && fs::metadata(&self.path).is_ok_and(|about| about.len() == 0) {
            // A link to it was there before.
            let _ = fs::canonicalize(&self.path).and_then(fs::remove_file);
        }
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::{PermissionsExt, symlink};

    use super::*;

    #[test]
    fn links_and_permissions_stay_and_later_writes_are_added() {
        let folder = tempfile::tempdir().unwrap();
        let [file, soft, hard] = ["file", "soft", "hard"].map(|name| folder.path().join(name));
        fs::write(&file, "earlier").unwrap();
        fs::set_permissions(&file, fs::Permissions::from_mode(0o604)).unwrap();
        symlink(&file, &soft).unwrap();
        let write = |path: &Path, text: &str| {
            let mut output = OutputFile::open(path).unwrap();
            [text, "."].iter().for_each(|part| output.write(|to| to.write_all(part.as_bytes())).unwrap());
            assert_eq!(fs::read_to_string(&file).unwrap(), format!("{text}."));
        };
        let held_open = File::open(&file).unwrap();
        write(&soft, "by a link");
        assert_eq!(io::read_to_string(held_open).unwrap(), "by a link.");
        fs::hard_link(&file, &hard).unwrap();
        write(&hard, "longer than what it holds");
        write(&hard, "short");
        assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o604);
        assert!(soft.is_symlink() && folder.path().read_dir().unwrap().count() == 3);
    }

    #[test]
    fn without_a_result_a_link_still_leads_nowhere() {
        let folder = tempfile::tempdir().unwrap();
        let link = folder.path().join("link");
        symlink("target", &link).unwrap();
        drop(OutputFile::open(&link).unwrap());
        assert!(link.is_symlink() && !link.exists());
    }

    #[test]
    fn a_file_that_was_removed_meanwhile_is_made_again() {
        let folder = tempfile::tempdir().unwrap();
        let mut output = OutputFile::open(&folder.path().join("file")).unwrap();
        fs::remove_file(output.path()).unwrap();
        output.write(|to| to.write_all(b"result")).unwrap();
        assert_eq!(fs::read(output.path()).unwrap(), b"result");
    }
}
