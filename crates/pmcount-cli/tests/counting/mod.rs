//! Runs `pmcount stat` for tests.
#![allow(dead_code, reason = "each test program uses a part")]

#[path = "../../../pmcount/tests/support/mod.rs"]
pub mod support;

use std::process::Command;

use serde_json::Value;

pub fn pmcount() -> Command {
    Command::new(env!("CARGO_BIN_EXE_pmcount"))
}

/// `pmcount stat` with its JSON going to a file.
pub struct Stat {
    pub command: Command,
    file: tempfile::NamedTempFile,
}

impl Stat {
    pub fn new(options: &[&str], program: &Command) -> Self {
        let (mut command, file) = (pmcount(), tempfile::NamedTempFile::new().unwrap());
        command.args(["stat", "--json", "-o"]).arg(file.path()).args(options).arg("--");
        command.arg(program.get_program()).args(program.get_args());
        command.envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Self { command, file }
    }

    pub fn stored(&self) -> Value {
        serde_json::from_slice(&std::fs::read(&self.file).unwrap()).unwrap()
    }

    /// Runs it, and requires success.
    pub fn result(mut self) -> Value {
        let output = self.command.output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self.stored()
    }
}

/// Of a result or a region.
pub fn count<'a>(holder: &'a Value, event: &str) -> &'a Value {
    holder["counts"]
        .as_array()
        .unwrap()
        .iter()
        .find(|count| count["event"] == event)
        .unwrap_or_else(|| panic!("no {event} in {holder}"))
}

pub fn value(holder: &Value, event: &str) -> u64 {
    count(holder, event)["value"].as_u64().unwrap_or_else(|| panic!("{}", count(holder, event)))
}
