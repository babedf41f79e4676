//! `stat` under the simulator: when it is used, its run, and how that joins the native ones.

use anyhow::{Result, ensure};
use pmcount::event::parse;
use pmcount::{Collector, Count, RegionReport, Source};
use pmcount_run::{Meter, Subject, launch};
use pmcount_sim::Simulation;

use super::run::{Job, Run, regions_of};
use crate::simulation::{self, Options};

const DEFAULT_EVENTS: &str = "instructions,branches,branch-misses,L1-dcache-loads,L1-dcache-load-misses,\
    L1-dcache-stores,L1-dcache-store-misses,cache-misses,dTLB-load-misses,dTLB-store-misses";

/// How the first run is simulated.
pub struct Plan {
    simulation: Simulation,
    /// What the user is told of it.
    pub remark: Option<String>,
}

impl Plan {
    /// Decides whether the first of `runs` runs is simulated, and if so completes the job's events.
    pub fn choose(options: &Options, job: &mut Job, runs: u32) -> Result<Option<Self>> {
        if job.subject != Subject::Command || job.interval.is_some() {
            ensure!(
                !options.is_requested(),
                "the simulator counts a whole command that it starts: drop -p, -a, -C and -I"
            );
            return Ok(None);
        }
        let candidates = Vec::from_iter(job.events.iter().filter(|event| event.needs_pmu()).cloned());
        if !options.is_chosen(&job.events, &Meter::start(&candidates, &job.subject)?.prospects()) {
            return Ok(None);
        }
        if job.named.is_none() {
            job.events.retain(|event| !event.needs_pmu());
            job.events.extend(parse(DEFAULT_EVENTS)?);
        } else if runs > 1 && job.events.iter().all(|event| event.needs_pmu()) {
            // The native runs are for this.
            job.events.extend(parse("time")?);
            job.named = job.named.take().map(|list| list + ",time");
        }
        let of_regions = std::env::var("PMCOUNT_EVENTS").ok().and_then(|list| parse(&list).ok()).unwrap_or_default();
        let simulation = options.simulation(&[&job.events[..], &of_regions].concat());
        let unasked = "This machine gives no hardware counts, so they were simulated (`--no-simulate` leaves them out)";
        let remark = match (options.is_requested(), runs) {
            (true, _) => None,
            (false, 1) => Some(format!("{unasked}; `-r 3` gives time as well")),
            (false, _) => Some(unasked.into()),
        };
        Ok(Some(Self { simulation, remark }))
    }

    pub fn run(&self, job: &Job) -> Result<Run> {
        let collector = Collector::new();
        let native = job.command(collector.as_ref().ok()).expect("only a command is simulated");
        let (command, run) = simulation::prepare(&self.simulation, &native)?;
        let finished = launch(command)?.wait()?;
        let outcome = simulation::finish(run)?;
        Ok(Run {
            status: finished.status,
            counts: job.events.iter().map(|event| outcome.count(event)).collect(),
            peak_memory: None,
            regions: regions_of(collector),
            is_simulated: true,
            changed_user: finished.usage.changed_user,
        })
    }
}

/// Whether it is the simulator's to give, even if this time it could not.
pub fn is_simulators(count: &Count) -> bool {
    count.source == Source::Simulated && count.model.is_some()
}

fn join_counts(native: &mut Vec<Count>, simulated: Vec<Count>) {
    for count in simulated.into_iter().filter(is_simulators) {
        match native.iter_mut().find(|other| other.event == count.event) {
            Some(other) => *other = count,
            None => native.push(count),
        }
    }
}

/// Puts the simulated run's counts into the native runs' regions.
pub fn join_regions(native: &mut Vec<RegionReport>, simulated: Vec<RegionReport>) {
    let places: std::collections::HashMap<_, _> = native.iter().map(|region| region.name.clone()).zip(0..).collect();
    for region in simulated {
        let Some(&place) = places.get(&region.name) else {
            native.push(region);
            continue;
        };
        let joined: &mut RegionReport = &mut native[place];
        join_counts(&mut joined.counts, region.counts);
        join_counts(&mut joined.self_counts, region.self_counts);
        join_counts(&mut joined.overhead, region.overhead);
        // Each run has its own number of calls, which may depend on time.
        join_counts(&mut joined.per_call, region.per_call);
        joined.ratios = pmcount::ratios(&joined.per_call);
        join_regions(&mut joined.children, region.children);
    }
}
