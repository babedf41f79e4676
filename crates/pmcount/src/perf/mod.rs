//! Linux's `perf_event` interface: opening events, explaining refusals, and counting for other threads and CPUs.

#[cfg(any(target_arch = "arm", test))]
#[cfg_attr(test, allow(dead_code))]
mod abi_arm;
mod descriptor;
mod fallback;
mod refusal;
mod seccomp;
mod watch;

use std::io;

pub use abi::bindings::{self, perf_event_attr};
#[cfg(target_arch = "arm")]
use abi_arm as abi;
pub use descriptor::{Descriptor, Target, lift_descriptor_budget};
#[cfg(not(target_arch = "arm"))]
use perf_event_open_sys as abi;
pub use refusal::{Access, explain, never_scheduled};
#[doc(hidden)]
pub use seccomp::opening_is_fatal;
pub use watch::{Following, Snapshot, Watch, threads_of};

use crate::event::{Encoding, Event, Reach, TYPE_SOFTWARE, TYPE_TRACEPOINT};
use crate::{Absence, Mode};

/// An `attr.type` that no kernel has. The simulator answers it with a description of the event whose type is in
/// `config1` and whose config is in `config`.
pub const SIMULATOR_QUERY: u32 = 0x706d_6373;

/// The attributes that count `encoding` in `mode`, with both times in each read.
pub fn attributes(encoding: &Encoding, mode: Mode) -> perf_event_attr {
    let mut attr = perf_event_attr {
        size: size_of::<perf_event_attr>() as u32,
        type_: encoding.kind,
        config: encoding.config,
        config3: encoding.config3,
        read_format: (bindings::PERF_FORMAT_TOTAL_TIME_ENABLED | bindings::PERF_FORMAT_TOTAL_TIME_RUNNING).into(),
        ..Default::default()
    };
    attr.config1 = encoding.config1;
    attr.config2 = encoding.config2;
    attr.set_exclude_kernel((mode == Mode::User).into());
    attr.set_exclude_user((mode == Mode::Kernel).into());
    attr.set_exclude_hv((mode != Mode::All).into());
    // PMUs outside the cores refuse every exclude bit.
    attr.set_exclude_guest(matches!(encoding.reach, Reach::Core(_)).into());
    attr
}

/// Events that happen in the kernel. Counted in user mode they would read 0.
fn fires_in_kernel(event: &Event) -> bool {
    event.is("context-switches")
        || event.is("cpu-migrations")
        || event.definition.encodings.iter().any(|encoding| encoding.kind == TYPE_TRACEPOINT)
}

/// Calls `open` with the mode that the event asks for. Without a modifier that is `preferred`, and then user mode
/// if the kernel's is denied and the event means something there. Gives the mode that the count will cover.
pub fn open_in_allowed_mode<T>(
    event: &Event,
    preferred: Mode,
    target: Target,
    mut open: impl FnMut(Mode) -> io::Result<T>,
) -> (Mode, Result<T, Absence>) {
    let software = event.definition.encodings.iter().all(|encoding| encoding.kind == TYPE_SOFTWARE);
    let splits_by_mode = (event.needs_pmu() || software) && !fires_in_kernel(event);
    let mut mode = event.modifiers.mode.unwrap_or(if splits_by_mode { preferred } else { Mode::All });
    if let Some(absence) = &event.definition.missing {
        return (mode, Err(absence.clone()));
    }
    if software && fires_in_kernel(event) && mode == Mode::User {
        return (mode, Err(Absence::unsupported("it happens in the kernel and would read 0; leave out ':u'")));
    }
    let mut opened = open(mode);
    let denied = opened.as_ref().is_err_and(|error| error.raw_os_error() == Some(libc::EACCES));
    if denied && mode == Mode::All && event.modifiers.mode.is_none() && splits_by_mode {
        mode = Mode::User;
        opened = open(mode);
    }
    let opened = opened.map_err(|error| explain(&error, event, mode, target));
    // The clocks run on in the kernel, whatever is excluded.
    (if event.is("task-clock") || event.is("cpu-clock") { Mode::All } else { mode }, opened)
}

/// Those of `events` that the PMU can count at once, beside whatever else holds counters (the watchdog, say).
/// Earlier ones come first; events that need no counter always fit.
pub fn fitting(events: &[Event]) -> Vec<Event> {
    let mut held = Vec::new();
    let mut fits = |event: &&Event| {
        event.definition.encodings.iter().filter(|_| event.needs_pmu()).all(|encoding| {
            let mut attr = attributes(encoding, Mode::User);
            attr.set_pinned(1);
            let placed = Descriptor::open(&attr, Target::THIS_THREAD, None).ok().filter(|fd| fd.read().is_ok());
            placed.map(|descriptor| held.push(descriptor)).is_some()
        })
    };
    events.iter().filter(&mut fits).cloned().collect()
}

/// What the simulator says of an event, if this process runs under it and it has that event: whether the count is
/// exact, and the model's description.
pub(crate) fn ask_simulator(kind: u32, config: u64) -> Option<(bool, String)> {
    let query = Encoding { kind: SIMULATOR_QUERY, config, config1: kind.into(), ..Encoding::default() };
    let answer = descriptor::open_fd(&attributes(&query, Mode::User), Target::THIS_THREAD, -1).ok()?;
    let answer = io::read_to_string(std::fs::File::from(answer)).ok()?;
    let (status, model) = answer.split_once('\n')?;
    Some((status == "counted", model.trim().into()))
}

/// Whether this process runs under the simulator, by the engine's own answer.
pub fn is_simulated() -> bool {
    static SIMULATED: crate::once::Once<bool> = crate::once::Once::new();
    *SIMULATED.get_or_init(|| {
        ask_simulator(bindings::PERF_TYPE_HARDWARE, bindings::PERF_COUNT_HW_INSTRUCTIONS.into()).is_some()
    })
}
