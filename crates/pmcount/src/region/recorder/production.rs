//! What the general path does on request: regions that are off or sampled, the call log, and naming at the end.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{Ordering::Acquire, fence};

use super::{Charges, Health, Recorder, depth};
use crate::arena::{Offset, add};
use crate::clock::Instant;
use crate::counters::Template;
use crate::probe::late::Pending;
use crate::probe::{Accounting, Tallies};
use crate::reading::Unreadable;
use crate::region::controls::{self, Lottery};
use crate::region::hot::{Call, Duty};
use crate::region::log::{self, Buffer, LoggedCall};
use crate::region::names::Name;
use crate::region::{Site, settings};

/// One thread's copy of the controls.
pub(in crate::region) struct Production {
    /// Every call is measured, and nothing more.
    pub is_plain: bool,
    /// The controls must wait.
    calibrating: bool,
    enabled: bool,
    lottery: Lottery,
    log: Option<Log>,
    /// The name of the unnamed call that is ending.
    pub(super) late_name: Option<&'static Name>,
}

struct Log {
    buffer: Arc<Buffer>,
    template: Template,
    thread: u64,
}

impl Production {
    pub fn new() -> Self {
        let lottery = Lottery::new();
        Self { is_plain: true, calibrating: true, enabled: true, lottery, log: None, late_name: None }
    }

    pub fn logs(&self) -> bool {
        self.log.is_some()
    }

    /// For calibration.
    pub fn skip_all(&mut self) {
        self.lottery.take_none();
        self.is_plain = false;
    }
}

impl Recorder {
    #[inline(always)]
    pub(super) fn follow_changes(&mut self) {
        if self.epoch != settings::epoch() {
            self.unmeasured(Self::refresh);
        }
    }

    pub fn end_calibration(&mut self) {
        self.production.calibrating = false;
        self.refresh();
    }

    #[cold]
    fn refresh(&mut self) {
        self.epoch = settings::epoch();
        fence(Acquire);
        // After a `fork`, the parent's lock may be held for ever.
        if self.production.calibrating || self.health == Health::Orphaned {
            return;
        }
        if !std::ptr::eq(self.settings, settings::current()) {
            self.expire();
        }
        let (production, thread) = (&mut self.production, crate::os::thread_id());
        production.enabled = controls::is_enabled();
        production.lottery.follow_controls();
        production.log = self.process.log.lock().ok().and_then(|log| log.clone()).map(|buffer| {
            buffer.introduce(thread);
            Log { buffer, template: Template::of(&self.probe.layout), thread }
        });
        production.is_plain = production.enabled && production.lottery.takes_all() && production.log.is_none();
    }

    #[inline]
    pub fn duty(&self) -> Duty {
        match &self.production {
            Production { enabled: false, .. } if self.health != Health::Orphaned => Duty::Off,
            Production { lottery, .. } if lottery.takes_all() && !self.exact.is_empty() => Duty::Exact,
            _ => Duty::Plain,
        }
    }

    /// The call, if it is not to be measured. One that sampling passes over still takes its place in the tree.
    #[inline]
    pub(super) fn pass_over(&mut self, site: &Site) -> Option<Call> {
        if self.health == Health::Orphaned {
            return None;
        }
        if !self.production.enabled {
            return Some(Call::OFF);
        }
        if self.production.lottery.draw() {
            return None;
        }
        let parent = self.current;
        let slot =
            self.tree.find(parent, site).or_else(|| self.unmeasured(|recorder| recorder.add_site(parent, site)))?;
        if slot.folded {
            add(&self.tree.node(slot.node).extras.folded_calls, 1);
            return Some(Call::IGNORED);
        }
        self.current = slot.node;
        Some(Call(slot.node | Call::SKIPPED))
    }

    #[inline]
    pub(super) fn leave_skipped(&mut self, call: Call) {
        if self.current == call.node() || self.is_open(call) {
            self.abandon_calls_inside(call.node());
            let node = self.tree.node(call.node());
            add(&node.extras.skipped_calls, 1);
            add(&node.extras.resumptions, call.is(Call::RESUMED).into());
            self.close(node);
        }
        self.exclude(|exact| exact.skipped);
    }

