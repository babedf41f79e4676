//! What is missing from a result, and how to get it.

use std::ffi::{OsStr, OsString};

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

const SHELLS: [&str; 4] = ["sh", "bash", "dash", "zsh"];
/// Programs that run their arguments as they are.
const WRAPPERS: [&str; 7] = ["env", "exec", "nice", "nohup", "taskset", "time", "timeout"];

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

/// The program of a command line, or of a shell script in it, that cuts what follows off from us.
fn wall(command: &[OsString]) -> Option<&'static str> {
    let line = command.join(OsStr::new(" "));
    let line = line.to_string_lossy();
    let is_script = SHELLS.contains(&program_name(line.split(' ').next()?));
    line.split(|c| is_script && ";&|(\n".contains(c)).find_map(|simple_command| {
        let mut wrapper = "";
        for word in simple_command.split_whitespace() {
            match (wrapper, program_name(word)) {
                ("env", "-i" | "-" | "--ignore-environment") => return Some("env -i"),
                ("exec", "-c") => return Some("exec -c"),
                (_, name) if SHELLS.contains(&name) || WRAPPERS.contains(&name) => wrapper = name,
                _ if word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit()) => {}
                (_, name) => return WALLS.into_iter().find(|&wall| wall == name),
            }
        }
        None
    })
}

fn program_name(word: &str) -> &str {
    word.rsplit('/').next().unwrap_or(word)
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_program_is_a_wall() {
        let wall = |line: &str| super::wall(&Vec::from_iter(line.split(' ').map(Into::into)));
        assert_eq!(wall("nice -n 5 env A=/b /usr/bin/sudo ./app"), Some("sudo"));
        assert_eq!(wall("sh -c make && docker run app"), Some("docker"));
        assert_eq!(
            ["grep -c docker file", "grep a|sudo file", "ls /var/lib/docker", "env ls -i", ""].map(wall),
            [None; 5]
        );
    }
}
