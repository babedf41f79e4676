//! One CPU's counters, and whether they can be trusted.

use crate::{Event, MAX_COUNTERS};

/// The counters, then the time.
pub type Reading = [u64; MAX_COUNTERS + 1];
pub const TIME: usize = MAX_COUNTERS;

/// Adds to `total` what was counted between two readings.
#[inline]
pub fn add_difference(total: &mut Reading, from: &Reading, to: &Reading) {
    for lane in 0..total.len() {
        total[lane] = total[lane].wrapping_add(to[lane].wrapping_sub(from[lane]));
    }
}

#[derive(Default)]
pub struct Meter {
    pub reading: Reading,
    is_trusted: bool,
}

impl Meter {
    /// Takes the event's reading. False if the step from the last one is no count: either lacks counters or went
    /// backwards. Whether a counter was reset or misread cannot be told, so the step after that is distrusted too.
    #[inline]
    pub fn update(&mut self, event: &Event, counters: usize) -> bool {
        let mut is_sound = (event.counters.len() == counters) & (event.time >= self.reading[TIME]);
        for (last, value) in self.reading[..TIME].iter_mut().zip(event.counters) {
            let value = u64::from_le_bytes(*value);
            is_sound &= value >= *last;
            *last = value;
        }
        self.reading[TIME] = event.time;
        std::mem::replace(&mut self.is_trusted, is_sound) & is_sound
    }
}
