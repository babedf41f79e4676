//! The three publishers' indexes, which say what holds a processor's events.

use std::path::{Component, Path};

use serde::Deserialize;

use crate::CpuId;

/// Intel's and the kernel's index.
pub const MAPFILE: &str = "mapfile.csv";
/// Arm's index.
pub const ARM_CPUS: &str = "cpus.json";

/// A table that an index names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// Relative to the index: a JSON file or, in the kernel's layout, a folder of them.
    pub path: String,
    /// The PMU of its core events, on a processor with several kinds of core.
    pub core_pmu: Option<&'static str>,
    /// It has no core events.
    pub uncore: bool,
}

impl Listing {
    /// `None` for a path that would lead out of the index's folder.
    fn new(path: &str, core_pmu: Option<&'static str>, uncore: bool) -> Option<Self> {
        let path = path.trim_start_matches('/');
        let inside = !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)));
        inside.then(|| Self { path: path.into(), core_pmu, uncore })
    }

    pub fn is_folder(&self) -> bool {
        !self.path.ends_with(".json")
    }
}

/// What the index called `name` lists for `cpu`, core tables first.
pub fn listings(name: &str, text: &str, cpu: &CpuId) -> Result<Vec<Listing>, String> {
    let text = text.trim_start_matches('\u{feff}');
    if name == ARM_CPUS { from_arm_cpus(text, cpu) } else { Ok(from_mapfile(text, cpu)) }
}

fn from_mapfile(text: &str, cpu: &CpuId) -> Vec<Listing> {
    let rows = text.lines().map(|line| line.split(',').map(str::trim).collect::<Vec<_>>());
    let mut chosen_key = None;
    let mut found = Vec::new();
    for row in rows {
        let [key, _version, path, kind, ref hybrid @ ..] = row[..] else { continue };
        // The kernel's later rows are catch-alls, so the first key that matches is the only one.
        if !chosen_key.map_or_else(|| cpu.matches(key), |chosen| chosen == key) {
            continue;
        }
        chosen_key = Some(key);
        found.extend(match (kind, hybrid.get(2).copied()) {
            ("core", _) => Listing::new(path, None, false),
            ("hybridcore", Some("Core")) => Listing::new(path, Some("cpu_core"), false),
            ("hybridcore", Some("Atom")) => Listing::new(path, Some("cpu_atom"), false),
            ("hybridcore", Some("LowPower_Atom")) => Listing::new(path, Some("cpu_lowpower"), false),
            ("uncore" | "uncore experimental", _) => Listing::new(path, None, true),
            _ => None,
        });
    }
    found.sort_by_key(|listing| (listing.uncore, listing.core_pmu != Some("cpu_core")));
    found
}

fn from_arm_cpus(text: &str, cpu: &CpuId) -> Result<Vec<Listing>, String> {
    #[derive(Deserialize)]
    struct Index {
        cpus: Vec<Model>,
    }
    #[derive(Deserialize)]
    struct Model {
        name: String,
        cpuid: Option<String>,
    }
    let Some(part) = cpu.arm_part() else { return Ok(Vec::new()) };
    let index: Index = serde_json::from_str(text).map_err(|error| error.to_string())?;
    let is_ours = |model: &&Model| model.cpuid.as_deref().and_then(pmcount::event::parse_number) == Some(part.into());
    let path = |model: &Model| format!("pmu/{}.json", model.name.to_lowercase().replace(' ', "-"));
    Ok(index.cpus.iter().find(is_ours).and_then(|model| Listing::new(&path(model), None, false)).into_iter().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(mapfile: &str, cpu: &str) -> Vec<String> {
        listings(MAPFILE, mapfile, &cpu.parse().unwrap()).unwrap().into_iter().map(|listing| listing.path).collect()
    }

    #[test]
    fn only_the_first_matching_key_counts() {
        let mapfile = "\u{feff}AuthenticAMD-25-2[0-9],v1,older,core\r\nAuthenticAMD-25-[[:xdigit:]]+,v1,newer,core\r\n";
        assert_eq!(paths(mapfile, "AuthenticAMD-25-21-0"), ["older"]);
        assert_eq!(paths(mapfile, "AuthenticAMD-25-61-0"), ["newer"]);
    }

    #[test]
    fn a_path_out_of_the_folder_is_ignored() {
        assert!(paths("GenuineIntel-6-5E,V1,/../../profile.json,core", "GenuineIntel-6-5E-3").is_empty());
    }
}
