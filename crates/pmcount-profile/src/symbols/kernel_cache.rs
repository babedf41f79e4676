//! The running kernel's own symbols, kept from one run to the next.
//!
//! The kernel takes longer to print them than all the rest of a small report takes. They do not change within a boot.

use std::fs::{self, DirBuilder};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use super::host::{current_user, owner_of};
use super::open_regular;

pub(super) const LISTING: &str = "/proc/kallsyms";

/// The listing of the running kernel. Only `with_modules` is it sure to have theirs, since they come and go.
pub(super) fn read(with_modules: bool) -> io::Result<Vec<u8>> {
    let boot = fs::read("/proc/sys/kernel/random/boot_id").ok().filter(|_| !with_modules);
    let Some((boot, path)) = boot.zip(cache_path()) else { return fs::read(LISTING) };
    read_through(&path, &boot, || fs::read(LISTING))
}

fn cache_path() -> Option<PathBuf> {
    let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    Some(configured.or_else(|| Some(std::env::home_dir()?.join(".cache")))?.join("pmcount/kallsyms"))
}

fn is_ours(metadata: io::Result<fs::Metadata>) -> bool {
    metadata.is_ok_and(|metadata| owner_of(&metadata) == current_user())
}

/// The cache begins with the boot's id, on a line that readers of the listing pass over.
fn read_through(path: &Path, boot: &[u8], fresh: impl FnOnce() -> io::Result<Vec<u8>>) -> io::Result<Vec<u8>> {
    let mut listing = Vec::new();
    let cached = open_regular(path).ok().filter(|file| is_ours(file.metadata()));
    if cached.is_some_and(|mut file| file.read_to_end(&mut listing).is_ok()) && listing.starts_with(boot) {
        return Ok(listing);
    }
    let listing = fresh()?;
    // Hidden addresses are all 0. A cache that cannot be written only costs time.
    if listing.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"f")) {
        let _ = save(path, boot, &listing);
    }
    Ok(listing)
}

fn save(path: &Path, boot: &[u8], listing: &[u8]) -> Option<()> {
    let folder = path.parent()?;
    // Under sudo the home folder can be another user's.
    folder.ancestors().find(|above| above.exists()).filter(|above| is_ours(above.metadata()))?;
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder).ok()?;
    // A temporary file is private, as kernel addresses must be.
    let mut file = tempfile::NamedTempFile::new_in(folder).ok()?;
    file.write_all(boot).and_then(|()| file.write_all(listing)).ok()?;
    file.persist(path).ok().map(drop)
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn the_cache_is_private_and_lasts_one_boot() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("cache/kallsyms");
        let read = |boot: &[u8], listing: &[u8]| read_through(&path, boot, || Ok(listing.into())).unwrap();
        read(b"one\n", b"0000 T hidden\n");
        assert!(!path.exists());
        read(b"one\n", b"ffff T first\n");
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
        assert_eq!(read(b"one\n", b"unread"), b"one\nffff T first\n");
        assert_eq!(read(b"two\n", b"ffff T second\n"), b"ffff T second\n");
    }
}
