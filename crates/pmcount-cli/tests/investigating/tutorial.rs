//! Runs the commands of docs/tutorial.md, and checks that they still give its answers.

use crate::folder::{Folder, ROOT, can_simulate};

/// Parts of a command, each with what it must print.
const ANSWERS: [(&str, &str); 8] = [
    ("list", "branch-misses"),
    ("stat -e instructions", "instructions"),
    ("report --stdio", "sum_large"),
    ("annotate --stdio sum_large", "if (values[i] >= 128)"),
    ("stat -e cache-misses", "dTLB-store-misses"),
    ("report --stdio --sort srcline", "stride.c:13"),
    ("annotate --stdio fill", "matrix[outer * outer_step"),
    ("compare", "Branch mispredictions"),
];

fn follow(prefix: &str) {
    let folder = Folder::with(&["deny"]);
    folder.ok(r#"cp "$ROOT"/examples/puzzles/*.[ch] ."#);
    let tutorial = std::fs::read_to_string(format!("{ROOT}/docs/tutorial.md")).unwrap();
    let run = |command| (command, folder.ok(&format!("{prefix} {command} 2>&1")).out);
    let printed: Vec<_> = tutorial.lines().filter_map(|line| line.strip_prefix("$ ")).map(run).collect();
    for (part, answer) in ANSWERS {
        let (command, text) = printed.iter().find(|(command, _)| command.contains(part)).expect(part);
        assert!(text.contains(answer), "{command}\n{text}");
    }
}

#[test]
fn its_commands_work() {
    if can_simulate() {
        follow("");
    }
}

#[test]
fn its_commands_work_with_perf_event_denied() {
    if can_simulate() {
        follow("./deny");
    }
}
