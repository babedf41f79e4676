//! Decides which differences can account for a gap in time, and in which order.
//!
//! Time is measured in three parts: in the program, in the kernel and off the CPU. These measurements rank the parts.
//! Costs per event only bound a cause, and rank the causes within a part.

use pmcount::Source;

use super::{Kind, SUSPECTS, Suspect};
use crate::measure::{Excess, Series};

/// A cause must be able to cover this much of the gap.
const LEAST_SHARE: f64 = 0.25;
/// Counts of misses move by this much with the mere layout of memory.
const LEAST_RISE_IN_MISSES: f64 = 0.05;
/// A rate that grows by less than this has not changed in kind.
const CHANGE_IN_KIND: f64 = 2.0;
/// A core that takes fewer nanoseconds an instruction is hardly stalled.
const BRISK_PACE: f64 = 0.35;
/// How long a preempted thread may have to wait for a CPU, in nanoseconds.
const LONGEST_QUEUE: f64 = 50e6;
/// How long it usually does. A command that also blocks more often gets no more benefit of the doubt than this.
const USUAL_QUEUE: f64 = 6e6;

/// A suspect that can account for the gap.
#[derive(Debug)]
pub struct Charge {
    pub suspect: &'static Suspect,
    /// The usual counts of the faster command and the slower one.
    pub counts: [f64; 2],
    pub extra: f64,
    /// The most that one event costs here.
    pub upper: f64,
    /// The most that they all cost.
    pub covers: f64,
    /// The generic name of the event that brings this one with it.
    pub follows: Option<&'static str>,
}

/// A gap in time, and how it divides.
#[derive(Debug)]
pub struct Gap<'a> {
    sides: [&'a Series; 2],
    /// What causes are held against.
    pub size: f64,
    /// The part of the elapsed gap that was spent queueing for a CPU on a busy machine. It is not in `size`.
    pub queueing: f64,
    /// In CPU time, if that is known.
    pub cpu: Option<Excess>,
    user: Option<Excess>,
    off_cpu: Option<Excess>,
}

fn cpu_times(series: &Series) -> Vec<f64> {
    series.values("user-time").iter().zip(series.values("system-time")).map(|(user, system)| user + system).collect()
}

/// Negative while threads run side by side, so that a loss of parallelism shows as waiting.
fn off_cpu_times(series: &Series) -> Vec<f64> {
    series.times().iter().zip(cpu_times(series)).map(|(elapsed, cpu)| elapsed - cpu).collect()
}

/// The most that a measured part of the gap may be.
fn ceiling(part: Option<Excess>) -> f64 {
    part.map_or(f64::INFINITY, |part| part.amount + part.error)
}

