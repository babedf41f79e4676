//! A folder with the test programs, to build and record them in.

use std::path::PathBuf;
use std::process::Command;

use pmcount_profile::{Profile, SortKey};
use tempfile::TempDir;

const SOURCES: [(&str, &str); 3] = [
    ("work.c", include_str!("programs/work.c")),
    ("plugin.cpp", include_str!("programs/plugin.cpp")),
    ("windows.cpp", include_str!("programs/windows.cpp")),
];

pub struct Project(TempDir);

impl Project {
    pub fn new() -> Self {
        let project = Self(TempDir::new().unwrap());
        SOURCES.iter().for_each(|(name, text)| std::fs::write(project.path(name), text).unwrap());
        project
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn run(&self, script: &str) -> String {
        let output = Command::new("sh").args(["-ec", script]).current_dir(&self.0).env("HOME", self.0.path()).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).into()
    }
}

/// The number of the source line that ends with `comment`.
pub fn line_of(comment: &str) -> u32 {
    SOURCES.iter().find_map(|(_, text)| text.lines().position(|line| line.ends_with(comment))).unwrap() as u32 + 1
}

pub fn hottest(profile: &Profile, key: SortKey) -> String {
    profile.label(&profile.rows(&[key], 0)[0].key, key)
}
