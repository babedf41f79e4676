//! Measuring one benchmark: natively for time, and under the simulator for counts.

pub mod guest;
pub mod native;
mod sampling;
pub mod simulated;

use pmcount::Count;
use serde::Serialize;

use crate::counter::{Amounts, UNITS};
use crate::functions::Function;
use crate::stats::Summary;

/// One benchmark's result. All counts are per call.
#[derive(Debug, Serialize)]
pub struct Benchmark {
    pub name: String,
    pub counts: Vec<Count>,
    pub throughput: Vec<Count>,
    #[serde(flatten)]
    pub timing: Timing,
    /// How many calls the simulated counts are the mean of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulated_calls: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub functions: Vec<Function>,
    #[serde(skip)]
    pub amounts: Amounts,
}

/// How the time was found. Times are in nanoseconds per call.
#[derive(Debug, Default, Serialize)]
pub struct Timing {
    pub latency: bool,
    pub calls_per_sample: usize,
    pub samples: usize,
    /// Samples during which the thread was switched out, and stayed on its CPU.
    pub switched: Option<usize>,
    pub migrated: Option<usize>,
    /// How many of those two kinds were left out: all, or none if too few others remained.
    pub set_aside: usize,
    /// The least time that can be told from none.
    pub resolution: Option<f64>,
    pub below_resolution: bool,
    /// Three standard errors of the time.
    pub uncertainty: Option<f64>,
    /// What was subtracted.
    pub overhead: Option<f64>,
    /// Of the samples that were kept, before that.
    pub raw_time: Option<Summary>,
    pub raw_samples: Vec<f64>,
    #[serde(skip)]
    pub core_hz: Option<f64>,
}

impl Benchmark {
    /// The count of an event.
    pub fn count(&self, event: &str) -> Option<&Count> {
        pmcount::find_count(&self.counts, event)
    }

    /// For each unit that the benchmark processes: how many a second, then cycles and instructions for each.
    pub fn work_out_throughput(&mut self) {
        let mut rates = Vec::new();
        for (unit, amount) in UNITS.into_iter().zip(self.amounts).filter_map(|(unit, amount)| Some((unit, amount?))) {
            let resolved = |event| self.count(event).filter(|_| !self.timing.below_resolution);
            let speed = |time| Count::derive(&format!("{unit}s/s"), &[time], |time| amount * 1e9 / time[0]);
            let cost = |count: &Count| Count::derive(&format!("{}/{unit}", count.event), &[count], |n| n[0] / amount);
            rates.extend(resolved("time").map(speed));
            rates.extend([resolved("cycles"), self.count("instructions")].into_iter().flatten().map(cost));
        }
        self.throughput = rates;
    }
}
