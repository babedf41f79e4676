//! The virtual PMU: `perf_event_open` on the program's own threads, answered as Linux would.
//!
//! An event's descriptor is a file of one page in memory, so the guest maps it like any other. `rdpmc` reads the
//! thread's own total, and the page's `offset` makes that the event's value, so any number of events fit.

mod event;

use std::collections::BTreeMap;
use std::io::{Seek, SeekFrom};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use event::{Event, Source};
use perf_event_open_sys::bindings as perf;

use super::guest::{self, plain};
use super::sys::{self, Errno, PAGE, Pages, SysResult, lock};
use super::syscall::{Call, Special, memory_file};
use super::thread::Thread;
use super::world::Seat;
use crate::model;

const INVALID: Errno = Errno(libc::EINVAL);

plain!(perf::perf_event_attr);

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

fn read_attributes(address: u64) -> SysResult<perf::perf_event_attr> {
    let size = match guest::read::<u32>(address.wrapping_add(4))? {
        0 => perf::PERF_ATTR_SIZE_VER0,
        perf::PERF_ATTR_SIZE_VER0..=4096 => guest::read(address + 4)?,
        _ => return Err(Errno(libc::E2BIG)),
    };
    let mut attributes = [guest::zeroed()];
    let known = guest::bytes_of_mut(&mut attributes);
    let length = known.len().min(size as usize);
    guest::read_bytes(address, &mut known[..length])?;
    Ok(attributes[0])
}

impl Thread {
    /// The index in [`model::EVENTS`] of an event that this run counts.
    fn simulated(&self, kind: u32, config: u64) -> SysResult<usize> {
        let event = model::Event::from_perf(kind, config)
            .filter(|event| self.engine.settings.counters.includes(event.counters));
        model::EVENTS.iter().position(|known| Some(known) == event).ok_or(Errno(libc::ENOENT))
    }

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

