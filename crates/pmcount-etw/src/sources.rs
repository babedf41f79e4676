//! What a machine can count. Windows calls these profile sources, and their numbers vary, so they go by name.

use crate::bytes::Fields;

/// Each generic event with the sources that count it, best first. The fixed counters leave programmable ones free.
pub const GENERIC: [(&str, &[&str]); 11] = [
    ("cycles", &["UnhaltedCoreCyclesFixed", "TotalCycles", "UnhaltedCoreCycles"]),
    ("instructions", &["InstructionsRetiredFixed", "InstructionRetired", "FRRetiredx86Instructions", "TotalIssues"]),
    ("ref-cycles", &["UnhaltedReferenceCyclesFixed", "UnhaltedReferenceCycles"]),
    ("branches", &["BranchInstructions", "BranchInstructionRetired", "FRRetiredBranches"]),
    ("branch-misses", &["BranchMispredictions", "BranchMispredictsRetired", "FRRetiredBranchesMispredicted"]),
    ("cache-misses", &["LLCMisses", "CacheMisses"]),
    ("cache-references", &["LLCReference"]),
    ("L1-dcache-loads", &["DcacheAccesses", "DCAccess"]),
    ("L1-dcache-load-misses", &["DcacheMisses"]),
    ("L1-icache-loads", &["IcacheIssues", "ICFetch"]),
    ("L1-icache-load-misses", &["IcacheMisses", "ICMiss"]),
];

/// A source that the machine lists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// Its number on this machine.
    pub id: u32,
    /// Its name, such as `BranchMispredictions`.
    pub name: String,
    /// The shortest distance between samples.
    pub min_interval: u32,
    /// The longest.
    pub max_interval: u32,
}

impl Source {
    /// Reads the chain of `PROFILE_SOURCE_INFO` that Windows answers with.
    pub fn parse_list(mut list: &[u8]) -> Vec<Self> {
        let next = || {
            let mut fields = Fields(list);
            let (step, id, min_interval, max_interval) = (fields.u32()?, fields.u32()?, fields.u32()?, fields.u32()?);
            fields.take(8)?;
            list = if step == 0 { &[] } else { Fields::at(list, step as usize).0 };
            Some(Self { id, name: fields.utf16().to_string(), min_interval, max_interval })
        };
        std::iter::from_fn(next).collect()
    }

    /// Timers are listed on every machine, also where there is no PMU.
    pub fn is_timer(&self) -> bool {
        self.name.starts_with("Timer")
    }
}

/// Something to count.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Counter {
    /// A generic event of [`GENERIC`] or the name of a source, in any letter case.
    Named(String),
    /// An event code, laid out as perf's raw `config`.
    Raw(u64),
}

impl Counter {
    /// The name of the source that counts it. A raw code is listed under this name while it is registered.
    pub fn name(&self) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Raw(config) => format!("{RAW_PREFIX}{config:x}"),
        }
    }

    /// The counter whose [`Self::name`] this is.
    pub fn from_name(name: &str) -> Self {
        let raw = name.strip_prefix(RAW_PREFIX).and_then(|hex| u64::from_str_radix(hex, 16).ok());
        raw.map_or_else(|| Self::Named(name.to_owned()), Self::Raw)
    }

    /// The listed sources that can count it, best first.
    pub fn candidates<'a>(&self, listed: &'a [Source]) -> Vec<&'a Source> {
        let name = self.name();
        let generic = GENERIC.iter().find(|(generic, _)| generic.eq_ignore_ascii_case(&name));
        let find = |name: &&str| listed.iter().find(|source| source.name.eq_ignore_ascii_case(name));
        generic.map_or(&[name.as_str()][..], |(_, names)| names).iter().filter_map(find).collect()
    }
}

const RAW_PREFIX: &str = "pmcount-r";

/// Whose event codes a CPU takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Vendor {
    Intel,
    Amd,
    Arm,
}

/// The version and the event bytes with which Windows registers `config`. `None` if it has no room for some bit.
pub fn raw_event(vendor: Vendor, config: u64) -> Option<(u8, [u8; 8])> {
    let [event, umask, _, cmask, high_event, ..] = config.to_le_bytes();
    let bit = |index: u32| u8::from(config >> index & 1 == 1);
    let (allowed, version, bytes): (u64, _, _) = match vendor {
        // Invert, any-thread and edge.
        Vendor::Intel => (0xFFA4_FFFF, 2, [event, umask, cmask, bit(23), bit(21), bit(18), 0, 0]),
        Vendor::Amd if high_event == 0 => (0xFFFF, 2, [event, umask, 0, 0, 0, 0, 0, 0]),
        Vendor::Amd => (0xF_0000_FFFF, 3, [event, high_event, umask, 0, 0, 0, 0, 0]),
        Vendor::Arm => (0xFFFF, 2, config.to_le_bytes()),
    };
    (config & !allowed == 0).then_some((version, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_find_the_listed_sources_best_first() {
        let source = |id, name: &str| Source { id, name: name.into(), min_interval: 1, max_interval: 2 };
        let listed = [source(2, "TotalIssues"), source(25, "InstructionRetired"), source(40, "pmcount-rc0")];
        let ids = |counter: Counter| counter.candidates(&listed).iter().map(|source| source.id).collect::<Vec<_>>();
        assert_eq!(ids(Counter::from_name("instructions")), [25, 2]);
        assert_eq!(ids(Counter::from_name("totalissues")), [2]);
        assert_eq!(ids(Counter::Raw(0xC0)), [40]);
        assert_eq!(ids(Counter::from_name("cycles")), []);
        assert_eq!(Counter::from_name("pmcount-rc0"), Counter::Raw(0xC0));
    }

    #[test]
    fn raw_codes_keep_every_bit_or_are_refused() {
        assert_eq!(raw_event(Vendor::Intel, 0x0184_010E), Some((2, [0x0E, 1, 1, 1, 0, 1, 0, 0])));
        assert_eq!(raw_event(Vendor::Amd, 0x1_0000_078E), Some((3, [0x8E, 1, 7, 0, 0, 0, 0, 0])));
        assert_eq!(raw_event(Vendor::Amd, 0x0100_00C0), None);
    }
}
