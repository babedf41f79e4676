//! Events counted for any set of threads or CPUs, and read with `read(2)`.

use std::collections::HashMap;
use std::io;

use super::{Descriptor, Target, attributes, open_in_allowed_mode, refusal};
use crate::event::{Encoding, Event, Reach, folder_names};
use crate::reading::{Reading, Sum, Unreadable};
use crate::{Absence, Count, Mode};

/// Whom a [`Watch`] counts beside its targets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Following {
    /// Nobody.
    Nobody,
    /// The threads that they start from now on. It needs Linux 5.13.
    Threads,
    /// The threads and processes that they start from now on.
    Children,
    /// Not the targets at all, but each program that they start, from its `exec`, with its children.
    Commands,
}

/// Events that count freely for some threads or CPUs. Take two [snapshots](Self::snapshot) and ask what lies
/// [between](Self::between) them.
///
/// ```
/// use pmcount::perf::{Following, Target, Watch};
///
/// let events = pmcount::event::parse("page-faults")?;
/// let watch = Watch::open(&events, &[Target::THIS_THREAD], Following::Children, pmcount::Mode::All);
/// let before = watch.snapshot();
/// let counts = watch.between(&before, &watch.snapshot());
/// assert!(counts[0].value.is_some() || counts[0].reason.is_some());
/// # Ok::<(), pmcount::Error>(())
/// ```
#[derive(Debug)]
pub struct Watch {
    events: Vec<Watched>,
    descriptors: Vec<Descriptor>,
    groups: Vec<Group>,
}

/// Descriptors that are on one PMU at the same time.
#[derive(Debug)]
struct Group {
    /// The leader comes first.
    members: Vec<usize>,
    /// Reading another CPU's event interrupts it, so a CPU's group is read at once.
    is_batched: bool,
}

#[derive(Debug)]
struct Watched {
    blank: Count,
    scale: Option<f64>,
    snapshot: bool,
    tallies: Vec<Tally>,
}

/// Descriptors whose counts are scaled as one: a thread's, on each kind of core.
#[derive(Debug)]
struct Tally {
    target: Target,
    descriptors: std::ops::Range<usize>,
}

/// A [`Watch`]'s readings at one moment. The default is the moment when it was opened.
#[derive(Clone, Debug, Default)]
pub struct Snapshot(Vec<Option<Result<Reading, Unreadable>>>);

impl Snapshot {
    /// For how long the events have been enabled. On a CPU that has been offline this stands still for good.
    pub fn time_enabled(&self) -> Option<std::time::Duration> {
        self.0.iter().flatten().flatten().map(|reading| reading.enabled).max().map(std::time::Duration::from_nanos)
    }
}

/// The thread ids of a process. None if it has ended.
pub fn threads_of(process: u32) -> Vec<Target> {
    let names = folder_names(format!("/proc/{process}/task"));
    names.iter().filter_map(|name| name.parse().ok()).map(Target::thread).collect()
}

/// Where each of an event's encodings is opened. The encodings of one entry take turns.
fn placements<'a>(event: &'a Event, targets: &[Target]) -> Vec<(Target, Vec<&'a Encoding>)> {
    let mut placements = Vec::new();
    for encoding in &event.definition.encodings {
        if let Reach::Machine(cpus) = &encoding.reach {
            // On any other CPU the kernel would redirect the event, and it would be counted twice.
            placements.extend(cpus.iter().map(|&cpu| (Target::cpu(cpu), vec![encoding])));
        }
    }
    for &target in targets {
        let counts_here = |encoding: &&Encoding| match &encoding.reach {
            Reach::Machine(_) => false,
            Reach::Core(Some(cpus)) if target.cpu >= 0 => cpus.binary_search(&(target.cpu as u32)).is_ok(),
            _ => true,
        };
        placements.push((target, event.definition.encodings.iter().filter(counts_here).collect()));
    }
    placements.retain(|(_, encodings)| !encodings.is_empty());
    placements
}

/// The index of each [`Group`], by its number in the list, PMU, thread and CPU.
type GroupIndex = HashMap<(usize, String, i32, i32), usize>;

