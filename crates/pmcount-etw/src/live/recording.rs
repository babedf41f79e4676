//! Samples the whole machine into an `.etl` file.

use std::path::Path;

use windows_sys::Win32::System::Diagnostics::Etw as etw;

use super::layout::{candidates, check_possible, choose};
use super::markers::write_marker;
use super::pmu::{self, MACHINE};
use super::session::{Output, Session};
use super::{Error, raw};
use crate::attribution::Process;
use crate::sources::{Counter, Source};
use crate::{Hook, Marker};

const TIMER: u32 = 0;
/// Counter sampling has no `EnableFlags` bit. It is this one, in the second word of the group mask.
const COUNTER_SAMPLES: u32 = 0x400;

/// What to sample, and how far apart.
///
/// ```
/// use pmcount_etw::live::{Recording, Sampled};
///
/// let path = std::env::temp_dir().join("pmcount-sampled.etl");
/// let Ok(recording) = Recording::start(&path, &[Sampled::Timer(1)], false) else { return };
/// assert!(matches!(recording.sampled[..], [Sampled::Timer(1000..)]), "Windows samples no faster");
/// # drop(recording);
/// # std::fs::remove_file(path).unwrap();
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sampled {
    /// CPU time, with nanoseconds between samples.
    Timer(u64),
    /// A counter, with events between samples.
    Counter(Counter, u64),
}

/// What a finished recording lacks.
///
/// ```
/// use pmcount_etw::live::{Losses, Recording, Sampled};
///
/// let path = std::env::temp_dir().join("pmcount-losses.etl");
/// let Ok(recording) = Recording::start(&path, &[Sampled::Timer(1_000_000)], false) else { return };
/// assert_eq!(recording.finish(), Ok(Losses { events: 0, buffers: 0 }));
/// # std::fs::remove_file(path).unwrap();
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Losses {
    /// Events that found no room in a buffer.
    pub events: u32,
    /// Buffers that could not be written, as on a full disk.
    pub buffers: u32,
}

/// A running recording. Windows writes the file, so it is whole however this process ends.
///
/// ```
/// use pmcount_etw::live::{Process, Recording, Sampled};
///
/// let path = std::env::temp_dir().join("pmcount-recording.etl");
/// let Ok(recording) = Recording::start(&path, &[Sampled::Timer(1_000_000)], false) else { return };
/// recording.follow(Process::Itself(std::process::id())).unwrap();
/// recording.finish().unwrap();
/// assert!(pmcount_etw::etl::is_etl(&std::fs::read(&path).unwrap()));
/// # std::fs::remove_file(path).unwrap();
/// ```
pub struct Recording {
    /// Declared first, to stop before the settings are restored.
    session: Session,
    settings: Settings,
    /// What is really sampled, in the order asked for: Windows limits the distance between samples.
    pub sampled: Vec<Sampled>,
}

/// Sampling is set for the whole machine and stays so, unless it is put back.
#[derive(Default)]
struct Settings {
    /// Sources and their earlier intervals.
    intervals: Vec<[u32; 2]>,
    has_sources: bool,
}

impl Settings {
    fn set_interval(&mut self, source: &Source, interval: u64) -> Result<u64, Error> {
        let interval = interval.min(source.max_interval.into()).max(source.min_interval.into());
        let earlier = pmu::query(MACHINE, etw::TraceSampledProfileIntervalInfo, [source.id, 0])?;
        pmu::set(MACHINE, etw::TraceSampledProfileIntervalInfo, &[source.id, interval as u32])?;
        self.intervals.push(earlier);
        Ok(interval)
    }

    fn restore(&mut self) {
        for earlier in self.intervals.drain(..).rev() {
            let _ = pmu::set(MACHINE, etw::TraceSampledProfileIntervalInfo, &earlier);
        }
        if std::mem::take(&mut self.has_sources) {
            let _ = pmu::set::<u32>(MACHINE, etw::TraceProfileSourceConfigInfo, &[]);
        }
    }
}

impl Drop for Settings {
    fn drop(&mut self) {
        self.restore();
    }
}

impl Recording {
    /// Starts sampling all of `wanted`, or fails. Replaces `file`.
    pub fn start(file: &Path, wanted: &[Sampled], stacks: bool) -> Result<Self, Error> {
        let counter =
            |sampled: &Sampled| if let Sampled::Counter(counter, _) = sampled { Some(counter.clone()) } else { None };
        let (counters, listed): (Vec<_>, _) = (wanted.iter().filter_map(counter).collect(), pmu::sources()?);
        counters.iter().try_for_each(|counter| check_possible(counter, &listed))?;

        let flags = etw::EVENT_TRACE_FLAG_PROCESS | etw::EVENT_TRACE_FLAG_THREAD | etw::EVENT_TRACE_FLAG_IMAGE_LOAD;
        let session = Session::start(flags, Output::File(file))?;
        let mut recording = Self { session, settings: Settings::default(), sampled: Vec::new() };
        raw::add_raw_events(&counters);
        let listed = pmu::sources()?;
        match recording.configure(wanted, &listed, true) {
            Err(Error::CountersTaken(_)) => {
                recording.settings.restore();
                recording.configure(wanted, &listed, false)?;
            }
            outcome => outcome?,
        }

        let handle = recording.session.handle;
        if stacks {
            pmu::set(
                handle,
                etw::TraceStackTracingInfo,
                &[Hook::TIMER_SAMPLE, Hook::COUNTER_SAMPLE].map(pmu::event_id),
            )?;
        }
        // Last, so that the file's interval events give the intervals that were set.
        let mut groups = pmu::query(handle, etw::TraceSystemTraceEnableFlagsInfo, [0; 8])?;
        groups[0] |= if counters.len() < wanted.len() { etw::EVENT_TRACE_FLAG_PROFILE } else { 0 };
        groups[1] |= if counters.is_empty() { 0 } else { COUNTER_SAMPLES };
        pmu::set(handle, etw::TraceSystemTraceEnableFlagsInfo, &groups)?;
        Ok(recording)
    }

    fn configure(&mut self, wanted: &[Sampled], listed: &[Source], with_fixed: bool) -> Result<(), Error> {
        const TIMER_UNIT: u64 = 100;
        let mut ids = Vec::new();
        self.sampled.clear();
        for sampled in wanted {
            self.sampled.push(match sampled {
                Sampled::Timer(nanoseconds) => {
                    let timer = listed.iter().find(|source| source.id == TIMER).ok_or(Error::NoEtw)?;
                    Sampled::Timer(TIMER_UNIT * self.settings.set_interval(timer, nanoseconds / TIMER_UNIT)?)
                }
                Sampled::Counter(counter, period) => {
                    let source = choose(&[candidates(counter, listed)?], with_fixed).remove(0);
                    ids.push(source.id);
                    Sampled::Counter(counter.clone(), self.settings.set_interval(&source, *period)?)
                }
            });
        }
        if !ids.is_empty() {
            pmu::set(MACHINE, etw::TraceProfileSourceConfigInfo, &ids)?;
            self.settings.has_sources = true;
        }
        Ok(())
    }

    /// Notes in the file that only the samples of `root`, and of other such roots, are to be reported.
    pub fn follow(&self, root: Process) -> Result<(), Error> {
        Error::check("TraceEvent", write_marker(self.session.handle, std::process::id(), Marker::Follow(root)))
    }

    /// Stops, completes the file and puts the machine's settings back.
    pub fn finish(self) -> Result<Losses, Error> {
        let head = self.session.stop()?.head;
        Ok(Losses { events: head.EventsLost, buffers: head.LogBuffersLost })
    }
}
