//! The virtual PMU: `perf_event_open` on the program's own threads, answered as Linux would.
//!
//! An event's descriptor is a file of one page in memory, so the guest maps it like any other. `rdpmc` reads the
//! thread's own total, and the page's `offset` makes that the event's value, so any number of events fit.

mod event;
mod open;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use event::{Event, Inheritance};
use perf_event_open_sys::bindings as perf;

use super::guest;
use super::sys::{Errno, SysResult, lock};
use super::syscall::{Call, Special};
use super::thread::Thread;
use super::world::Seat;
use crate::model;

const INVALID: Errno = Errno(libc::EINVAL);

#[derive(Default)]
pub struct Pmu {
    /// By id, which is also the order within a group.
    events: BTreeMap<u64, Event>,
    last_id: u64,
}

impl Pmu {
    fn group(&self, leader: u64) -> Vec<u64> {
        self.events.iter().filter(|(_, event)| event.leader == leader).map(|(&id, _)| id).collect()
    }

    /// Starts and stops a group's events after a change: a member counts only while its leader does.
    fn schedule(&mut self, leader: u64) {
        let leads = self.events.get(&leader).is_some_and(|event| event.enabled);
        for event in self.events.values_mut().filter(|event| event.leader == leader) {
            event.set_active(leads && event.enabled);
        }
    }

    /// In a forked child, whose descriptors stand for its parent's events.
    pub fn leave_to_parent(&mut self) {
        self.events.values_mut().for_each(Event::detach);
    }
}

impl Thread {
    /// Works on the events, with the other threads stopped if those that `involves` picks count any of them.
    fn with_events<T>(&self, involves: impl Fn(&Pmu, &Event) -> bool, work: impl FnOnce(&mut Pmu) -> T) -> T {
        let mut pmu = lock(&self.process().pmu);
        if !pmu.events.values().any(|event| event.counts_other_than(&self.seat) && involves(&pmu, event)) {
            return work(&mut pmu);
        }
        drop(pmu);
        let _stopped = self.engine.world.stop(&self.seat);
        work(&mut lock(&self.process().pmu))
    }

    fn with_group<T>(&self, id: u64, work: impl FnOnce(&mut Pmu, u64) -> SysResult<T>) -> SysResult<T> {
        let leader = |pmu: &Pmu| pmu.events.get(&id).map(|event| event.leader);
        self.with_events(
            |pmu, event| leader(pmu) == Some(event.leader),
            |pmu| leader(pmu).map_or(Err(Errno(libc::EBADF)), |leader| work(pmu, leader)),
        )
    }

    /// `rdpmc`, which faults in a process that has opened no event.
    pub(super) fn read_counter(&self, index: u32) -> Option<u64> {
        let counters = model::EVENTS.get(index as usize)?.counters;
        let is_open = self.engine.settings.counters.includes(counters) && lock(&self.process().pmu).last_id != 0;
        is_open.then(|| self.seat.counts(counters).sum(counters) % (1 << event::WIDTH))
    }

    pub(super) fn read_event(&self, id: u64, address: u64, room: u64) -> SysResult {
        let words = self.with_group(id, |pmu, leader| {
            let event = &pmu.events[&id];
            let optional = |flag: u32, value| (event.read_format & u64::from(flag) != 0).then_some(value);
            let time = event.time();
            let times = [perf::PERF_FORMAT_TOTAL_TIME_ENABLED, perf::PERF_FORMAT_TOTAL_TIME_RUNNING]
                .map(|flag| optional(flag, time));
            let member = |id: u64| {
                [Some(pmu.events[&id].value()), optional(perf::PERF_FORMAT_ID, id), optional(perf::PERF_FORMAT_LOST, 0)]
            };
            let group = pmu.group(leader);
            let words: Vec<_> = match optional(perf::PERF_FORMAT_GROUP, group.len() as u64) {
                // As Linux does for an event that it could not keep counting.
                _ if event.is_broken => Vec::new(),
                Some(size) => [Some(size)].into_iter().chain(times).chain(group.into_iter().flat_map(member)).collect(),
                None => {
                    let [value, id, lost] = member(id);
                    vec![value, times[0], times[1], id, lost]
                }
            };
            Ok(words.into_iter().flatten().collect::<Vec<u64>>())
        })?;
        let bytes = guest::bytes_of(&words);
        if bytes.len() as u64 > room {
            return Err(Errno(libc::ENOSPC));
        }
        guest::write_bytes(address, bytes).map(|()| bytes.len() as u64)
    }

