//! Making recordings: sampling through `perf_event`, or the simulator's exact counts, written as `perf.data`.

mod destination;
#[cfg(target_os = "linux")]
mod file;
#[cfg(target_os = "linux")]
mod live;
#[cfg(target_os = "linux")]
pub mod simulated;

pub use destination::Destination;
#[cfg(target_os = "linux")]
pub use file::Written;
#[cfg(target_os = "linux")]
pub use live::{Progress, Sampler, weigh_by_waiting};

/// How often samples are taken.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Rate {
    /// Every hit of a tracepoint, and [`Rate::USUAL_FREQUENCY`] for other events.
    #[default]
    Usual,
    /// About this many times a second.
    Frequency(u64),
    /// Once in this many events.
    Period(u64),
}

impl Rate {
    /// Samples a second, as in perf.
    pub const USUAL_FREQUENCY: u64 = 4000;
}

/// How the callers of a sampled instruction are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stacks {
    /// They are not.
    #[default]
    None,
    /// The kernel follows frame pointers.
    FramePointers,
    /// This many bytes of the stack are copied, and unwound when the recording is read.
    Unwind(u32),
}

impl Stacks {
    /// The bytes that are copied unless the user says otherwise, as in perf.
    pub const USUAL_COPY: u32 = 8192;
    /// The most that fits in a record.
    pub const LARGEST_COPY: u32 = 65528;
}

/// How to sample.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// How often.
    pub rate: Rate,
    /// With which callers.
    pub stacks: Stacks,
    /// The size of each CPU's buffer in pages, if not the usual one. It is rounded up to a power of two.
    pub buffer_pages: Option<usize>,
    /// Also note when each thread leaves the CPU and returns.
    pub switches: bool,
}

/// What is sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// The commands that this thread launches from now on, with their threads and children.
    Command,
    /// Running processes, and what they start from now on.
    Processes(Vec<u32>),
    /// Whatever runs on these CPUs.
    Cpus(Vec<u32>),
}
