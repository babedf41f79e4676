//! What to compare, and how.

use std::path::PathBuf;
use std::time::Duration;

use pmcount::event::Event;
use pmcount_sim::model::Geometry;

use crate::{Error, Script};

/// One of the commands that are compared.
///
/// ```
/// use pmcount_compare::{Contender, Script};
///
/// let clean = Contender { prepare: Some(Script::split("make clean")?), ..Contender::new(Script::split("make")?) };
/// assert_eq!(clean.script.text(), "make");
/// # Ok::<(), pmcount_compare::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Contender {
    /// What is measured.
    pub script: Script,
    /// Runs before each of its runs, unmeasured.
    pub prepare: Option<Script>,
}

impl Contender {
    /// A command that needs no preparation.
    pub fn new(script: Script) -> Self {
        Self { script, prepare: None }
    }
}

/// Where the counts of instructions, branches and misses come from.
///
/// ```
#[doc = include_str!("example.md")]
/// let instructions = report.commands[0].counts.iter().find(|it| it.count.event == "instructions").unwrap();
/// assert_ne!(instructions.count.source, pmcount::Source::Simulated);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Counters {
    /// The PMU if there is one, and else the simulator.
    #[default]
    Best,
    /// The PMU alone.
    Hardware,
    /// The simulator alone.
    Simulated,
}

/// What to compare, and how.
///
/// ```
/// use pmcount_compare::{Contender, Plan, Script};
///
/// let (old, new) = (Contender::new(Script::split("./old")?), Contender::new(Script::split("./new")?));
/// assert!(Plan::new(vec![old.clone()]).is_err());
/// let mut plan = Plan::new(vec![old, new])?;
/// plan.events = pmcount::event::parse("instructions,branch-misses")?;
/// plan.rounds = Some(30);
/// # Ok::<(), pmcount_compare::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Plan {
    pub(crate) contenders: Vec<Contender>,
    /// Counted beside time and the kernel's counts. Without any, all that the diagnosis can use.
    pub events: Vec<Event>,
    /// Where the counts of instructions, branches and misses come from.
    pub counters: Counters,
    /// The simulated caches and TLBs.
    pub geometry: Geometry,
    /// Whether the simulator is in its repeatable mode.
    pub repeatable: bool,
    /// Runs once, before everything else.
    pub setup: Option<Script>,
    /// Each run's standard input, which is otherwise empty.
    pub input: Option<PathBuf>,
    /// Unmeasured runs of each command.
    pub warmup: u32,
    /// Exactly this many timed runs of each command, in the place of a stopping rule.
    pub rounds: Option<u32>,
    /// How long the timed runs may take. By default that depends on how long one of them takes.
    pub budget: Option<Duration>,
    /// Whether a measured command may end with any exit code.
    pub ignore_failure: bool,
    /// Whether the commands write to this process's standard error, and not to nowhere.
    pub show_output: bool,
    /// Whether to quote source lines.
    pub with_source: bool,
}

impl Plan {
    /// Compares the other commands with the first, in the usual way.
    pub fn new(contenders: Vec<Contender>) -> Result<Self, Error> {
        if contenders.len() < 2 {
            return Err(Error::TooFew);
        }
        Ok(Self {
            contenders,
            events: Vec::new(),
            counters: Counters::Best,
            geometry: Geometry::default(),
            repeatable: false,
            setup: None,
            input: None,
            warmup: 1,
            rounds: None,
            budget: None,
            ignore_failure: false,
            show_output: false,
            with_source: true,
        })
    }
}

/// What a comparison is about to do.
///
/// ```
#[doc = include_str!("example.md")]
/// plan.rounds = Some(2);
/// let mut rounds = Vec::new();
/// compare(&plan, &mut |step| if let Step::Round { number, .. } = step { rounds.push(number) })?;
/// assert_eq!(rounds, [1, 2]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub enum Step<'a> {
    /// A timed run of each command.
    Round {
        /// Counted from 1.
        number: usize,
        /// How much of the budget is spent, from 0 to 1. A precise answer ends it sooner.
        spent: f64,
    },
    /// Something of unknown length, in words.
    Other(&'a str),
}
