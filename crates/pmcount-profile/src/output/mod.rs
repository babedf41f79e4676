//! A profile in each format that `report` and `annotate` write.

pub mod firefox;
pub mod folded;
pub mod html;
pub mod json;
pub mod text;

use pmcount::Source;
use pmcount::text::{grouped, quantity};

use crate::{Event, Role, Routine};

/// A share as a percentage: `12.34%`. Empty for nothing at all, so that what matters stands out in a column.
///
/// ```
/// use pmcount_profile::output::percent;
///
/// assert_eq!([percent(0.1234), percent(0.0)], ["12.34%", ""]);
/// ```
pub fn percent(share: f64) -> String {
    if share > 0.0 { format!("{:.2}%", share * 100.0) } else { String::new() }
}

impl Event {
    /// A period in this event's unit: `1.20 s`, `16.4M`. Empty for 0.
    pub(crate) fn amount(&self, period: u64) -> String {
        if period > 0 { quantity(period as f64, self.unit) } else { String::new() }
    }

    /// Its total and how far that can be trusted, on one line.
    pub fn summary(&self) -> String {
        let Self { name, source, status, total, .. } = self;
        if *source == Source::Simulated {
            return format!("{name}: {} (simulated, {status})", grouped(total.period));
        }
        let amount =
            if total.samples > 0 { format!(" for {}", quantity(total.period as f64, self.unit)) } else { "".into() };
        let skid = if self.skids && total.samples > 0 { "; may skid past the cause" } else { "" };
        let [samples, lost, throttled] = [total.samples, self.lost, self.throttled].map(grouped);
        format!("{name}: {samples} samples{amount}, {lost} lost, {throttled} throttled ({source}{skid})")
    }
}

impl Routine {
    /// Its name, marked if it is inlined.
    pub fn label(&self) -> String {
        if self.role == Role::Inlined { format!("{} (inlined)", self.name) } else { self.name.to_string() }
    }
}
