//! The general path of a region: counters, a tripwire that has moved, first calls, and calls that end out of turn.
//!
//! Faults, switches and CPU time are not noted at each `begin`. Whenever they have changed, the change is charged to
//! the innermost open call, which passes it up when it ends.

mod lanes;
mod production;
mod shared;

use std::sync::atomic::Ordering::Relaxed;

use lanes::{Exact, Lane};
use production::Production;

use super::Site;
use super::hot::{Call, View};
use super::late::LateCalls;
use super::process::{self, Process};
use super::settings::{self, Settings};
use super::tree::{Slot, Tree};
use crate::arena::{Bucket, Node, Offset, add};
use crate::clock::Instant;
use crate::event::Event;
use crate::probe::system::Wire;
use crate::probe::{Accounting, Probe, Tallies};
use crate::reading::Reading;

/// What has been charged to one open call.
#[derive(Clone, Copy, Default)]
struct Charges {
    tallies: Tallies,
    incomplete: bool,
    /// Most calls are charged nothing, and skip the arithmetic.
    any: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Good,
    /// Its settings are out of date or its events have failed. It is replaced when no region is open.
    Stale,
    /// It is the parent's, in the child of a `fork`.
    Orphaned,
}

pub(super) struct Recorder {
    pub current: Offset,
    pub tree: Tree,
    pub exact: Vec<Exact>,
    inexact: Vec<Lane>,
    pub late: Option<LateCalls>,
    /// This thread's own events, if it has asked for some.
    own_events: Option<Vec<Event>>,
    process: &'static Process,
    probe: Probe,
    settings: &'static Settings,
    epoch: u64,
    health: Health,
    /// The accounting's totals when they were last charged.
    charged: Tallies,
    /// The wire and its position then, if nothing is accounted while it stands still.
    still: Option<(Wire, u64)>,
    /// By depth. The root's are never read.
    charges: Vec<Charges>,
    /// By depth and counter: the reading when the open call began, and in the end the difference.
    readings: Vec<Reading>,
    /// Trees of the other events that this thread has used.
    parked: Vec<Tree>,
    /// The counters are paused until they are released.
    held: bool,
    pub production: Production,
}

impl Recorder {
    /// Opens the thread's events, in place of those of `old`.
    pub fn open(old: Option<Box<Self>>, new_events: Option<Vec<Event>>) -> Option<Box<Self>> {
        let process = process::current()?;
        let (epoch, settings) = (settings::epoch(), settings::current());
        // The old events close first, to free their counters.
        let (old_events, mut parked) = old.map_or_else(Default::default, |old| {
            let Self { own_events, mut parked, tree, health, .. } = *old;
            parked.push(tree);
            LateCalls::before_opening();
            (own_events, if health == Health::Orphaned { Vec::new() } else { parked })
        });
        let own_events = new_events.or(old_events);
        let probe = settings.open_probe(own_events.as_deref());
        let late = LateCalls::of(&probe);
        let cells = late.as_ref().map_or(probe.counters.len(), LateCalls::cells);
        let layout = serde_json::to_string(&probe.layout).ok()?;
        let tree = match parked.iter().position(|tree| tree.layout == layout) {
            Some(index) => parked.swap_remove(index),
            None => process.adopt(&layout).or_else(|| Tree::new(process, layout, cells))?,
        };
        let (exact, inexact) = probe.counters.split_at(probe.layout.exact_counters);
        let mut recorder = Box::new(Self {
            current: tree.root,
            exact: exact.iter().map(Exact::new).collect(),
            inexact: inexact.iter().map(Lane::new).collect(),
            still: None,
            charged: Tallies::default(),
            charges: Vec::new(),
            readings: Vec::new(),
            health: Health::Good,
            tree,
            late,
            own_events,
            process,
            probe,
            settings,
            epoch,
            parked,
            held: false,
            production: Production::new(),
        });
        recorder.make_room(recorder.tree.depth());
        Some(recorder)
    }

