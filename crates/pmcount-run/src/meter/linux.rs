//! Counters from `perf_event`.

use pmcount::event::Event;
use pmcount::perf::{Following, Target, Watch};
pub use pmcount::perf::{Snapshot, fitting};
use pmcount::{Count, Mode};

use crate::{LaunchError, Subject};

#[derive(Debug)]
pub struct Counters(Watch);

impl Counters {
    pub fn open(events: &[Event], subject: &Subject) -> Result<Self, LaunchError> {
        let events = &with_operands_grouped(events, |events| fitting(events).len() == events.len());
        Ok(Self(match subject {
            Subject::Command => Watch::open(events, &[Target::THIS_THREAD], Following::Commands, Mode::All),
            Subject::Process(id) => {
                Watch::of_process(events, *id, Following::Children, Mode::All).ok_or(LaunchError::NoProcess(*id))?
            }
            Subject::Cpus(cpus) => {
                let targets: Vec<Target> = cpus.iter().copied().map(Target::cpu).collect();
                Watch::open(events, &targets, Following::Nobody, Mode::All)
            }
        }))
    }

    pub fn snapshot(&self) -> Snapshot {
        self.0.snapshot()
    }

    pub fn between(&self, earlier: &Snapshot, later: &Snapshot) -> Vec<Count> {
        self.0.between(earlier, later)
    }
}

/// When events must take turns, the two sides of a ratio take theirs together. A pair that would never get its
/// counters stays apart.
fn with_operands_grouped(events: &[Event], fit: impl Fn(&[Event]) -> bool) -> Vec<Event> {
    let mut events = events.to_vec();
    if events.iter().filter(|event| event.needs_pmu()).count() <= 2 || fit(&events) {
        return events;
    }
    for pair in pmcount::ratio_operands() {
        let [Some(top), Some(bottom)] = pair.map(|name| events.iter().position(|e| e.is(name) && e.group.is_none()))
        else {
            continue;
        };
        if fit(&[events[top].clone(), events[bottom].clone()]) {
            let group = Some(events.len() + top);
            (events[top].group, events[bottom].group) = (group, group);
        }
    }
    events
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn operands_share_a_group_only_when_events_take_turns_and_the_pair_fits() {
        let events = pmcount::event::parse("cycles,branches,instructions,branch-misses,cache-misses").unwrap();
        let groups = |counters| -> Vec<_> {
            with_operands_grouped(&events, |events| events.len() <= counters).iter().map(|event| event.group).collect()
        };
        assert_eq!(groups(2), [Some(7), Some(8), Some(7), Some(8), None]);
        assert_eq!((groups(1), groups(6)), (vec![None; 5], vec![None; 5]));
    }
}
