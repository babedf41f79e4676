//! What can go wrong before anything is counted. What goes wrong later is an [`Absence`](crate::Absence).

use std::fmt;

use crate::text::printable;

/// A request that cannot be carried out. Its text names the cause and the cure.
///
/// ```
/// let error = pmcount::Counters::open("brnach-misses").unwrap_err();
/// assert!(matches!(error, pmcount::Error::UnknownName { .. }));
/// assert!(error.to_string().contains("Did you mean branch-misses"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The event list does not follow perf's syntax.
    Syntax {
        /// The whole list.
        text: String,
        /// What was expected instead.
        problem: String,
    },
    /// No event, PMU or term has this name.
    UnknownName {
        /// What kind of name was expected.
        what: &'static str,
        /// The name as written.
        name: String,
        /// The closest known names, best first.
        nearest: Vec<String>,
        /// Where to find more names.
        cure: String,
    },
    /// The event exists, but not with these terms.
    BadEvent {
        /// The event as written.
        event: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The thread is inside a region, where its events cannot change.
    InsideRegion,
    /// The process already has a [`CallLog`](crate::CallLog).
    LogInUse,
    /// A [`CallLog`](crate::CallLog) cannot have room for this many calls.
    LogSize(usize),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let message = match self {
            Self::Syntax { text, problem } => {
                format!("cannot read the events '{text}': {problem}. A list looks like 'cycles:u,{{branches,r00c5}}'")
            }
            Self::UnknownName { what, name, nearest, cure } if nearest.is_empty() => {
                format!("unknown {what} '{name}'; {cure}")
            }
            Self::UnknownName { what, name, nearest, cure } => {
                format!("unknown {what} '{name}'. Did you mean {}? Otherwise, {cure}", nearest.join(" or "))
            }
            Self::BadEvent { event, problem } => format!("bad event '{event}': {problem}"),
            Self::InsideRegion => "a thread's events cannot change inside a region; end its regions first".into(),
            Self::LogInUse => "calls are already being logged; end that log first, or unset PMCOUNT_TRACE".into(),
            Self::LogSize(calls) => {
                format!("cannot make room for {calls} calls; ask for 1 to 4,194,304, at under 200 bytes each")
            }
        };
        f.write_str(&printable(&message))
    }
}

impl std::error::Error for Error {}