    pub fn retire(mut self: Box<Self>) {
        if self.health != Health::Orphaned {
            self.abandon_calls_inside(self.tree.root);
            self.process.retire(self.parked.into_iter().chain([self.tree]));
        }
    }

    pub fn orphan(&mut self) {
        (self.health, self.current) = (Health::Orphaned, self.tree.root);
    }

    pub fn is_outside_regions(&self) -> bool {
        self.current == self.tree.root
    }

    /// Has it replaced before the next outermost region.
    fn expire(&mut self) {
        if self.health == Health::Good {
            self.health = Health::Stale;
        }
    }

    /// The current node and the view, if calls that leave the tripwire alone need nothing but the processor's clock.
    #[inline]
    pub fn fast_path(&self) -> Option<(Offset, View)> {
        let plain = self.probe.counters.is_empty() && self.late.is_none() && self.production.is_plain;
        let usable = plain && self.probe.layout.counter_ticks && self.health == Health::Good;
        let (wire, _) = self.still.filter(|_| usable)?;
        let (base, slots, fenced) = (self.tree.base(), self.tree.slots(), self.settings.fenced);
        Some((self.current, View { base, slots, wire, position: self.position(), fenced }))
    }

    /// What the fast path will see for as long as neither the tripwire nor the settings move.
    #[inline(always)]
    fn position(&self) -> u64 {
        self.still.map_or(0, |(_, position)| position).wrapping_add(self.epoch)
    }

    /// Begins a call. `None` if the recorder must be replaced first.
    #[inline]
    pub fn enter(&mut self, site: &Site) -> Option<Call> {
        self.follow_changes();
        if !self.production.is_plain
            && let Some(call) = self.pass_over(site)
        {
            return Some(call);
        }
        self.pause();
        if self.health != Health::Good && self.is_outside_regions() {
            return None;
        }
        let call = self.begin_call(site);
        self.resume();
        Some(call)
    }

    #[inline]
    pub fn leave(&mut self, call: Call) {
        if call.is(Call::SKIPPED) {
            return self.leave_skipped(call);
        }
        self.pause();
        self.follow_changes();
        if self.is_open(call) {
            self.end_call(call);
        }
        let held = self.held;
        self.exclude(|exact| if held { exact.held[1] } else { exact.outer });
        self.resume();
    }

    #[inline]
    fn is_open(&self, call: Call) -> bool {
        call.node() == self.current || self.tree.path(self.current).any(|open| open == call.node())
    }

    fn begin_call(&mut self, site: &Site) -> Call {
        let parent = self.current;
        let slot =
            self.tree.find(parent, site).or_else(|| self.without_faults(|recorder| recorder.add_site(parent, site)));
        let Some(slot) = slot else {
            process::count_unrecorded();
            return Call::IGNORED;
        };
        let node = self.tree.node(slot.node);
        if slot.folded {
            add(&node.extras.folded_calls, 1);
            return Call::IGNORED;
        }
        self.start_counters(depth(node));
        let start = self.charge();
        node.start.store(start.max(1), Relaxed);
        node.position.store(self.position(), Relaxed);
        self.current = slot.node;
        if let Some(late) = &mut self.late {
            late.begin(&self.tree, slot.node, self.production.logs());
        }
        Call(slot.node)
    }

    fn add_site(&mut self, parent: Offset, site: &Site) -> Option<Slot> {
        let slot = self.tree.add(parent, site);
        self.make_room(self.tree.depth());
        slot
    }