impl Watch {
    /// Starts counting. An event without a modifier is counted in the `preferred` mode if that is allowed. One that
    /// cannot be opened is absent from the results, with its reason.
    pub fn open(events: &[Event], targets: &[Target], following: Following, preferred: Mode) -> Self {
        let mut watch = Self { events: Vec::new(), descriptors: Vec::new(), groups: Vec::new() };
        let mut index = GroupIndex::new();
        for event in events {
            let placements = placements(event, targets);
            let first_target = placements.first().map_or(Target::THIS_THREAD, |(target, _)| *target);
            let (mode, tallies) = open_in_allowed_mode(event, preferred, first_target, |mode| {
                let known = watch.descriptors.len();
                watch.open_event(event, &placements, following, mode, &mut index).inspect_err(|_| {
                    watch.descriptors.truncate(known);
                    watch.groups.iter_mut().for_each(|group| group.members.retain(|&member| member < known));
                    watch.groups.retain(|group| !group.members.is_empty());
                    index.retain(|_, group| *group < watch.groups.len());
                })
            });
            let (blank, tallies) = match tallies {
                Ok(tallies) => (event.blank(mode), tallies),
                Err(absence) => (event.blank(mode).absent(absence), Vec::new()),
            };
            let definition = &event.definition;
            watch.events.push(Watched { blank, scale: definition.scale, snapshot: definition.snapshot, tallies });
        }
        // A failure shows when the group is read.
        for group in watch.groups.iter().filter(|group| group.is_batched) {
            _ = watch.descriptors[group.members[0]].enable();
        }
        watch
    }

    /// Starts counting for all threads of a process. `None` if there is no such process.
    pub fn of_process(events: &[Event], process: u32, following: Following, preferred: Mode) -> Option<Self> {
        // A thread that starts meanwhile may or may not have inherited the events, so try for a quiet moment.
        let mut attempts = 0..8;
        loop {
            let threads = Some(threads_of(process)).filter(|threads| !threads.is_empty())?;
            let mut watch = Self::open(events, &threads, following, preferred);
            // Both lists are in one order.
            let mut known = threads.iter();
            if threads_of(process).iter().all(|thread| known.any(|known| known == thread)) {
                return Some(watch);
            }
            if attempts.next().is_none() {
                for event in &mut watch.events {
                    event.blank = event.blank.clone().weakened(crate::Status::Estimated);
                    event.blank.note =
                        Some("threads kept starting while it was attached, so some may be missing".into());
                }
                return Some(watch);
            }
        }
    }

    fn open_event(
        &mut self,
        event: &Event,
        placements: &[(Target, Vec<&Encoding>)],
        following: Following,
        mode: Mode,
        index: &mut GroupIndex,
    ) -> io::Result<Vec<Tally>> {
        let mut tallies = Vec::new();
        for (target, encodings) in placements {
            let first = self.descriptors.len();
            for encoding in encodings {
                // Events that take no counter always run, and would only be held back by a group.
                // On a CPU they have one of their own.
                let of_cpu = target.thread < 0 && !matches!(encoding.reach, Reach::Machine(_));
                let group = match encoding.reach {
                    Reach::Anywhere => of_cpu.then_some((usize::MAX, String::new())),
                    _ => event.group.map(|group| (group, encoding.pmu.clone())),
                };
                let is_batched = of_cpu && group.is_some();
                let key = group.map(|(group, pmu)| (group, pmu, target.thread, target.cpu));
                let group = key.as_ref().and_then(|key| index.get(key));
                let leader = group.map(|&group| &self.descriptors[self.groups[group].members[0]]);
                let mut attr = attributes(encoding, mode);
                attr.set_pinned((event.modifiers.pinned && leader.is_none()).into());
                if is_batched && leader.is_none() {
                    attr.read_format |= u64::from(super::bindings::PERF_FORMAT_GROUP);
                    attr.set_disabled(1);
                }
                if target.thread < 0 {
                    // A CPU's load includes its virtual machines, so its counts must too.
                    attr.set_exclude_guest(0);
                } else {
                    attr.set_inherit((following != Following::Nobody).into());
                    attr.set_inherit_thread((following == Following::Threads).into());
                    attr.set_disabled((following == Following::Commands).into());
                    attr.set_enable_on_exec((following == Following::Commands).into());
                }
                match Descriptor::open(&attr, *target, leader) {
                    Ok(descriptor) => {
                        if let Some(key) = key {
                            let group = *index.entry(key).or_insert_with(|| {
                                self.groups.push(Group { members: Vec::new(), is_batched });
                                self.groups.len() - 1
                            });
                            self.groups[group].members.push(self.descriptors.len());
                        }
                        self.descriptors.push(descriptor);
                    }
                    Err(error) if placements.len() > 1 && refusal::is_gone(&error, *target) => {}
                    Err(error) if following == Following::Threads => {
                        let open = |attr: &_| Descriptor::open_briefly(attr, Target::THIS_THREAD);
                        return Err(refusal::of_following_threads(error, open));
                    }
                    Err(error) => return Err(error),
                }
            }
            if self.descriptors.len() > first {
                tallies.push(Tally { target: *target, descriptors: first..self.descriptors.len() });
            }
        }
        Ok(tallies)
    }

