//! A simulation's counts by function, from symbol tables alone.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSegment, ObjectSymbol, ReadCache, SymbolKind};
use pmcount::event::Event;
use pmcount_sim::{Location, Profile, Row};
use serde::{Deserialize, Serialize};

/// What one function did itself, with the code that was inlined into it.
///
/// ```
/// let json = r#"{"name": "lex", "counts": {"instructions": 900}}"#; // as a baseline has it
/// let function: pmcount_bench::functions::Function = serde_json::from_str(json)?;
/// assert_eq!(function.counts["instructions"], 900.0);
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Function {
    /// Its name or, for code without a symbol, its file's in brackets.
    pub name: String,
    /// Its share of each event's count.
    pub counts: BTreeMap<String, f64>,
}

/// A function's place in its file.
struct Symbol {
    start: u64,
    end: u64,
    name: String,
}

/// Names code, and remembers the symbol tables that it has read.
///
/// ```standalone_crate
/// use pmcount_sim::{Attribution, Simulation};
///
/// pmcount_sim::enter();
/// # if !pmcount_sim::AVAILABLE { return Ok(()); }
/// let events = pmcount::event::parse("instructions")?;
/// let simulation = Simulation::new(&events).attribution(Attribution::Instruction);
/// let (mut command, run) = simulation.prepare("sh", ["-c", ":"], std::env::vars_os())?;
/// command.status()?;
///
/// let mut names = pmcount_bench::functions::Names::demangling(str::to_owned);
/// let functions = names.functions(&run.finish()?.profiles, &events);
/// assert!(functions.iter().any(|function| function.name.contains("malloc")));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Names {
    tables: HashMap<Box<Path>, Vec<Symbol>>,
    demangle: fn(&str) -> String,
}

impl Default for Names {
    /// Demangles Rust's symbols only.
    fn default() -> Self {
        Self::demangling(|symbol| format!("{:#}", rustc_demangle::demangle(symbol)))
    }
}

impl Names {
    /// Makes symbols readable with `demangle`.
    pub fn demangling(demangle: fn(&str) -> String) -> Self {
        Self { tables: HashMap::new(), demangle }
    }

    /// Sums `events` by function, over the rows of all `profiles`.
    pub fn functions(&mut self, profiles: &[Profile], events: &[Event]) -> Vec<Function> {
        profiles.iter().for_each(|profile| self.read_tables(profile));
        self.sum(profiles.iter().flat_map(|profile| profile.rows.iter().map(move |row| (profile, row))), events)
    }

    /// As [`functions`](Self::functions), for what ran in calls from a function whose symbol contains `caller`.
    pub(crate) fn functions_under(&mut self, caller: &str, profiles: &[Profile], events: &[Event]) -> Vec<Function> {
        let mut rows = Vec::new();
        for profile in profiles {
            self.read_tables(profile);
            // A frame comes after the one that it was called in.
            let mut is_under: Vec<bool> = Vec::with_capacity(profile.frames.len());
            let lies_under =
                |known: &[bool], frame: Option<u32>| frame.and_then(|at| known.get(at as usize)) == Some(&true);
            for frame in &profile.frames {
                let is_call = || self.symbol(profile, frame.location).is_some_and(|symbol| symbol.contains(caller));
                is_under.push(lies_under(&is_under, frame.caller) || is_call());
            }
            rows.extend(profile.rows.iter().filter(|row| lies_under(&is_under, row.frame)).map(|row| (profile, row)));
        }
        self.sum(rows.into_iter(), events)
    }

    fn sum<'a>(&self, rows: impl Iterator<Item = (&'a Profile, &'a Row)>, events: &[Event]) -> Vec<Function> {
        let events: Vec<_> =
            events.iter().filter_map(|event| Some((&event.name, pmcount_sim::counters(event)?))).collect();
        let mut by_symbol: HashMap<Result<&str, &Path>, Vec<u64>> = HashMap::new();
        for (profile, row) in rows {
            let symbol =
                self.symbol(profile, row.location).ok_or(&*profile.mappings[row.location.mapping as usize].path);
            let sums = by_symbol.entry(symbol).or_insert_with(|| vec![0; events.len()]);
            sums.iter_mut().zip(&events).for_each(|(sum, (_, counters))| *sum += row.counts.sum(*counters));
        }
        let mut by_name: BTreeMap<String, BTreeMap<String, f64>> = BTreeMap::new();
        for (symbol, sums) in by_symbol {
            let counts = by_name.entry(symbol.map_or_else(file_label, self.demangle)).or_default();
            for (sum, (event, _)) in sums.into_iter().zip(&events).filter(|(sum, _)| *sum > 0) {
                *counts.entry((*event).clone()).or_default() += sum as f64;
            }
        }
        by_name.into_iter().map(|(name, counts)| Function { name, counts }).collect()
    }

    fn read_tables(&mut self, profile: &Profile) {
        for mapping in &profile.mappings {
            self.tables
                .entry(mapping.path.as_path().into())
                .or_insert_with_key(|path| read_table(path).unwrap_or_default());
        }
    }

    fn symbol(&self, profile: &Profile, location: Location) -> Option<&str> {
        let mapping = profile.mappings.get(location.mapping as usize)?;
        let offset = location.address.checked_sub(mapping.start)? + mapping.offset;
        let table = self.tables.get(&*mapping.path)?;
        let symbol = table[..table.partition_point(|symbol| symbol.start <= offset)].last()?;
        (offset < symbol.end).then_some(&symbol.name)
    }
}

fn file_label(path: &Path) -> String {
    let name = path.file_name().map_or("generated code".into(), |name| name.to_string_lossy());
    format!("[{}]", name.trim_matches(['[', ']']))
}

/// A file's functions by offset. Of several names for one, the shortest is kept.
fn read_table(path: &Path) -> Option<Vec<Symbol>> {
    let data = ReadCache::new(File::open(path).ok()?);
    let file = ElfFile64::<Endianness, _>::parse(&data).ok()?;
    let offset_of = |address: u64| {
        let holds = |start: u64, size: u64| address.checked_sub(start).is_some_and(|inside| inside < size);
        let segment = file.segments().find(|segment| holds(segment.address(), segment.file_range().1))?;
        Some(address - segment.address() + segment.file_range().0)
    };
    let functions = file.symbols().chain(file.dynamic_symbols());
    let mut table: Vec<Symbol> = functions
        .filter(|symbol| symbol.kind() == SymbolKind::Text && symbol.size() > 0)
        .filter_map(|symbol| {
            let start = offset_of(symbol.address())?;
            Some(Symbol { start, end: start.checked_add(symbol.size())?, name: symbol.name().ok()?.into() })
        })
        .collect();
    table.sort_unstable_by(|a, b| (a.start, a.name.len(), &a.name).cmp(&(b.start, b.name.len(), &b.name)));
    table.dedup_by_key(|symbol| symbol.start);
    Some(table)
}
