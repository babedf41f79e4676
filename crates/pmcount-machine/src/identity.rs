//! Which processor this is, in the terms by which tables and metrics are chosen.

use std::fmt;
use std::str::FromStr;

use pmcount::cpu::Cpu;
use pmcount::event::{Pmu, Reach, Resolver, read_line};

use crate::Error;

/// The most bytes in a compiled key: repetitions can make a short one huge.
const LARGEST_PATTERN: usize = 32 << 10;

/// A processor's model, written as perf's `PERF_CPUID` is: `GenuineIntel-6-55-4`, or Arm's `0x410fd0c0`.
///
/// ```
/// use pmcount_machine::CpuId;
///
/// let cascade_lake: CpuId = "GenuineIntel-6-55-7".parse()?;
/// let from_a_dump = CpuId::from_cpuid(|leaf| match leaf {
///     0 => [0x16, u32::from_le_bytes(*b"Genu"), u32::from_le_bytes(*b"ntel"), u32::from_le_bytes(*b"ineI")],
///     1 => [0x50657, 0, 0, 0],
///     _ => [0; 4],
/// });
/// assert_eq!(from_a_dump, cascade_lake);
/// # Ok::<(), pmcount_machine::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CpuId {
    /// From CPUID.
    X86 {
        /// Such as `AuthenticAMD`.
        vendor: String,
        /// Written in decimal.
        family: u32,
        /// Written in hexadecimal.
        model: u32,
        /// It tells Skylake-SP from Cascade Lake.
        stepping: Option<u32>,
    },
    /// The main ID register, `MIDR_EL1`.
    Arm(u32),
}

impl CpuId {
    /// From a function that gives EAX, EBX, ECX and EDX of a CPUID leaf.
    pub fn from_cpuid(cpuid: impl Fn(u32) -> [u32; 4]) -> Self {
        let [_, start, end, middle] = cpuid(0);
        let vendor = String::from_utf8_lossy([start, middle, end].map(u32::to_le_bytes).as_flattened()).into_owned();
        let Cpu { family, model, .. } = Cpu::from_cpuid(&cpuid);
        Self::X86 { vendor, family, model, stepping: Some(cpuid(1)[0] & 0xf) }
    }

    /// The cores that `pmu` counts for. An Arm machine can mix models, and tells them in sysfs.
    pub(crate) fn of_cores(resolver: &Resolver, pmu: &Pmu) -> Option<Self> {
        let cpu = match &pmu.reach {
            Reach::Core(Some(cpus)) => *cpus.first()?,
            _ => resolver.online_cpus().and_then(|cpus| cpus.first().copied()).unwrap_or(0),
        };
        let register = resolver.sysfs().join(format!("devices/system/cpu/cpu{cpu}/regs/identification/midr_el1"));
        read_line(register).and_then(|midr| midr.parse().ok()).or_else(Self::of_this_x86)
    }

    fn of_this_x86() -> Option<Self> {
        #[cfg(target_arch = "x86_64")]
        return Some(Self::from_cpuid(|leaf| {
            let answer = std::arch::x86_64::__cpuid(leaf);
            [answer.eax, answer.ebx, answer.ecx, answer.edx]
        }));
        #[cfg(not(target_arch = "x86_64"))]
        None
    }

    /// The family and model, if it is this x86 vendor's.
    pub(crate) fn model_of(&self, wanted: &str) -> Option<(u32, u32)> {
        match self {
            Self::X86 { vendor, family, model, .. } if vendor.eq_ignore_ascii_case(wanted) => Some((*family, *model)),
            _ => None,
        }
    }

    /// An Arm core's implementer and part number, such as `0x41d0c`.
    pub(crate) fn arm_part(&self) -> Option<u32> {
        match self {
            Self::Arm(midr) => Some(midr >> 24 << 12 | midr >> 4 & 0xfff),
            Self::X86 { .. } => None,
        }
    }

    /// Whether the key of a row of `mapfile.csv` means this processor. An x86 key is a regular expression, which may
    /// leave out the stepping.
    pub(crate) fn matches(&self, key: &str) -> bool {
        let Self::X86 { vendor, family, model, .. } = self else {
            return key.parse::<Self>().is_ok_and(|key| key.arm_part() == self.arm_part());
        };
        let spellings = [self.to_string(), format!("{vendor}-{family}-{model:X}")];
        if !key.contains(['[', '(', '+', '*', '|', '.']) {
            return spellings.iter().any(|spelling| spelling.eq_ignore_ascii_case(key));
        }
        let pattern = regex_lite::RegexBuilder::new(&format!("(?i)^(?:{key})$")).size_limit(LARGEST_PATTERN).build();
        pattern.is_ok_and(|pattern| spellings.iter().any(|spelling| pattern.is_match(spelling)))
    }
}

impl FromStr for CpuId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let hex = |digits: &str| u64::from_str_radix(&digits.to_lowercase().replacen("0x", "", 1), 16).ok();
        let parsed = || match text.split('-').map(str::trim).collect::<Vec<_>>()[..] {
            // The register's upper half is reserved, and not always zero.
            [midr] => hex(midr).map(|midr| Self::Arm(midr as u32)),
            [vendor, family, model, ref stepping @ ..] if stepping.len() <= 1 => Some(Self::X86 {
                vendor: vendor.into(),
                family: family.parse().ok()?,
                model: hex(model)?.try_into().ok()?,
                stepping: match stepping.first() {
                    Some(digits) => Some(hex(digits)?.try_into().ok()?),
                    None => None,
                },
            }),
            _ => None,
        };
        parsed().ok_or_else(|| Error::CpuId(text.into()))
    }
}

impl fmt::Display for CpuId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::X86 { vendor, family, model, stepping } => {
                write!(f, "{vendor}-{family}-{model:X}")?;
                stepping.map_or(Ok(()), |stepping| write!(f, "-{stepping:X}"))
            }
            Self::Arm(midr) => write!(f, "{midr:#018x}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(id: &str, key: &str) -> bool {
        id.parse::<CpuId>().unwrap().matches(key)
    }

    #[test]
    fn a_key_matches_the_whole_model_with_or_without_its_stepping() {
        assert!(matches(" genuineintel-6-5e-3 ", "GenuineIntel-6-5E"));
        assert!(matches("GenuineIntel-6-55-7", "GenuineIntel-6-55-[56789ABCDEF]"));
        assert!(!matches("GenuineIntel-6-55-4", "GenuineIntel-6-55-[56789ABCDEF]"));
        let zen3 = "AuthenticAMD-25-([245][[:xdigit:]]|[[:xdigit:]])";
        assert!(matches("AuthenticAMD-25-01-1", zen3) && !matches("AuthenticAMD-25-11-1", zen3));
    }

    #[test]
    fn an_arm_core_matches_in_any_revision() {
        assert!(matches("0x413fd0c1", "0x00000000410fd0c0") && !matches("0x410fd0d0", "0x00000000410fd0c0"));
        assert!(!matches("0x413fd0c1", "GenuineIntel-6-5E"));
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "skylake", "GenuineIntel-6", "GenuineIntel-6-zz", "a-1-2-3-4"] {
            assert!(text.parse::<CpuId>().is_err(), "{text}");
        }
    }
}
