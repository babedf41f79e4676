//! Results that are sent to where the program's own output goes.

use std::fs::File;
use std::path::Path;

/// Standard output or error, if it is redirected to the file at `path`, as `/dev/stdout` then is. Opening that file
/// anew would wipe out what the stream has written.
pub fn redirected_stream(path: &Path) -> Option<File> {
    #[cfg(unix)]
    {
        use std::os::fd::AsFd;
        use std::os::unix::fs::MetadataExt;
        let named = path.metadata().ok().filter(|about| about.is_file())?;
        let streams = [std::io::stdout().as_fd().try_clone_to_owned(), std::io::stderr().as_fd().try_clone_to_owned()];
        let is_named = |file: &File| file.metadata().is_ok_and(|it| (it.dev(), it.ino()) == (named.dev(), named.ino()));
        streams.into_iter().flatten().map(File::from).find(is_named)
    }
    #[cfg(not(unix))]
    {
        let _ = path;
        None
    }
}
