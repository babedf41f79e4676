//! Named regions: no set-up, any thread, totals for the whole process.

mod calibration;
mod controls;
mod coverage;
mod exit_report;
mod exit_trace;
#[cfg(feature = "foreign")]
pub mod foreign;
#[cfg(feature = "futures")]
mod future;
mod hot;
#[cfg(any(feature = "foreign", feature = "tracing"))]
mod keyed;
#[cfg_attr(windows, path = "late_windows.rs")]
#[cfg_attr(not(windows), path = "late_none.rs")]
pub(crate) mod late;
#[cfg(feature = "tracing")]
mod layer;
mod log;
mod names;
mod process;
mod recorder;
mod settings;
mod tree;
mod unnamed;

use std::marker::PhantomData;
use std::sync::atomic::AtomicU32;

pub use controls::{is_enabled, set_enabled, set_max_names, set_sampling};
#[cfg(feature = "futures")]
pub use future::{InRegion, RegionFuture};
#[cfg(feature = "tracing")]
pub use layer::RegionLayer;
pub use log::{CallLog, LoggedCall, set_tag, set_thread_tag};
pub use process::report;
pub use settings::{set_events, set_fenced, set_thread_events};
pub(crate) use tree::MOST_LAPS;
pub use unnamed::UnnamedRegion;

/// Whether the `disable-regions` feature is off.
const ENABLED: bool = cfg!(not(feature = "disable-regions"));

/// Counts the rest of the enclosing scope as a named region.
///
/// A literal name costs about as much as two clock reads. Any other expression that gives a string works too, at
/// the price of hashing it.
///
/// ```
/// fn parse(kind: &str) {
///     pmcount::region!("parse");
///     pmcount::region!(kind);
/// }
/// parse("json");
/// println!("{}", pmcount::report());
/// ```
#[cfg(not(feature = "disable-regions"))]
#[macro_export]
macro_rules! region {
    ($name:literal) => {
        let _region = {
            static SITE: $crate::Site<'static> = $crate::Site::new($name);
            $crate::Region::at(&SITE)
        };
    };
    ($name:expr) => {
        let _region = $crate::Region::begin(::core::convert::AsRef::<str>::as_ref(&$name));
    };
}

/// With the `disable-regions` feature: nothing. The name is checked but not evaluated.
#[cfg(feature = "disable-regions")]
#[macro_export]
macro_rules! region {
    ($name:expr) => {
        let _ = || {
            let _ = ::core::convert::AsRef::<str>::as_ref(&$name);
        };
    };
}

/// A place in the code where a region begins. Keeping it lets a thread find its totals without looking at the name.
#[derive(Debug)]
pub struct Site<'a> {
    /// Given on first use. Unlike an address, it is never reused by a library that is loaded later.
    id: AtomicU32,
    name: &'a str,
}

impl<'a> Site<'a> {
    const UNNUMBERED: u32 = 0;
    /// A site that is used once, and not worth a number.
    const PASSING: u32 = u32::MAX;

    /// A site for regions called `name`. Sites with the same name share their totals.
    pub const fn new(name: &'a str) -> Self {
        Self { id: AtomicU32::new(Self::UNNUMBERED), name }
    }

    fn passing(name: &'a str) -> Self {
        Self { id: AtomicU32::new(Self::PASSING), name }
    }

    fn interned(&self) -> &'static names::Name {
        let name = names::shortened(self.name).as_bytes();
        let is_passing = self.id.load(std::sync::atomic::Ordering::Relaxed) == Self::PASSING;
        if is_passing { names::Name::capped(name) } else { names::Name::literal(name) }
    }
}

/// An open call of a region, which ends when this is dropped. It stays on its thread.
///
/// ```
/// let load = pmcount::Region::begin("load");
/// let data = vec![0u8; 4096];
/// load.end();
/// # drop(data);
/// ```
#[derive(Debug)]
#[must_use = "the region ends when this is dropped"]
pub struct Region {
    call: hot::Call,
    this_thread_only: PhantomData<*const ()>,
}

impl Region {
    /// Begins a region whose name is known only at run time.
    #[inline(always)]
    pub fn begin(name: &str) -> Self {
        Self::at(&Site::passing(name))
    }

    /// Begins the region of `site`.
    #[inline(always)]
    pub fn at(site: &Site<'_>) -> Self {
        Self { call: if ENABLED { hot::enter(site) } else { hot::Call::IGNORED }, this_thread_only: PhantomData }
    }

    /// Goes on with a call that began earlier, perhaps on another thread, as a coroutine or a job does after it has
    /// yielded. This stretch adds to the region's totals, but not to its calls.
    ///
    /// ```
    /// static JOB: pmcount::Site = pmcount::Site::new("job");
    /// pmcount::Region::at(&JOB).end();
    /// pmcount::Region::resume(&JOB).end();
    /// # #[cfg(not(feature = "disable-regions"))]
    /// assert_eq!(pmcount::report().regions()[0].calls, 1);
    /// ```
    #[inline]
    pub fn resume(site: &Site<'_>) -> Self {
        Self { call: if ENABLED { hot::resume(site) } else { hot::Call::IGNORED }, this_thread_only: PhantomData }
    }

    /// Ends it now.
    #[inline(always)]
    pub fn end(self) {}
}

impl Drop for Region {
    #[inline(always)]
    fn drop(&mut self) {
        if ENABLED {
            hot::leave(self.call);
        }
    }
}
