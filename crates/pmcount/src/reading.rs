//! The arithmetic of free-running counters: differences, several kinds of core, and multiplexing.

use crate::{Absence, Count, Status};

/// A counter's value, and for how long it was wanted and for how long it really counted. Both times are 0 for a
/// counter that is never taken off its PMU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Reading {
    pub value: u64,
    pub enabled: u64,
    pub running: u64,
}

/// Why a counter that opened gives no reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), allow(dead_code))]
pub(crate) enum Unreadable {
    Evicted = 1,
    Closed,
    Forked,
    Backwards,
    Dropped,
    Untraced,
    Unsettled,
}

impl Unreadable {
    pub const ALL: [Self; 7] =
        [Self::Evicted, Self::Closed, Self::Forked, Self::Backwards, Self::Dropped, Self::Untraced, Self::Unsettled];
}

impl From<Unreadable> for Absence {
    fn from(cause: Unreadable) -> Self {
        Self::lost(match cause {
            Unreadable::Evicted => "another user of the PMU took its counter; count fewer events at once",
            Unreadable::Closed => "the program closed its descriptor; open it after closing descriptors",
            Unreadable::Forked => "it was opened before fork and counts the parent; open it again in the child",
            Unreadable::Backwards => "it ran backwards, as a clock can across a suspend; measure again",
            Unreadable::Dropped => "the kernel trace dropped events; measure again, with fewer or longer regions",
            Unreadable::Untraced => "the kernel trace was stopped, or restarted to add a counter; measure again",
            Unreadable::Unsettled => {
                "the program ended before its counts arrived; return from main, or call report() first"
            }
        })
    }
}

impl Reading {
    pub const fn of(value: u64) -> Self {
        Self { value, enabled: 0, running: 0 }
    }

    /// What was added after `earlier`. Scale this, never the totals: their ratios differ.
    pub fn since(self, earlier: Self) -> Result<Self, Unreadable> {
        Ok(Self {
            value: self.value.checked_sub(earlier.value).ok_or(Unreadable::Backwards)?,
            enabled: self.enabled.saturating_sub(earlier.enabled),
            running: self.running.saturating_sub(earlier.running),
        })
    }

    /// Both stretches, one after the other.
    #[inline]
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn plus(self, more: Self) -> Self {
        Self {
            value: self.value.wrapping_add(more.value),
            enabled: self.enabled.wrapping_add(more.enabled),
            running: self.running.wrapping_add(more.running),
        }
    }

    /// This difference without `overhead` events of the measuring code, if it is sure to hold them.
    #[inline]
    pub fn less(self, overhead: u64) -> Self {
        Self { value: self.value.saturating_sub(if self.ran_throughout() { overhead } else { 0 }), ..self }
    }

    /// Joins one thread's counts on two kinds of core. They take turns, so each one's idle time is the other's
    /// running time, and scaling each would count twice.
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    pub fn alternating_with(self, other: Self) -> Self {
        Self {
            value: self.value.wrapping_add(other.value),
            enabled: self.enabled.max(other.enabled),
            running: self.running + other.running,
        }
    }

    #[inline]
    pub fn ran_throughout(self) -> bool {
        // The parts of a joined reading are taken microseconds apart.
        self.running >= self.enabled - self.enabled / 2000
    }
}

/// The sum of differences that were counted side by side, as on different threads or CPUs.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sum {
    value: u64,
    scaled: bool,
    time_counted: u64,
    time_never_counted: u64,
}

impl Sum {
    pub fn add(mut self, part: Reading) -> Self {
        if part.running == 0 && part.enabled > 0 {
            self.time_never_counted += part.enabled;
            return self;
        }
        let whole = part.ran_throughout();
        self.value =
            self.value.saturating_add(if whole { part.value } else { scale(part.value, part.enabled, part.running) });
        self.scaled |= !whole;
        self.time_counted += part.enabled;
        self
    }

    /// The total and whether any of it is scaled. `None` if no part ever ran.
    pub fn total(self) -> Option<(u64, Status)> {
        match (self.time_never_counted, self.time_counted) {
            (0, _) => Some((self.value, if self.scaled { Status::Scaled } else { Status::Counted })),
            (_, 0) => None,
            (never, counted) => Some((scale(self.value, counted + never, counted), Status::Scaled)),
        }
    }

    /// `blank` with this total, multiplied by `unit_scale` if the event has one.
    #[cfg(target_os = "linux")]
    pub fn fill(self, blank: Count, unit_scale: Option<f64>) -> Count {
        fill(blank, self.total().ok_or_else(never_scheduled), unit_scale)
    }
}

/// `blank` with a figure, multiplied by `unit_scale` if the event has one.
pub(crate) fn fill(blank: Count, figure: Result<(u64, Status), Absence>, unit_scale: Option<f64>) -> Count {
    match (figure, unit_scale) {
        _ if blank.reason.is_some() => blank,
        (Err(absence), _) => blank.absent(absence),
        (Ok((value, status)), None) => blank.with_value(value).weakened(status),
        (Ok((value, status)), Some(scale)) => blank.with_value(value as f64 * scale).weakened(status),
    }
}

/// The middle one of `values`, which interruptions and a coarse clock both leave alone.
pub(crate) fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    values.get(values.len() / 2).copied().unwrap_or(0)
}

/// `value` times `numerator` over `denominator`.
pub(crate) fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1))).try_into().unwrap_or(u64::MAX)
}

/// For an event that opened and never got a counter.
pub fn never_scheduled() -> Absence {
    let watchdog = crate::event::read_line("/proc/sys/kernel/nmi_watchdog").is_some_and(|on| on == "1");
    let holder = if watchdog { " (the NMI watchdog holds one)" } else { "" };
    Absence::not_counted(format!("it never got a counter{holder}; count fewer events at once, or in smaller groups"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reading(value: u64, enabled: u64, running: u64) -> Reading {
        Reading { value, enabled, running }
    }

    fn total(parts: &[Reading]) -> Option<(u64, Status)> {
        parts.iter().copied().fold(Sum::default(), Sum::add).total()
    }

    #[test]
    fn kinds_of_core_add_up_unscaled() {
        let joined = reading(700, 1000, 600).alternating_with(reading(300, 1000, 400));
        assert_eq!(total(&[joined]), Some((1000, Status::Counted)));
    }

    #[test]
    fn the_difference_is_scaled_not_the_totals() {
        let difference = reading(1100, 3000, 1100).since(reading(1000, 1000, 100)).unwrap();
        assert_eq!(total(&[difference]), Some((200, Status::Scaled)));
    }

    #[test]
    fn what_never_ran_is_not_zero() {
        assert_eq!(total(&[reading(0, 1000, 0)]), None);
        assert_eq!(total(&[reading(0, 1000, 0), reading(50, 1000, 1000)]), Some((100, Status::Scaled)));
        assert_eq!(total(&[reading(0, 0, 0)]), Some((0, Status::Counted)), "a sleeping thread does nothing");
    }

    #[test]
    fn a_counter_that_runs_backwards_gives_no_huge_number() {
        assert_eq!(Reading::of(5).since(Reading::of(6)), Err(Unreadable::Backwards));
    }
}
