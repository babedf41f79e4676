//! Events that one process has looked up, for the regions of another, which has no vendor tables.

use serde::{Deserialize, Serialize};

use super::{Event, Resolver};

/// Linux refuses to start a program with a variable of 128 KiB, and Windows one of 32 Ki characters.
const LONGEST: usize = if cfg!(windows) { 30_000 } else { 120_000 };

/// What a list of events means. A command's regions take it from [`VARIABLE`](Self::VARIABLE) for as long as
/// `PMCOUNT_EVENTS` is that list.
#[derive(Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The value of `PMCOUNT_EVENTS`.
    pub list: String,
    /// What to count for it.
    pub events: Vec<Event>,
}

impl Handover {
    /// The environment variable.
    pub const VARIABLE: &str = "PMCOUNT_RESOLVED";

    /// The variable's value, unless that would be too long.
    pub fn to_value(&self) -> Option<String> {
        serde_json::to_string(self).ok().filter(|value| value.len() <= LONGEST)
    }

    pub(crate) fn events_for(list: &str, value: &str) -> Option<Vec<Event>> {
        serde_json::from_str(value).ok().filter(|found: &Self| found.list.trim() == list).map(|found| found.events)
    }
}

impl Event {
    /// Whether its name is known only from [more names](super::NameSource).
    #[doc(hidden)]
    pub fn needs_tables(&self) -> bool {
        self.definition.generic.is_none() && Resolver::at("/sys").parse(&self.name).is_err()
    }
}
