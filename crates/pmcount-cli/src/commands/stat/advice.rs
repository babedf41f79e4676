//! What is missing from a result, and how to get it.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use pmcount_run::{Meter, Subject};

use super::run::Job;

/// Programs that run another as a different user, with a new environment, or in a container.
const WALLS: [&str; 14] = [
    "sudo",
    "doas",
    "su",
    "runuser",
    "setpriv",
    "pkexec",
    "run0",
    "systemd-run",
    "chroot",
    "nsenter",
    "bwrap",
    "firejail",
    "docker",
    "podman",
];

/// Why the defaults have no hardware event, if that is so.
pub fn missing_hardware(job: &Job) -> Option<String> {
    if job.named.is_some() || job.events.iter().any(|event| event.needs_pmu()) {
        return None;
    }
    let trial = Meter::start(&pmcount::event::parse("instructions").ok()?, &job.subject).ok()?.prospects().pop()?;
    let reason = trial.reason.unwrap_or_else(|| "other users of the PMU hold all its counters".into());
    let offer = pmcount_sim::AVAILABLE && job.subject == Subject::Command && !reason.contains("--simulate");
    Some(format!("No hardware counts: {reason}{}", if offer { "; `--simulate` needs no permission" } else { "" }))
}

/// Why the command's regions, if it has any, could not reach us.
pub fn missing_regions(job: &Job, changed_user: bool) -> Option<String> {
    let cause = match wall(job.command) {
        Some(wall) => format!("`{wall}` can change the user or the environment"),
        None if changed_user => "the command changed its user".into(),
        None => return None,
    };
    Some(format!(
        "No regions arrived, and {cause}. If the program has some, run `pmcount stat` after that step, or set \
         PMCOUNT_OUTPUT=FILE.json there"
    ))
}

/// The word of a command line, or of a script in it, that cuts what follows off from us.
fn wall(command: &[OsString]) -> Option<&'static str> {
    let line = command.join(OsStr::new(" "));
    let line = line.to_string_lossy();
    let words: Vec<&str> = line.split(|c: char| c.is_whitespace() || ";&|(".contains(c)).collect();
    words.windows(2).find_map(|pair| match (Path::new(pair[0]).file_name()?.to_str()?, pair[1]) {
        ("env", "-i" | "-" | "--ignore-environment") => Some("env -i"),
        ("exec", "-c") => Some("exec -c"),
        (program, _) => WALLS.into_iter().find(|&wall| wall == program),
    })
}
