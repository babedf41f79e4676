//! The vendors' event names: Intel's perfmon tables, the kernel's `pmu-events` and Arm's, read from a folder.
//!
//! A program that uses them calls `Tables::new().install()` first; see [`Tables`].

mod fetch;
mod file;
mod index;
mod json;
mod record;

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use fetch::fetch;
pub use file::LARGEST_TABLE;
use file::{Damage, Table};
use pmcount::Absence;
use pmcount::event::{Definition, NameSource, Pmu, Resolver, Term, install_names, parse_terms};
pub use record::VendorEvent;

use crate::{CpuId, Error};

/// The event tables of one machine. Nothing is read until a name is asked for, and then only as far as that name.
///
/// ```
/// use pmcount_machine::Tables;
///
/// # let folder = tempfile::tempdir()?;
/// # std::fs::write(folder.path().join("mapfile.csv"), "GenuineIntel-6-5E,V1,/skylake.json,core")?;
/// # let table = r#"[{"EventName": "MEM_LOAD_RETIRED.L3_MISS", "EventCode": "0xd1", "UMask": "0x20"}]"#;
/// # std::fs::write(folder.path().join("skylake.json"), table)?;
/// // `Tables::new()` alone gives this machine's, from where `pmcount events fetch` puts them.
/// let tables = Tables::new().in_folder(folder.path()).for_cpu("GenuineIntel-6-5E-3".parse()?).with_sysfs("/sys");
/// assert_eq!(tables.cpus()[0].0.to_string(), "GenuineIntel-6-5E-3");
/// assert_eq!(tables.paths()?, [tables.folder().unwrap().join("skylake.json")]);
/// assert_eq!(tables.events()?.len(), 1);
///
/// assert!(pmcount::Counters::open("mem_load_retired.l3_miss").is_err());
/// tables.install();
/// assert!(pmcount::Counters::open("mem_load_retired.l3_miss").is_ok());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Default)]
pub struct Tables {
    folder: Option<PathBuf>,
    cpu: Option<CpuId>,
    sysfs: Option<PathBuf>,
    found: OnceLock<Result<Vec<Table>, Damage>>,
}

impl Tables {
    /// This machine's, in the [default folder](Self::folder).
    pub fn new() -> Self {
        Self::default()
    }

    /// Reads them from `folder`, or from a folder one or two levels below it.
    pub fn in_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { folder: Some(folder.into()), ..self }
    }

    /// Takes another processor's.
    pub fn for_cpu(self, cpu: CpuId) -> Self {
        Self { cpu: Some(cpu), ..self }
    }

    /// Looks for Arm's kinds of core in this tree, laid out like `/sys`.
    pub fn with_sysfs(self, sysfs: impl Into<PathBuf>) -> Self {
        Self { sysfs: Some(sysfs.into()), ..self }
    }

    /// Makes their names known to all counters and regions of this process. Only the first call counts.
    pub fn install(self) {
        install_names(Arc::new(self));
    }

    /// The folder that was given, else `PMCOUNT_TABLES`, else `pmcount/events` among the user's application data.
    pub fn folder(&self) -> Option<PathBuf> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty() && !is_privileged()).map(PathBuf::from);
        self.folder.clone().or_else(|| variable("PMCOUNT_TABLES")).or_else(|| {
            let data = variable(if cfg!(windows) { "LOCALAPPDATA" } else { "XDG_DATA_HOME" });
            Some(data.or_else(|| Some(variable("HOME")?.join(".local/share")))?.join("pmcount").join("events"))
        })
    }

    /// Each model of core, with the PMU that its table is for.
    pub fn cpus(&self) -> Vec<(CpuId, String)> {
        if let Some(cpu) = &self.cpu {
            return vec![(cpu.clone(), "cpu".into())];
        }
        let resolver = self.sysfs.as_ref().map_or_else(Resolver::new, Resolver::at);
        let cores = resolver.pmus().iter().filter(|pmu| pmu.is_core());
        let mut cpus: Vec<_> =
            cores.filter_map(|pmu| Some((CpuId::of_cores(&resolver, pmu)?, pmu.name.clone()))).collect();
        if cpus.iter().all(|(cpu, _)| *cpu == cpus[0].0) {
            cpus = cpus.into_iter().take(1).map(|(cpu, _)| (cpu, "cpu".into())).collect();
        }
        cpus
    }

    fn tables(&self) -> Result<&[Table], &Damage> {
        let find = || {
            let Some(folder) = self.folder().filter(|folder| folder.is_dir()) else { return Ok(Vec::new()) };
            let mut tables = Vec::new();
            for (cpu, pmu) in self.cpus() {
                tables.append(&mut Table::find(&folder, &cpu, &pmu)?);
            }
            Ok(tables)
        };
        self.found.get_or_init(find).as_deref()
    }

    /// The files, or the kernel's folders, that were chosen.
    pub fn paths(&self) -> Result<Vec<&Path>, Error> {
        Ok(self.tables()?.iter().map(|table| table.path.as_path()).collect())
    }

    /// All events by name. A name comes once for each kind of core that has it.
    pub fn events(&self) -> Result<Vec<&VendorEvent>, Error> {
        let mut events = Vec::new();
        for table in self.tables()? {
            events.extend(table.events()?);
        }
        events.sort_by_key(|&event| &event.name);
        Ok(events)
    }

    /// Core tables come first, so that a core event is found without reading the uncore's.
    fn named(&self, name: &str) -> Result<Vec<&VendorEvent>, Error> {
        let mut found = Vec::new();
        for table in self.tables()? {
            if table.uncore && !found.is_empty() {
                break;
            }
            let events = table.events()?;
            let from_name = &events[events.partition_point(|event| event.name.as_str() < name)..];
            found.extend(from_name.iter().take_while(|event| event.name == name));
        }
        Ok(found)
    }
}