    /// Each event's count without a value: what is being counted, or why not.
    pub fn blanks(&self) -> impl Iterator<Item = &Count> {
        self.events.iter().map(|event| &event.blank)
    }

    /// Reads every counter.
    pub fn snapshot(&self) -> Snapshot {
        let mut readings = vec![None; self.descriptors.len()];
        for Group { members, is_batched } in &self.groups {
            let leader = &self.descriptors[members[0]];
            let outcome = match is_batched {
                true => leader.read_group(members.len(), |member, read| readings[members[member]] = Some(Ok(read))),
                false => leader.read().map(|read| readings[members[0]] = Some(Ok(read))),
            };
            // Only the leader of a pinned group tells that it was evicted. The others just stand still.
            if let Err(cause) = outcome {
                members.iter().for_each(|&member| readings[member] = Some(Err(cause)));
            }
        }
        for (reading, alone) in readings.iter_mut().zip(&self.descriptors) {
            reading.get_or_insert_with(|| alone.read());
        }
        Snapshot(readings)
    }

    /// The first event's targets as if they were one counter.
    pub(crate) fn pooled_reading(&self) -> Result<Reading, Unreadable> {
        self.events.iter().take(1).flat_map(|event| &event.tallies).try_fold(Reading::default(), |pooled, tally| {
            let mut parts = self.descriptors[tally.descriptors.clone()].iter();
            Ok(pooled
                .plus(parts.try_fold(Reading::default(), |joined, part| Ok(joined.alternating_with(part.read()?)))?))
        })
    }

    /// What all targets together did between two snapshots, in the order of the events.
    pub fn between(&self, earlier: &Snapshot, later: &Snapshot) -> Vec<Count> {
        self.events.iter().map(|event| event.count(&event.tallies, earlier, later)).collect()
    }

    /// What each target did between two snapshots: for each event, a count for each place where it is open.
    pub fn each_between(&self, earlier: &Snapshot, later: &Snapshot) -> Vec<Vec<(Target, Count)>> {
        let each = |event: &Watched| {
            event.tallies.chunks(1).map(|tally| (tally[0].target, event.count(tally, earlier, later))).collect()
        };
        self.events.iter().map(each).collect()
    }
}

impl Watched {
    fn count(&self, tallies: &[Tally], earlier: &Snapshot, later: &Snapshot) -> Count {
        let blank = self.blank.clone();
        if tallies.is_empty() && blank.reason.is_none() {
            return blank.absent(Absence::not_counted("none of the chosen threads or CPUs can count it"));
        }
        let at = |snapshot: &Snapshot, index: usize| {
            snapshot.0.get(index).copied().flatten().unwrap_or(Ok(Reading::default()))
        };
        let sum = tallies.iter().try_fold(Sum::default(), |sum, tally| {
            let joined = tally.descriptors.clone().try_fold(Reading::default(), |joined, index| {
                let start = if self.snapshot { Reading::default() } else { at(earlier, index)? };
                Ok::<_, Unreadable>(joined.alternating_with(at(later, index)?.since(start)?))
            })?;
            Ok::<_, Unreadable>(sum.add(joined))
        });
        match sum {
            Ok(sum) => sum.fill(blank, self.scale),
            Err(cause) => blank.absent(cause.into()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::Definition;

    fn placed(reaches: &[Reach], targets: &[Target]) -> Vec<(Target, usize)> {
        let encodings = reaches.iter().map(|reach| Encoding { reach: reach.clone(), ..Encoding::default() }).collect();
        let event = Event {
            name: "e".into(),
            modifiers: Default::default(),
            group: None,
            definition: Definition::of(encodings),
        };
        placements(&event, targets).into_iter().map(|(target, encodings)| (target, encodings.len())).collect()
    }

    #[test]
    fn each_kind_of_core_is_opened_only_on_its_own_cpus() {
        let hybrid = [Reach::Core(Some(vec![0, 1])), Reach::Core(Some(vec![4]))];
        assert_eq!(placed(&hybrid, &[Target::THIS_THREAD]), [(Target::THIS_THREAD, 2)]);
        assert_eq!(placed(&hybrid, &[1, 2, 4].map(Target::cpu)), [(Target::cpu(1), 1), (Target::cpu(4), 1)]);
    }

    #[test]
    fn a_machine_wide_event_is_opened_once_whatever_the_targets() {
        let places = placed(&[Reach::Machine(vec![0, 28])], &[Target::thread(7), Target::thread(8)]);
        assert_eq!(places, [(Target::cpu(0), 1), (Target::cpu(28), 1)]);
    }
}
