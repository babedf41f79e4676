//! Which counters a trace carries, and in what order.

use windows_sys::Win32::System::Diagnostics::Etw as etw;

use super::session::Session;
use super::{Error, pmu, raw};
use crate::sources::{Counter, Source};
use crate::{Hook, MAX_COUNTERS};

/// The counter list of one trace, which is set once.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// let Ok(tracer) = live::Tracer::open(&[Counter::from_name("cycles")]) else { return };
/// let lane = tracer.layout().lane(&Counter::from_name("cycles")).unwrap();
/// assert!(tracer.layout().attached()[lane].name.contains("Cycles"));
/// ```
#[derive(Debug)]
pub struct Layout {
    listed: Vec<Source>,
    attached: Vec<Source>,
    /// The counters that it was made for.
    lanes: Vec<(Counter, Result<usize, Error>)>,
    /// Why it lacks any other.
    absence: Error,
}

/// The sources that can count `counter`, best first: at least one.
pub fn candidates<'a>(counter: &Counter, listed: &'a [Source]) -> Result<Vec<&'a Source>, Error> {
    let found: Vec<_> = counter.candidates(listed).into_iter().filter(|source| !source.is_timer()).collect();
    let hardware = || listed.iter().filter(|source| !source.is_timer()).map(|source| source.name.as_str());
    match counter {
        _ if !found.is_empty() => Ok(found),
        _ if hardware().next().is_none() => Err(Error::NoPmu),
        Counter::Raw(_) => Err(Error::BadCode),
        Counter::Named(_) => Err(Error::NotListed(hardware().collect::<Vec<_>>().join(", "))),
    }
}

/// Whether a trace is worth starting for `counter`. A raw code is only listed once one has started.
pub fn check_possible(counter: &Counter, listed: &[Source]) -> Result<(), Error> {
    candidates(counter, listed).map(drop).or_else(|error| if error == Error::BadCode { Ok(()) } else { Err(error) })
}

/// Whether `counters` can be counted at once, as far as that is known without starting a trace.
///
/// ```
/// use pmcount_etw::{live, sources::Counter};
///
/// assert!(live::check(&[]).is_ok() && live::check(&[Counter::from_name("NoSuchSource")]).is_err());
/// ```
pub fn check(counters: &[Counter]) -> Result<(), Error> {
    if counters.is_empty() {
        return Ok(());
    }
    let listed = pmu::sources()?;
    counters.iter().try_for_each(|counter| check_possible(counter, &listed))?;
    match (super::is_elevated(), counters.len()) {
        (false, _) => Err(Error::NotElevated),
        (true, ..=MAX_COUNTERS) => Ok(()),
        (true, _) => Err(Error::NoRoom),
    }
}

/// One source for each of `choices`. Something else often holds the fixed counters while programmable ones are free.
pub fn choose(choices: &[Vec<&Source>], with_fixed: bool) -> Vec<Source> {
    let mut chosen: Vec<Source> = Vec::new();
    for candidates in choices {
        if !candidates.iter().any(|source| chosen.contains(source)) {
            let allowed = candidates.iter().find(|source| with_fixed || !source.name.ends_with("Fixed"));
            chosen.extend(allowed.or(candidates.first()).copied().cloned());
        }
    }
    chosen
}

impl Layout {
    /// Attaches to switches and system calls as many of `counters` as fit, favouring the first.
    pub(super) fn attach(session: &Session, counters: &[Counter]) -> Result<Self, Error> {
        raw::add_raw_events(counters);
        let listed = pmu::sources()?;
        let choices: Vec<_> = counters.iter().filter_map(|counter| candidates(counter, &listed).ok()).collect();
        let mut absence = if choices.is_empty() { Error::BadCode } else { Error::NoRoom };
        // The list can be set only once, but an attempt that fails does not count.
        for (kept, with_fixed) in (1..=choices.len()).rev().flat_map(|kept| [(kept, true), (kept, false)]) {
            let attached = choose(&choices[..kept], with_fixed);
            if attached.len() > MAX_COUNTERS {
                continue;
            }
            let ids: Vec<u32> = attached.iter().map(|source| source.id).collect();
            match pmu::set(session.handle, etw::TracePmcCounterListInfo, &ids) {
                Ok(()) => {
                    let carriers = [Hook::SWITCH, Hook::SYSCALL_ENTER, Hook::SYSCALL_EXIT].map(pmu::event_id);
                    pmu::set(session.handle, etw::TracePmcEventListInfo, &carriers)?;
                    return Ok(Self::new(listed, attached, counters, absence));
                }
                Err(error @ (Error::CountersTaken(_) | Error::Failed(..))) => absence = error,
                Err(error) => return Err(error),
            }
        }
        Err(absence)
    }

    /// The layout of another program's trace, from its [`Self::ids`].
    pub(super) fn shared<'a>(ids: impl Iterator<Item = &'a str>, counters: &[Counter]) -> Option<Self> {
        let listed = pmu::sources().ok()?;
        let find = |id: &str| listed.iter().find(|source| id.parse() == Ok(source.id)).cloned();
        let attached: Vec<_> = ids.map(find).collect::<Option<_>>()?;
        (attached.len() <= MAX_COUNTERS).then(|| Self::new(listed, attached, counters, Error::NotShared))
    }

    fn new(listed: Vec<Source>, attached: Vec<Source>, counters: &[Counter], absence: Error) -> Self {
        let mut layout = Self { listed, attached, lanes: Vec::new(), absence };
        layout.lanes = counters.iter().map(|counter| (counter.clone(), layout.lane(counter))).collect();
        layout
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = String> {
        self.attached.iter().map(|source| source.id.to_string())
    }

    /// Whether a trace made for `counters` would count any that this one does not.
    pub(super) fn falls_short_of(&self, counters: &[Counter]) -> bool {
        let is_same_request = self.lanes.iter().map(|(counter, _)| counter).eq(counters);
        let is_lacking = |counter| self.lane(counter).is_err() && check_possible(counter, &self.listed).is_ok();
        !is_same_request && self.absence != Error::NotShared && counters.iter().any(is_lacking)
    }

    /// The sources whose values events carry.
    pub fn attached(&self) -> &[Source] {
        &self.attached
    }

    /// Where `counter` stands in [`Self::attached`].
    pub fn lane(&self, counter: &Counter) -> Result<usize, Error> {
        if let Some((_, lane)) = self.lanes.iter().find(|(known, _)| known == counter) {
            return lane.clone();
        }
        if self.absence == Error::NotShared {
            check_possible(counter, &self.listed)?;
        } else {
            candidates(counter, &self.listed)?;
        }
        let lane = |source| self.attached.iter().position(|attached| attached == source);
        counter.candidates(&self.listed).into_iter().find_map(lane).ok_or_else(|| self.absence.clone())
    }
}