/// A setuid program must not read files that its caller names.
fn is_privileged() -> bool {
    #[cfg(target_os = "linux")]
    // SAFETY: the call takes no pointer.
    return unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
    #[cfg(not(target_os = "linux"))]
    false
}

impl VendorEvent {
    /// Whether `pmu` is one of those that count it.
    fn is_counted_by(&self, pmu: &Pmu) -> bool {
        match self.pmu.as_str() {
            "cpu" => pmu.is_core(),
            // With its small cores switched off, a hybrid processor has one PMU under the old name.
            "cpu_core" => pmu.name == "cpu_core" || pmu.name == "cpu",
            // Meteor Lake renamed it.
            "uncore_clock" => pmu.answers_to("clock") || pmu.answers_to("cncu"),
            // HiSilicon's `hisi_sccl,ddrc` stands for `hisi_sccl1_ddrc0` and its like.
            name if name.contains(',') => {
                pmu.name.replace(char::is_numeric, "")
                    == name.trim_start_matches("uncore_").replace(char::is_numeric, "").replace(',', "_")
            }
            name => pmu.answers_to(name),
        }
    }
}

impl NameSource for Tables {
    fn define(&self, name: &str, extra: &[Term], pmus: &[&Pmu]) -> Option<Result<Definition, pmcount::Error>> {
        match self.named(name) {
            Ok(events) => Some(definition(events.first()?, &events, extra, pmus)),
            Err(error) => Some(Err(pmcount::Error::BadEvent { event: name.into(), problem: error.to_string() })),
        }
    }

    fn names(&self) -> Vec<String> {
        self.events().unwrap_or_default().into_iter().map(|event| event.name.clone()).collect()
    }

    fn cure(&self) -> Option<String> {
        Some(match self.tables() {
            Ok([_, ..]) => "`pmcount events fetch` updates this CPU's vendor events".into(),
            _ => "`pmcount events fetch` downloads this CPU's vendor events".into(),
        })
    }
}

fn definition(
    first: &VendorEvent,
    events: &[&VendorEvent],
    extra: &[Term],
    pmus: &[&Pmu],
) -> Result<Definition, pmcount::Error> {
    let mut encodings = Vec::new();
    for pmu in pmus {
        let Some(event) = events.iter().find(|event| event.is_counted_by(pmu)) else { continue };
        let terms = parse_terms(&event.terms)?;
        let encoding = match pmu.encode(&event.name, &terms) {
            Ok(encoding) => encoding,
            Err(_) => {
                let (name, terms) = (&pmu.name, &event.terms);
                let reason = format!("this kernel's '{name}' PMU has no room for {terms}; a newer kernel may have");
                return Ok(Definition::absent(Absence::unsupported(reason)));
            }
        };
        encodings.push(if extra.is_empty() { encoding } else { pmu.encode(&event.name, &[&terms, extra].concat())? });
    }
    if encodings.is_empty() {
        let reason = format!("it needs the '{}' PMU, which is not among those here", first.pmu);
        return Ok(Definition::absent(Absence::unsupported(reason)));
    }
    let (scale, unit) = first.scale.clone().unzip();
    Ok(Definition { scale, unit: unit.filter(|unit| !unit.is_empty()), ..Definition::of(encodings) })
}
