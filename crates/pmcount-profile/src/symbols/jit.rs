//! The `/tmp/perf-PID.map` files in which JIT compilers name their code.

use std::io::Read;
use std::path::Path;

use super::host::owner_of;
use super::table::{TextTable, take_hex};
use super::{Host, open_regular};

/// Anyone can write to `/tmp`, so a map counts only if its owner made the recording or runs the process.
pub(super) fn load(pid: i32, host: &Host) -> Option<TextTable> {
    let path = format!("/tmp/perf-{pid}.map");
    let mut file = open_regular(Path::new(&path)).ok()?;
    let process_owner = std::fs::metadata(format!("/proc/{pid}")).ok().as_ref().and_then(owner_of);
    let entries = [file.metadata().ok()?, std::fs::symlink_metadata(&path).ok()?];
    if !entries.iter().map(owner_of).all(|owner| owner.is_some() && [host.owner, process_owner].contains(&owner)) {
        host.note(format!("{path} is not used, because its owner is not the recording's; chown it if you trust it"));
        return None;
    }
    let mut text = Vec::new();
    file.read_to_end(&mut text).ok()?;
    Some(parse(&text))
}

/// Each line is `START SIZE NAME`.
fn parse(text: &[u8]) -> TextTable {
    let mut table = TextTable::default();
    for mut line in text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text).split(|&byte| byte == b'\n') {
        line = line.trim_ascii();
        if let (Some(start), Some(size)) = (take_hex(&mut line), take_hex(&mut line)) {
            table.push(start..start.saturating_add(size), line);
        }
    }
    table.finish();
    table
}

#[cfg(test)]
mod tests {
    #[test]
    fn later_code_replaces_earlier_and_bad_lines_are_skipped() {
        let table = super::parse(b"1000 20 old\nnonsense\n0x2000 0x10 JS:*run a.js:1\r\n1000 20 new\n");
        assert_eq!(table.range(0x101f), Some(0x1000..0x1020));
        assert_eq!(table.range(0x1020), None);
        assert_eq!(table.name(0x1000).as_deref(), Some("new"));
        assert_eq!(table.name(0x2000).as_deref(), Some("JS:*run a.js:1"));
    }
}
