//! The ratios that are shown whenever both of their events were asked for.

use crate::event::generic_name_of;
use crate::{Count, Source};

/// Name, numerator, denominator, and whether it is a percentage.
const RATIOS: &[(&str, &str, &str, bool)] = &[
    ("ipc", "instructions", "cycles", false),
    ("branch-miss-rate", "branch-misses", "branches", true),
    ("cache-miss-rate", "cache-misses", "cache-references", true),
    ("L1-dcache-miss-rate", "L1-dcache-load-misses", "L1-dcache-loads", true),
    ("LLC-miss-rate", "LLC-load-misses", "LLC-loads", true),
    ("dTLB-miss-rate", "dTLB-load-misses", "dTLB-loads", true),
];

/// Misses per thousand instructions stand in where a rate's own denominator was not counted.
const PER_INSTRUCTION: &[(&str, &str, &str)] =
    &[("branch-mpki", "branch-misses", "branch-miss-rate"), ("cache-mpki", "cache-misses", "cache-miss-rate")];

/// The numerator and denominator of each of [`ratios`], which are best counted at the same time.
#[doc(hidden)]
pub fn ratio_operands() -> impl Iterator<Item = [&'static str; 2]> {
    RATIOS.iter().map(|&(_, numerator, denominator, _)| [numerator, denominator])
}

/// IPC and miss rates. One whose operands are absent or were counted in different modes is left out, and so is one
/// that `counts` already has.
///
/// ```
/// use pmcount::{Count, Mode, Source};
///
/// let count = |event, value: u64| Count::new(event, Source::Hardware, Mode::User).with_value(value);
/// let ratios = pmcount::ratios(&[count("instructions", 3000), count("cycles", 2000)]);
/// assert_eq!((ratios[0].event.as_str(), ratios[0].real()), ("ipc", Some(1.5)));
/// ```
pub fn ratios(counts: &[Count]) -> Vec<Count> {
    // Every operand is a PMU's, and reports of many regions come here for each.
    let candidates = counts.iter().filter(|count| count.source != Source::Software && count.value.is_some());
    let named: Vec<(String, &Count)> =
        candidates.filter_map(|count| Some((generic_name_of(&count.event)?, count))).collect();
    let all_called =
        |wanted: &'static str| named.iter().filter(move |(name, _)| name == wanted).map(|(_, count)| *count);
    let ratio = |name: &str, numerator, denominator, factor: f64| {
        let mut pairs = all_called(numerator).flat_map(|top| all_called(denominator).map(move |bottom| (top, bottom)));
        let (top, bottom) = pairs.find(|(top, bottom)| top.mode == bottom.mode && top.source == bottom.source)?;
        let derived = Count::derive(name, &[top, bottom], |values| factor * values[0] / values[1]);
        derived.value.is_some().then_some(derived)
    };
    let mut found: Vec<Count> = RATIOS
        .iter()
        .filter_map(|&(name, top, bottom, percent)| match percent {
            true => ratio(name, top, bottom, 100.0).map(|rate| rate.with_unit("%")),
            false => ratio(name, top, bottom, 1.0),
        })
        .collect();
    for &(name, misses, rate) in PER_INSTRUCTION {
        if !found.iter().any(|count| count.event == rate) {
            found.extend(ratio(name, misses, "instructions", 1000.0));
        }
    }
    found.retain(|ratio| counts.iter().all(|count| count.event != ratio.event));
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Absence, Mode};

    #[test]
    fn only_comparable_counted_operands_give_a_ratio() {
        let count = |event, mode, value: u64| Count::new(event, Source::Hardware, mode).with_value(value);
        let counts = [
            count("instructions", Mode::User, 2000),
            count("cpu-cycles", Mode::User, 1000),
            count("branch-misses", Mode::User, 10),
            count("branches", Mode::Kernel, 100),
            count("cache-misses", Mode::User, 0).absent(Absence::unsupported("unmapped")),
        ];
        let found: Vec<_> = ratios(&counts).into_iter().map(|count| (count.real(), count.event)).collect();
        assert_eq!(found, [(Some(2.0), "ipc".into()), (Some(5.0), "branch-mpki".into())]);
    }
}
