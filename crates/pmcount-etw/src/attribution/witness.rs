//! Whether a trace has all that counts of a thread between two of its markers, by the thread's own [`Stamp`]s.
//!
//! Counters run freely, so a system call that is missing does no harm. Only these do: a marker, the exit after the
//! earlier marker, the entry before the later one, and a switch.

use crate::Stamp;

/// A switch after the stamp is in no count yet. What can hide in so few ticks is no longer than an interrupt.
const LONGEST_WAY_INTO_CALL: u64 = 8192;

/// How often the trace shows the thread leaving a CPU, and when it last did.
#[derive(Clone, Copy, Default)]
struct Switches {
    count: u32,
    last: u64,
}

#[derive(Default)]
pub struct Witness {
    /// When the thread first left a system call after its last marker.
    pub returned: u64,
    entered: u64,
    switches: Switches,
    before_entry: Switches,
    /// Of the last stamp: its number, and how many of its switches the trace lacks. That is too few if it is unsure.
    last: Option<(u32, u32)>,
    /// The trace has shown a switch that the thread's own count missed, so that count proves nothing.
    has_lagged: bool,
}

impl Witness {
    /// The thread's events may have come out of order, so the next stamp is compared with none.
    pub fn forget(&mut self) {
        self.last = None;
    }

    #[inline]
    pub fn switch(&mut self, time: u64) {
        self.switches = Switches { count: self.switches.count.wrapping_add(1), last: time };
    }

    #[inline]
    pub fn enter(&mut self, time: u64) {
        (self.entered, self.before_entry) = (time, self.switches);
    }

    /// Whether nothing is missing since the last marker.
    #[inline]
    pub fn vouches(&mut self, stamp: Stamp) -> bool {
        let way_in = self.entered.checked_sub(stamp.called);
        let seen = if way_in.is_some() { self.before_entry } else { self.switches };
        let unseen = stamp.switches.wrapping_sub(seen.count);
        let last = self.last.replace((stamp.serial, unseen)).filter(|last| last.0 == stamp.serial.wrapping_sub(1));
        let missing = last.map(|(_, earlier)| unseen.wrapping_sub(earlier) as i32);
        let is_sure = (seen.last < stamp.called) & way_in.is_some_and(|ticks| ticks <= LONGEST_WAY_INTO_CALL);
        self.has_lagged = missing.is_some_and(|missing| self.has_lagged | is_sure & (missing < 0));
        is_sure & !self.has_lagged & (missing == Some(0)) & (self.returned <= stamp.returned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_that_has_missed_a_traced_switch_vouches_no_more() {
        for (counted, expected) in [(6, [true, true, true]), (5, [true, false, false])] {
            let mut witness = Witness::default();
            let mut marker = |serial: u32, switches| {
                let called = 100 * u64::from(serial);
                if serial == 3 {
                    witness.switch(called - 50);
                }
                witness.enter(called + 1);
                witness.vouches(Stamp { serial, switches, called, returned: 0 })
            };
            marker(1, 5);
            assert_eq!([marker(2, 5), marker(3, counted), marker(4, counted)], expected);
        }
    }
}