impl<'a> Gap<'a> {
    /// Between the faster command and the slower one.
    pub fn new(sides @ [fast, slow]: [&'a Series; 2]) -> Self {
        let excess = |values: &dyn Fn(&Series) -> Vec<f64>| Excess::of(&values(fast), &values(slow));
        let amount = |excess: Option<Excess>| excess.map_or(0.0, |excess| excess.amount);
        let (elapsed, cpu) = (amount(Excess::of(fast.times(), slow.times())), excess(&cpu_times));
        let (user, mut off_cpu) = (excess(&|it| it.values("user-time").into()), excess(&off_cpu_times));
        // On a busy machine, more time on the CPU brings more time in the queue for it.
        let [preempted, blocked] = [0, 1].map(|kind| amount(excess(&|it| it.switches[kind].clone())));
        let queue = if blocked < 0.75 { LONGEST_QUEUE } else { USUAL_QUEUE };
        let is_queueing = preempted > blocked.max(0.0)
            && (0.0..=preempted * queue).contains(&amount(off_cpu))
            && amount(cpu) > elapsed / 20.0;
        let queueing = if is_queueing { amount(off_cpu.take()).min(elapsed - amount(cpu)).max(0.0) } else { 0.0 };
        Self { sides, size: elapsed - queueing, queueing, cpu, user, off_cpu }
    }

    /// How many CPUs each command keeps busy.
    pub fn parallelism(&self) -> [f64; 2] {
        self.sides.map(|side| (side.typical("user-time") + side.typical("system-time")) / side.typical("time"))
    }

    pub fn is_mostly_on_cpu(&self) -> bool {
        self.cpu.is_none_or(|cpu| cpu.amount >= LEAST_SHARE * self.size)
    }

    /// Whether this many jumps to another page are mostly misses of the last cache that both commands have. The faster
    /// one takes those in order, which a CPU prefetches and the model does not.
    pub fn hides_cache_misses(&self, jumps: f64) -> bool {
        let [fast, slow] = self.sides.map(|side| side.typical("cache-misses"));
        fast > jumps / 2.0 && slow - fast < jumps / 2.0
    }

    /// Nanoseconds an instruction.
    fn pace(side: &Series) -> f64 {
        let time = side.counted("user-time").and_then(|samples| samples.typical()).unwrap_or(side.typical("time"));
        time / side.typical("instructions")
    }

    fn growth(&self, event: &str) -> f64 {
        self.sides[1].typical(event) / self.sides[0].typical(event)
    }

    fn charge(&self, suspect: &'static Suspect) -> Option<Charge> {
        let [fast, slow] = [self.sides[0].counted(suspect.event)?, self.sides[1].counted(suspect.event)?];
        let counts = [fast.typical()?, slow.typical()?];
        let excess =
            if suspect.kind == Kind::Waiting { self.off_cpu? } else { Excess::of(&fast.values, &slow.values)? };
        let (upper, ceiling) = match suspect.kind {
            // Extra instructions that are slower than the average are slow for some other reason.
            Kind::MoreWork => (suspect.upper.min(Self::pace(self.sides[1])), ceiling(self.user)),
            Kind::PageFaults => (suspect.upper, ceiling(self.cpu)),
            Kind::KernelTime | Kind::Waiting => (suspect.upper, f64::INFINITY),
            _ if excess.amount < LEAST_RISE_IN_MISSES * counts[0] => return None,
            _ => (suspect.upper, ceiling(self.user)),
        };
        let covers = (excess.amount * upper).min(ceiling);
        let stands = excess.is_clear() && covers >= LEAST_SHARE * self.size && self.size > 0.0;
        let is_meant = suspect.suits(slow.count.source == Source::Simulated);
        (stands && is_meant).then_some(Charge { suspect, counts, extra: excess.amount, upper, covers, follows: None })
    }

    /// Whether the slower command mainly runs more instructions, as opposed to running each more slowly.
    fn is_mainly_work(&self) -> bool {
        let [fast, slow] = self.sides.map(Self::pace);
        self.growth("instructions") >= slow / fast && (slow / fast < CHANGE_IN_KIND || slow < BRISK_PACE)
    }

    /// The causes, strongest first.
    pub fn charges(&self) -> Vec<Charge> {
        let mut charges: Vec<_> = SUSPECTS.iter().filter_map(|suspect| self.charge(suspect)).collect();
        // An access that misses an outer cache has missed the inner ones on its way.
        let outer: Vec<_> = charges.iter().map(|charge| (charge.suspect.level, charge.extra)).collect();
        charges.retain(|it| {
            let repeats = |&(level, extra): &(u8, f64)| level > it.suspect.level && it.extra < CHANGE_IN_KIND * extra;
            it.suspect.level == 0 || !outer.iter().any(repeats)
        });
        let usual = |charge: &Charge| charge.extra * charge.suspect.usual;
        charges.sort_by(|a, b| usual(b).total_cmp(&usual(a)));
        let (mut program, rest): (Vec<_>, Vec<_>) = charges.into_iter().partition(|it| it.suspect.kind.needs_counter());
        let (waiting, mut kernel): (Vec<_>, Vec<_>) = rest.into_iter().partition(|it| it.suspect.kind == Kind::Waiting);

        if self.is_mainly_work() && put_first(&mut program, Kind::MoreWork) {
            for charge in &mut program[1..] {
                let keeps_its_rate = self.growth(charge.suspect.event) < CHANGE_IN_KIND * self.growth("instructions");
                charge.follows = keeps_its_rate.then_some("instructions");
            }
        }
        if let [first, second] = &kernel[..] {
            let [faults, time] = if first.suspect.kind == Kind::PageFaults { [first, second] } else { [second, first] };
            if usual(faults) >= LEAST_SHARE * time.extra && put_first(&mut kernel, Kind::PageFaults) {
                kernel[1].follows = Some("page-faults");
            }
        }

        let most = |part: &[Charge]| part.iter().map(|it| usual(it).min(it.covers)).fold(0.0, f64::max);
        let in_program = program.iter().map(usual).sum::<f64>().min(ceiling(self.user));
        let mut parts = [(in_program, program), (most(&kernel), kernel), (most(&waiting), waiting)];
        parts.sort_by(|a, b| b.0.total_cmp(&a.0));
        parts.into_iter().flat_map(|(_, charges)| charges).collect()
    }
}

/// Whether there is such a charge.
fn put_first(charges: &mut [Charge], kind: Kind) -> bool {
    let position = charges.iter().position(|charge| charge.suspect.kind == kind);
    position.inspect(|&position| charges[..=position].rotate_right(1)).is_some()
}