    pub(super) fn open_event(&self, call: Call) -> SysResult {
        let attributes = read_attributes(call.arguments[0])?;
        let (thread, cpu, group) = (call.int(1), call.int(2), call.int(3));
        let closes_on_exec = call.arguments[4] & u64::from(perf::PERF_FLAG_FD_CLOEXEC) != 0;
        // SAFETY: both fields of each union are integers.
        let (period, config1) =
            unsafe { (attributes.__bindgen_anon_1.sample_period, attributes.__bindgen_anon_3.config1) };
        let leader = match self.special(group) {
            Some(Special::Event(id)) => Some(id),
            _ => None,
        };
        let seat = self.seat_of(thread).filter(|_| cpu == -1);
        let is_dummy = attributes.config == u64::from(perf::PERF_COUNT_SW_DUMMY);
        let may_lead = group == -1 && seat.is_some() && is_plain(&attributes, period);
        let stays_here = attributes.inherit() | attributes.enable_on_exec() == 0;
        let source = match attributes.type_ {
            pmcount::perf::SIMULATOR_QUERY => {
                return self.answer_query(config1 as u32, attributes.config, closes_on_exec);
            }
            perf::PERF_TYPE_HARDWARE | perf::PERF_TYPE_HW_CACHE | perf::PERF_TYPE_RAW => {
                Source::Simulated(self.simulated(attributes.type_, attributes.config)?)
            }
            // It is what libraries lead their groups with.
            perf::PERF_TYPE_SOFTWARE if is_dummy && may_lead => Source::Dummy,
            perf::PERF_TYPE_SOFTWARE | perf::PERF_TYPE_TRACEPOINT if leader.is_some() || may_lead && stays_here => {
                Source::Kernel
            }
            perf::PERF_TYPE_SOFTWARE | perf::PERF_TYPE_TRACEPOINT | perf::PERF_TYPE_BREAKPOINT => {
                return self.pass(call);
            }
            // A real PMU would count the engine.
            _ => return Err(Errno(libc::ENOENT)),
        };
        if matches!(source, Source::Simulated(_)) && attributes.exclude_kernel() == 0 {
            return Err(Errno(libc::EACCES));
        }
        let seat = seat.ok_or(Errno(libc::EACCES))?;
        if period != 0 || attributes.exclude_user() != 0 && matches!(source, Source::Simulated(_)) {
            return Err(Errno(libc::EOPNOTSUPP));
        }
        if group != -1 && leader.is_none() {
            return Err(sys::status(group).err().unwrap_or(INVALID));
        }
        if attributes.read_format >= perf::PERF_FORMAT_MAX.into() {
            return Err(INVALID);
        }

        let (descriptor, page) = if source == Source::Kernel {
            let mut alone =
                perf::perf_event_attr { read_format: 0, size: size_of_val(&attributes) as u32, ..attributes };
            alone.set_disabled(1);
            let arguments = [sys::address_of(&alone), thread as u64, u64::MAX, u64::MAX, call.arguments[4], 0];
            (self.pass(Call { arguments, ..call })? as i32, None)
        } else {
            let mut file = memory_file(&[0; PAGE as usize], closes_on_exec)?;
            // A read that the engine does not answer, as after `exec`, must not pass the page off as a count.
            file.seek(SeekFrom::End(0))?;
            let page = Pages::shared(file.as_raw_fd(), PAGE)?;
            (file.into_raw_fd(), Some(page))
        };
        let _stopped = (!Arc::ptr_eq(&seat, &self.seat)).then(|| self.engine.world.stop(&self.seat));
        let mut pmu = lock(&self.process().pmu);
        let id = pmu.last_id + 1;
        let fits = |leader: &u64| {
            pmu.events.get(leader).is_some_and(|event| event.leader == *leader && event.belongs_to(&seat))
        };
        if leader.is_some_and(|leader| !fits(&leader)) {
            // SAFETY: the descriptor was opened just now.
            unsafe { libc::close(descriptor) };
            return Err(INVALID);
        }
        let mut event = Event::new(source, leader.unwrap_or(id), &attributes, seat, descriptor, page);
        event.set_active(event.enabled && leader.is_none_or(|leader| pmu.events[&leader].enabled));
        pmu.last_id = id;
        pmu.events.insert(id, event);
        lock(&self.process().descriptors).insert(descriptor, Special::Event(id));
        Ok(descriptor as u64)
    }

    fn seat_of(&self, thread: i32) -> Option<Arc<Seat>> {
        let is_it = |seat: &&Arc<Seat>| {
            seat.thread_id.load(SeqCst) == thread as u32 && Arc::ptr_eq(&seat.process, &self.seat.process)
        };
        if thread == 0 { Some(self.seat.clone()) } else { self.engine.world.seats().iter().find(is_it).cloned() }
    }

    fn answer_query(&self, kind: u32, config: u64, closes_on_exec: bool) -> SysResult {
        let status = if model::EVENTS[self.simulated(kind, config)?].is_exact() { "counted" } else { "modelled" };
        let answer = format!("{status}\n{}", self.engine.settings.geometry.describe());
        Ok(memory_file(answer.as_bytes(), closes_on_exec)?.into_raw_fd() as u64)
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
            perf::REFRESH | perf::PERIOD | perf::SET_OUTPUT | perf::SET_FILTER => return Err(INVALID),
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

    pub(super) fn switch_all_events(&self, enabled: bool) {
        self.with_events(
            |_, event| event.belongs_to(&self.seat),
            |pmu| {
                for event in pmu.events.values_mut().filter(|event| event.belongs_to(&self.seat)) {
                    event.enabled = enabled;
                    event.set_active(enabled);
                }
            },
        );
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

    /// An inherited event would have to count the new process, which it cannot.
    pub(super) fn break_inherited_events(&self) {
        lock(&self.process().pmu).events.values_mut().for_each(|event| event.lose_child_of(&self.seat));
    }
}

/// Whether an event only counts, with no records of any kind.
fn is_plain(attributes: &perf::perf_event_attr, period: u64) -> bool {
    period == 0 && attributes.mmap() | attributes.comm() | attributes.task() | attributes.context_switch() == 0
}