    pub fn note_folded_resumption(&mut self, site: &Site) {
        if let Some(slot) =
            self.tree.find(self.current, site).filter(|slot| slot.folded && self.health != Health::Orphaned)
        {
            add(&self.tree.node(slot.node).extras.resumptions, 1);
        }
    }

    /// Reports an open call as unfinished.
    #[cfg(any(feature = "foreign", feature = "tracing"))]
    pub fn abandon(&mut self, call: Call) {
        if self.is_open(call) {
            self.abandon_calls_inside(self.tree.node(call.node()).parent.load(Relaxed));
        }
    }

    /// Ends a call that began without a name.
    pub fn leave_as(&mut self, call: Call, name: &[u8]) {
        let (was_open, was_held) = (self.is_open(call), self.held);
        if !was_open {
            return self.leave(call);
        }
        let known = Name::known(name);
        let name = known.unwrap_or_else(|| self.unmeasured(|_| Name::capped(name)));
        self.production.late_name = Some(name);
        self.leave(call);
        self.production.late_name = None;
        // Where a call is skipped so that no counter is read, moving it is not worth a read either.
        self.held |= call.is(Call::SKIPPED);
        self.unmeasured(|recorder| recorder.give_name(call.node(), name));
        self.held = was_held;
    }

    pub(super) fn name_if_provisional(&mut self, node: Offset, name: &str) {
        if self.tree.is_provisional(node) {
            self.give_name(node, Name::literal(name.as_bytes()));
        }
    }

    fn give_name(&mut self, node: Offset, name: &'static Name) {
        let late = &mut self.late;
        self.tree.transplant(node, self.current, name, &mut |tree, from, to| {
            late.iter_mut().for_each(|late| late.follow(tree, from, to));
        });
        self.make_room(self.tree.depth());
    }

    pub(super) fn log(&self, call: Call, duration: Option<u64>, charges: Charges, pending: Option<Pending>) {
        // Nobody asked for the late counts of a call that began before the log.
        if self.late.is_some() && pending.is_none() {
            return;
        }
        let (Some(log), node) = (&self.production.log, self.tree.node(call.node())) else { return };
        let timed = !matches!(self.probe.accounting, Accounting::Withheld);
        log.buffer.push(|| LoggedCall {
            name: self.production.late_name.or_else(|| self.tree.name(call.node())).map_or("", Name::text),
            thread: log.thread,
            depth: depth(node) as u32 - 1,
            tag: log::tag(),
            resumed: call.is(Call::RESUMED),
            times: duration.filter(|_| timed).map(|duration| {
                let start = node.start.load(Relaxed);
                Instant::from_ticks(start)..Instant::from_ticks(start + duration)
            }),
            counts: log.template.counts(
                Tallies { ticks: duration.unwrap_or(0), ..charges.tallies },
                [duration.is_none().then_some(Unreadable::Backwards), charges.incomplete.then_some(Unreadable::Closed)],
                &self.differences(depth(node)).collect::<smallvec::SmallVec<[_; 8]>>(),
                pending,
            ),
        });
    }

    /// Runs bookkeeping whose instructions and faults are no region's.
    #[cold]
    pub fn unmeasured<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.pause();
        let was_held = std::mem::replace(&mut self.held, true);
        let result = self.without_faults(work);
        self.held = was_held;
        self.resume();
        result
    }

    /// Pauses the counters until [`release`](Self::release), and says whether it did. `None` if the recorder must
    /// be replaced first.
    #[cfg(feature = "foreign")]
    #[inline]
    pub fn hold(&mut self) -> Option<bool> {
        self.pause();
        let was_held = std::mem::replace(&mut self.held, true);
        self.follow_changes();
        (self.health == Health::Good || !self.is_outside_regions()).then_some(!was_held).or_else(|| {
            self.held = was_held;
            None
        })
    }

    #[cfg(feature = "foreign")]
    #[inline]
    pub fn release(&mut self) {
        self.held = false;
        self.resume();
    }

    /// Each exact counter, without what the measuring code has caused.
    pub fn exact_counts(&mut self) -> Vec<u64> {
        self.pause();
        let counts = self.exact.iter().map(|exact| exact.program_count().value).collect();
        self.resume();
        counts
    }
}
