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
    last: (u32, u32),
}

impl Witness {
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
        let last = std::mem::replace(&mut self.last, (stamp.serial, unseen));
        (last == (stamp.serial.wrapping_sub(1), unseen))
            & (self.returned <= stamp.returned)
            & (seen.last < stamp.called)
            & way_in.is_some_and(|ticks| ticks <= LONGEST_WAY_INTO_CALL)
    }
}
