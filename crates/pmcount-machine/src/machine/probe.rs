//! The timed chain, run on one CPU after another.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use pmcount::Absence;
use pmcount::event::{parse_list, read_line};

use super::Settings;
use super::system::pin;
use crate::frequency::no_chain;

/// Getting onto a busy CPU can take milliseconds. CPUs that a visit does not reach come first in the next.
const LONGEST_VISIT: Duration = Duration::from_millis(50);
/// A core that has just woken, or is interrupted, is slow for a moment. So a fall is believed only after this many
/// rounds of the chain.
const MOST_ROUNDS: usize = 5;
/// A rate above this share of the last one is no fall.
const STEADY: f64 = 0.996;

/// The latest estimate for each CPU.
#[derive(Clone, Debug, Default)]
pub struct Rates(BTreeMap<u32, Probed>);

#[derive(Clone, Copy, Debug)]
enum Probed {
    Hz(f64),
    OutOfReach,
    NoChain,
}

impl Rates {
    pub fn of(&self, cpu: u32) -> Result<f64, Absence> {
        match self.0.get(&cpu) {
            Some(Probed::Hz(hz)) => Ok(*hz),
            Some(Probed::OutOfReach) => {
                Err(Absence::denied("the CPU is isolated or closed to this process, so it is not timed"))
            }
            Some(Probed::NoChain) => Err(no_chain()),
            None => Err(Absence::not_counted("its turn to be timed has not come yet")),
        }
    }
}

#[derive(Debug)]
pub struct Probe {
    may_move_thread: bool,
    /// CPUs that are kept free of other work, and so of this.
    isolated: Vec<u32>,
    rates: Rates,
    /// The CPU of the last estimate.
    last: Option<u32>,
}

impl Probe {
    pub fn new(settings: &Settings) -> Self {
        let isolated = read_line(settings.sysfs.join("devices/system/cpu/isolated")).and_then(|list| parse_list(&list));
        Self {
            may_move_thread: settings.may_move_thread,
            isolated: isolated.unwrap_or_default(),
            rates: Rates::default(),
            last: None,
        }
    }

    pub fn visit(&mut self, online: &[u32]) -> Rates {
        if self.may_move_thread {
            self.roam(online);
        } else {
            // Without a thread the earlier estimates stay.
            std::thread::scope(|scope| drop(std::thread::Builder::new().spawn_scoped(scope, || self.roam(online))));
        }
        self.rates.clone()
    }

    /// Starts where the last visit ended, which saves a thread that stayed there one move.
    fn roam(&mut self, online: &[u32]) {
        let start = Instant::now();
        let (before, from_last) = online.split_at(online.partition_point(|&cpu| Some(cpu) < self.last));
        for (index, &cpu) in from_last.iter().chain(before).enumerate() {
            if index > 1 && start.elapsed() > LONGEST_VISIT {
                break;
            }
            let is_there =
                self.may_move_thread && self.last == Some(cpu) && pmcount::clock::Instant::with_cpu().1 == Some(cpu);
            let probed = match is_there || self.isolated.binary_search(&cpu).is_err() && pin(cpu) {
                true => {
                    self.last = Some(cpu);
                    settled(self.rates.of(cpu).ok(), || pmcount::clock::probe_core_hz_briefly(3))
                        .map_or(Probed::NoChain, Probed::Hz)
                }
                false => Probed::OutOfReach,
            };
            self.rates.0.insert(cpu, probed);
        }
    }
}

/// The best of as many rounds as it takes to reach the `last` estimate again.
fn settled(last: Option<f64>, mut round: impl FnMut() -> Option<f64>) -> Option<f64> {
    let mut best = round()?;
    for _ in 1..MOST_ROUNDS {
        if last.is_some_and(|last| best >= STEADY * last) {
            break;
        }
        best = best.max(round().unwrap_or(0.0));
    }
    Some(best)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_fall_counts_only_if_it_lasts() {
        let settled = |last, rounds: &[f64]| {
            let mut rounds = rounds.iter().copied();
            super::settled(last, || Some(rounds.next().unwrap()))
        };
        assert_eq!(settled(Some(4.0), &[3.99]), Some(3.99));
        assert_eq!(settled(Some(4.0), &[3.0, 3.8, 4.01]), Some(4.01));
        assert_eq!(settled(Some(4.0), &[2.0, 2.1, 2.0, 2.0, 1.0]), Some(2.1));
        assert_eq!(settled(None, &[2.0, 2.1, 4.0, 2.0, 1.0]), Some(4.0));
    }
}
