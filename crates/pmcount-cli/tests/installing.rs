//! Completions and manual pages.

use std::process::Command;

fn pmcount(arguments: &[&str]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_pmcount")).args(arguments).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_shell_learns_the_options_of_subcommands() {
    for shell in ["bash", "Zsh", "fish", "powershell", "elvish"] {
        assert!(pmcount(&["completions", shell]).contains("no-simulate"), "{shell}");
    }
}

#[test]
fn each_subcommand_has_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let pages = folder.path().join("man1");
    pmcount(&["manual", "-o", pages.to_str().unwrap()]);
    assert!(pmcount(&["manual"]).contains(r"pmcount\-stat(1)"));
    assert!(std::fs::read_to_string(pages.join("pmcount-stat.1")).unwrap().contains(r"\-\-no\-simulate"));
}
