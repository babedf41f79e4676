//! How much an event's count may grow.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

/// Half of the 1% that the gate must always catch.
const DEFAULT: &str = "instructions=0.5%";
/// Counts per call are quotients that have been through JSON.
const ROUNDING: f64 = 1e-12;

/// `EVENT=2%`, `EVENT=+10` or `EVENT=2%+10`: a share of the baseline's count, and a number on top of it.
///
/// ```
/// let limit: pmcount_bench::gate::Limit = "cache-misses=5%+100".parse()?;
/// assert_eq!(limit.allowance(1000.0).round(), 150.0);
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Limit {
    /// The event that is gated.
    pub event: String,
    /// The growth allowed, in percent.
    pub percent: f64,
    /// The growth allowed beyond that, in the event's unit.
    pub absolute: f64,
}

impl Limit {
    /// The most that a count may exceed `baseline` by.
    pub fn allowance(&self, baseline: f64) -> f64 {
        baseline * (self.percent / 100.0 + ROUNDING) + self.absolute
    }
}

impl FromStr for Limit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number =
            |text: &str| text.trim().parse::<f64>().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
        let parse = || {
            let (event, amount) = text.rsplit_once('=').filter(|(event, _)| !event.trim().is_empty())?;
            let (percent, rest) = match amount.split_once('%') {
                Some((percent, rest)) => (number(percent)?, rest.trim()),
                None if number(amount) == Some(0.0) => (0.0, ""),
                None => (0.0, Some(amount.trim()).filter(|amount| !amount.is_empty())?),
            };
            let absolute = if rest.is_empty() { 0.0 } else { number(rest.strip_prefix('+')?)? };
            Some(Self { event: event.trim().into(), percent, absolute })
        };
        parse().ok_or_else(|| "write a limit as instructions=1%, page-faults=+10 or cache-misses=5%+100".into())
    }
}

impl fmt::Display for Limit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.percent, self.absolute) {
            (percent, 0.0) => write!(f, "{}={percent}%", self.event),
            (0.0, absolute) => write!(f, "{}=+{absolute}", self.event),
            (percent, absolute) => write!(f, "{}={percent}%+{absolute}", self.event),
        }
    }
}

/// The events that are gated, as `--limit` gives them.
///
/// ```
/// let limits: pmcount_bench::gate::Limits = "instructions=1%, cpu/event=0xc0,umask=0/=+10".parse()?;
/// assert!(limits.iter().map(|limit| &limit.event).eq(["instructions", "cpu/event=0xc0,umask=0/"]));
/// # Ok::<(), String>(())
/// ```
#[derive(Clone, Debug, clap::Args)]
pub struct Limits {
    /// Gate these events, each as EVENT=2%, EVENT=+10 or EVENT=2%+10
    #[arg(long = "limit", value_name = "LIMITS", value_parser = list, env = "PMCOUNT_LIMIT", default_value = DEFAULT)]
    lists: Vec<List>,
}

type List = Vec<Limit>;

/// A comma between a PMU's slashes belongs to the event. An amount shows that a slash was a metric's, as in `a/b=1%`.
fn list(text: &str) -> Result<List, String> {
    let mut is_in_terms = false;
    let is_separator = |letter| {
        is_in_terms = (is_in_terms ^ (letter == '/')) && !matches!(letter, '%' | '+');
        letter == ',' && !is_in_terms
    };
    text.split(is_separator).map(str::parse).collect()
}

impl Limits {
    /// In the order given.
    pub fn iter(&self) -> impl Iterator<Item = &Limit> {
        self.lists.iter().flatten()
    }
}

impl FromStr for Limits {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self { lists: vec![list(text)?] })
    }
}

impl Default for Limits {
    fn default() -> Self {
        DEFAULT.parse().expect("the default is a limit")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limits_are_read_as_people_type_them() {
        let read = |text: &str| text.parse::<Limit>().map(|limit| limit.to_string()).ok();
        assert_eq!(read(" cycles = 1.5 % + 10 ").unwrap(), "cycles=1.5%+10");
        assert_eq!([read("a=+3"), read("a=0"), read("a=+2%")].map(Option::unwrap), ["a=+3", "a=0%", "a=2%"]);
        for bad in ["instructions", "a=", "=1%", "a=1", "a=-1%", "a=nan%", "a=inf%", "a=1%2", "a=1%+"] {
            assert_eq!(read(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_lone_slash_joins_no_limits() {
        let limits = list("cycles/instructions=1%,cpu/event=0,umask=1/u=+2,faults/s=+3,time=4%").unwrap();
        let events = ["cycles/instructions", "cpu/event=0,umask=1/u", "faults/s", "time"];
        assert_eq!(limits.iter().map(|limit| &limit.event).collect::<Vec<_>>(), events);
    }

    #[test]
    fn whatever_is_read_is_read_again_from_how_it_is_shown() {
        const PIECES: [&str; 14] = ["a", "a=", "=", "%", "1%", "+", "+2", "0", ",", "/", " ", "e9", "é", "-"];
        let mut random = fastrand::Rng::with_seed(9);
        let mut text = || (0..random.usize(..7)).map(|_| random.choice(PIECES).unwrap()).collect::<String>();
        let limits: Vec<Limit> = (0..50_000).flat_map(|_| list(&text())).flatten().collect();
        assert!(limits.len() > 100);
        limits.iter().for_each(|limit| assert_eq!(limit.to_string().parse().as_ref(), Ok(limit)));
    }
}
