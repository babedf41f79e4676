//! Finding a processor's tables in a folder, and reading each when it is first needed.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use pmcount::event::folder_names;

use super::index::{ARM_CPUS, Listing, MAPFILE, listings};
use super::record::{VendorEvent, parse};
use crate::{CpuId, Error};

/// Beside the index of the kernel's ARM64 tables: the events that a core's table only names.
const ARCHITECTURE_FILES: [&str; 2] = ["common-and-microarch.json", "recommended.json"];

/// The kernel's own tree keeps its indexes this far down, in `arch/x86`.
const DEEPEST_INDEX: usize = 2;

/// A file that cannot be used, and why.
#[derive(Clone, Debug)]
pub struct Damage {
    path: PathBuf,
    problem: String,
}

impl From<&Damage> for Error {
    fn from(Damage { path, problem }: &Damage) -> Self {
        Self::Table { path: path.clone(), problem: problem.clone() }
    }
}

fn read<T>(path: &Path, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, Damage> {
    let text = fs::read_to_string(path).map_err(|error| error.to_string());
    text.and_then(|text| parse(&text)).map_err(|problem| Damage { path: path.into(), problem })
}

/// Whether a file in one of the kernel's folders holds events, and not just metrics.
pub fn holds_events(name: &str) -> bool {
    name.ends_with(".json") && !name.ends_with("metrics.json") && name != "metricgroups.json"
}

/// One JSON file or folder of them.
#[derive(Debug)]
pub struct Table {
    pub path: PathBuf,
    pub uncore: bool,
    root: PathBuf,
    core_pmu: String,
    events: OnceLock<Result<Vec<VendorEvent>, Damage>>,
}

impl Table {
    /// The tables of `cpu` under the first index in or below `folder` that has any. Core events belong to
    /// `core_pmu` unless the index says otherwise.
    pub fn find(folder: &Path, cpu: &CpuId, core_pmu: &str) -> Result<Vec<Self>, Damage> {
        let mut level = vec![folder.to_path_buf()];
        for _ in 0..=DEEPEST_INDEX {
            for (root, name) in level.iter().flat_map(|root| [(root, MAPFILE), (root, ARM_CPUS)]) {
                if root.join(name).is_file() {
                    let listed = read(&root.join(name), |text| listings(name, text, cpu))?;
                    let tables: Vec<_> = listed.iter().filter_map(|each| Self::at(root, each, core_pmu)).collect();
                    if !tables.is_empty() {
                        return Ok(tables);
                    }
                }
            }
            let below = level.iter().flat_map(|root| folder_names(root).into_iter().map(|name| root.join(name)));
            level = below.filter(|path| path.is_dir()).collect();
        }
        Ok(Vec::new())
    }

    fn at(root: &Path, listing: &Listing, core_pmu: &str) -> Option<Self> {
        // Copies of Arm's tables often lie beside their index.
        let places = [&listing.path, listing.path.trim_start_matches("pmu/")].map(|path| root.join(path));
        let path = places.into_iter().find(|path| path.exists())?;
        let core_pmu = listing.core_pmu.unwrap_or(core_pmu).into();
        Some(Self { path, uncore: listing.uncore, root: root.into(), core_pmu, events: OnceLock::new() })
    }

    /// Its events, sorted by name.
    pub fn events(&self) -> Result<&[VendorEvent], &Damage> {
        self.events.get_or_init(|| self.load()).as_deref()
    }

    fn load(&self) -> Result<Vec<VendorEvent>, Damage> {
        let mut events = match self.path.is_dir() {
            true => self.read_all(&self.path, folder_names(&self.path).iter().filter(|name| holds_events(name)))?,
            false => read(&self.path, |text| parse(text, &self.core_pmu))?,
        };
        if events.iter().any(|event| event.terms.is_empty()) {
            let standard = self.read_all(&self.root, ARCHITECTURE_FILES)?;
            for event in events.iter_mut().filter(|event| event.terms.is_empty()) {
                if let Some(definition) = standard.iter().find(|definition| definition.name == event.name) {
                    event.terms.clone_from(&definition.terms);
                    if event.description.is_empty() {
                        event.description.clone_from(&definition.description);
                    }
                }
            }
            events.retain(|event| !event.terms.is_empty());
        }
        events.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(events)
    }

    fn read_all(&self, folder: &Path, names: impl IntoIterator<Item: AsRef<Path>>) -> Result<Vec<VendorEvent>, Damage> {
        let mut events = Vec::new();
        for name in names {
            events.append(&mut read(&folder.join(name), |text| parse(text, &self.core_pmu))?);
        }
        Ok(events)
    }
}