    fn end_call(&mut self, call: Call) {
        let offset = call.node();
        let pending = self.late.as_mut().and_then(|late| late.end(&self.tree, offset));
        let end = self.charge();
        self.abandon_calls_inside(offset);
        let node = self.tree.node(offset);
        self.stop_counters(depth(node));
        if self.probe.layout.shared_counters > 0 {
            self.charge_shared(offset);
        }
        let Charges { tallies, incomplete, any } = self.close(node);

        let timed = !matches!(self.probe.accounting, Accounting::Withheld);
        if timed && node.calls() > 0 {
            let bucket = Bucket::of(node.latest.load(Relaxed));
            let calls = self.tree.bucket(node, bucket);
            if let Some(calls) =
                calls.or_else(|| self.without_faults(|recorder| recorder.tree.add_bucket(node, bucket)))
            {
                add(calls, 1);
            }
        }
        let duration = if timed { end.checked_sub(node.start.load(Relaxed)) } else { Some(0) };
        if self.production.logs() {
            self.log(call, duration, Charges { tallies, incomplete, any }, pending);
        }
        let mut sound = true;
        node.add_call(duration.unwrap_or(0), || {
            let extras = &node.extras;
            if call.is(Call::RESUMED) {
                add(&extras.resumptions, 1);
            }
            if any || duration.is_none() {
                extras.tallies.iter().zip(tallies.words()).for_each(|(total, more)| add(total, more));
                add(&extras.switched_calls, (tallies.switches > 0).into());
                add(&extras.migrated_calls, (tallies.moves > 0).into());
                add(&extras.backward_calls, duration.is_none().into());
                add(&extras.unaccounted_calls, incomplete.into());
            }
            sound = self.probe.counters.is_empty() || self.store_counters(depth(node), self.tree.cells(node));
        });
        if !sound {
            self.expire();
        }
    }

    /// Makes the parent of the current node current, and passes the charges up.
    #[inline]
    fn close(&mut self, node: &Node) -> Charges {
        self.current = node.parent.load(Relaxed);
        if !self.charges[depth(node)].any {
            return Charges::default();
        }
        let own = std::mem::take(&mut self.charges[depth(node)]);
        let parent = &mut self.charges[depth(node) - 1];
        *parent = Charges {
            tallies: parent.tallies.plus(own.tallies),
            incomplete: parent.incomplete | own.incomplete,
            any: true,
        };
        own
    }

    /// Drops the open calls below `outer`, whose guards were leaked or will be dropped too late.
    #[inline(always)]
    fn abandon_calls_inside(&mut self, outer: Offset) {
        while self.current != outer {
            self.abandon_current();
        }
    }

    #[cold]
    fn abandon_current(&mut self) {
        let (offset, node) = (self.current, self.tree.node(self.current));
        add(&node.extras.unfinished_calls, 1);
        node.start.store(0, Relaxed);
        self.close(node);
        self.name_if_provisional(offset, super::unnamed::NEVER_NAMED);
    }

    /// Charges the current call with what has been accounted since the last time. Gives the clock.
    #[inline(always)]
    fn charge(&mut self) -> u64 {
        if let Some((wire, position)) = self.still {
            // The clock comes first, so that a switch before it cannot be missed.
            let now = Instant::now();
            // SAFETY: the probe keeps the tripwire alive.
            if unsafe { wire.position() } == position {
                return now.ticks();
            }
        }
        self.charge_faults_if(true)
    }

    #[inline(never)]
    fn charge_faults_if(&mut self, with_faults: bool) -> u64 {
        let (now, failure) = self.probe.accounting.read();
        self.still = self.probe.accounting.wire().filter(|_| failure.is_none());
        let charges = &mut self.charges[depth(self.tree.node(self.current))];
        if failure.is_some() {
            (charges.incomplete, charges.any) = (true, true);
            self.expire();
        } else if (Tallies { ticks: self.charged.ticks, ..now }) != self.charged {
            let change = now.since(std::mem::replace(&mut self.charged, now));
            charges.any = true;
            let faults = if with_faults { change.faults } else { 0 };
            charges.tallies = charges.tallies.plus(Tallies { ticks: 0, faults, ..change });
        }
        now.ticks
    }

    /// Runs bookkeeping that may touch fresh memory, whose faults are no region's.
    #[cold]
    fn without_faults<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.charge();
        let result = work(self);
        self.charge_faults_if(false);
        result
    }

    fn make_room(&mut self, deepest: usize) {
        self.charges.resize(deepest + 1, Charges::default());
        self.readings.resize((deepest + 1) * self.probe.counters.len(), Reading::default());
    }
}

fn depth(node: &Node) -> usize {
    node.depth.load(Relaxed) as usize
}