    pub(super) fn control_event(&self, id: u64, call: Call) -> SysResult {
        let change: fn(&mut Event) = match call.int(1) as u32 {
            perf::ENABLE => |event| event.enabled = true,
            perf::DISABLE => |event| event.enabled = false,
            perf::RESET => Event::reset,
            perf::ID => return guest::write(call.arguments[2], id).map(|()| 0),
            perf::REFRESH | perf::PERIOD | perf::SET_OUTPUT | perf::SET_FILTER | perf::PAUSE_OUTPUT => {
                return Err(INVALID);
            }
            _ => return self.pass(call),
        };
        self.with_group(id, |pmu, leader| {
            let whole_group = call.int(2) as u32 & perf::PERF_IOC_FLAG_GROUP != 0;
            let chosen =
                pmu.events.iter_mut().filter(|(other, event)| **other == id || whole_group && event.leader == leader);
            chosen.for_each(|(_, event)| change(event));
            pmu.schedule(leader);
            Ok(0)
        })
    }

    /// Enables or disables the events that this thread has opened, on whichever thread.
    pub(super) fn switch_all_events(&self, enabled: bool) {
        self.with_events(
            |_, _| true,
            |pmu| {
                let opened = pmu.events.values_mut().filter(|event| event.was_opened_by(&self.seat));
                let leaders: BTreeSet<_> = opened
                    .map(|event| {
                        event.enabled = enabled;
                        event.leader
                    })
                    .collect();
                leaders.into_iter().for_each(|leader| pmu.schedule(leader));
            },
        );
    }

    /// The page of an inherited event could show only one thread's count, so Linux does not map it.
    pub(super) fn check_mappable(&self, descriptor: i32) -> SysResult<()> {
        let Some(Special::Event(id)) = self.special(descriptor) else { return Ok(()) };
        let pmu = lock(&self.process().pmu);
        if pmu.events.get(&id).is_some_and(|event| event.inheritance != Inheritance::None) {
            Err(INVALID)
        } else {
            Ok(())
        }
    }

    /// One of an event's descriptors is closed, and `copy` is left.
    pub(super) fn move_event(&self, id: u64, copy: i32) {
        lock(&self.process().pmu).events.entry(id).and_modify(|event| event.descriptor = copy);
    }

    /// The members of a group whose leader is closed go on alone.
    pub(super) fn close_event(&self, id: u64) {
        let mut pmu = lock(&self.process().pmu);
        pmu.events.remove(&id);
        pmu.events.iter_mut().filter(|(_, event)| event.leader == id).for_each(|(&own, event)| event.leader = own);
    }

    pub(super) fn pass_events_on(&self, child: &Arc<Seat>) {
        lock(&self.process().pmu).events.values_mut().for_each(|event| event.inherit(&self.seat, child));
    }

    /// For a thread that has run its last instruction.
    pub(super) fn leave_inherited_events(&self) {
        lock(&self.process().pmu).events.values_mut().for_each(|event| event.absorb(&self.seat));
    }

    /// An inherited event would have to count the new process, which it cannot.
    pub(super) fn break_inherited_events(&self) {
        lock(&self.process().pmu).events.values_mut().for_each(|event| event.lose_child_of(&self.seat));
    }
}
