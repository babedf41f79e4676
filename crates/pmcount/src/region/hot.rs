//! The fast path: a warm call that needs the clock alone, because the tripwire stood still.
//!
//! Everything else goes to the thread's [`Recorder`]. Neither function is inlined, so that the instructions around a
//! region are the same everywhere and can be subtracted.

use std::cell::Cell;
use std::ptr::{NonNull, null};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use super::recorder::Recorder;
use super::tree::{Key, Slot, Slots};
use super::{Site, calibration, controls, process, settings};
use crate::arena::{Bucket, Node, Offset, add};
use crate::clock::counter;
use crate::event::Event;
use crate::probe::system::Wire;

/// What `enter` gives and `leave` takes: a node's offset, which is a multiple of 64, or a flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Call(pub Offset);

impl Call {
    /// A call with nothing to end.
    pub const IGNORED: Self = Self(1);
    /// The same, while regions are off.
    pub const OFF: Self = Self(3);
    /// Beside an offset: the call is counted but not measured.
    pub const SKIPPED: Offset = 8;
    /// Beside an offset: it goes on with an earlier call, as a future's later polls do.
    pub const RESUMED: Offset = 16;

    /// 0 if there is nothing to end.
    pub fn node(self) -> Offset {
        self.0 & !63
    }

    pub fn is(self, flag: Offset) -> bool {
        self.0 & flag != 0
    }
}

/// The current node while the fast path is closed. No call and no key matches it.
const CLOSED: Offset = 2;

/// What the fast path needs of the recorder.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub base: *const u8,
    pub slots: Slots,
    pub wire: Wire,
    /// The wire's position, plus the settings' epoch, when the recorder last looked.
    pub position: u64,
    pub fenced: bool,
}

#[derive(Clone, Copy)]
enum Keeper {
    None,
    Idle(NonNull<Recorder>),
    /// The recorder is at work. A signal handler or an allocator that has regions of its own must not enter it.
    Busy,
    ThreadEnded,
}

/// What the recorder was doing when it was last used.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Duty {
    Unknown,
    Off,
    Plain,
    Exact,
}

pub(super) struct Hot {
    current: Cell<Offset>,
    view: Cell<View>,
    keeper: Cell<Keeper>,
    duty: Cell<Duty>,
    #[cfg(any(feature = "foreign", feature = "tracing"))]
    pub stack: super::keyed::Stack,
    #[cfg(feature = "foreign")]
    pub recent: super::foreign::Recent,
}

const CLOSED_VIEW: View = View { base: null(), slots: Slots::EMPTY, wire: Wire::STILL, position: 0, fenced: false };

thread_local! {
    // Without a destructor, so that reaching it takes no check.
    static HOT: Hot = const {
        Hot {
            current: Cell::new(CLOSED),
            view: Cell::new(CLOSED_VIEW),
            keeper: Cell::new(Keeper::None),
            duty: Cell::new(Duty::Unknown),
            #[cfg(any(feature = "foreign", feature = "tracing"))]
            stack: super::keyed::Stack::new(),
            #[cfg(feature = "foreign")]
            recent: super::foreign::Recent::new(),
        }
    };
    static UNDERTAKER: Undertaker = const { Undertaker };
}

/// `LocalKey::with` around a whole function is not reliably inlined.
#[inline(always)]
pub(super) fn hot() -> &'static Hot {
    // SAFETY: it has no destructor, so it lives as long as the thread, which a reference to cells cannot leave.
    unsafe { &*HOT.with(std::ptr::from_ref) }
}

impl View {
    #[inline(always)]
    fn clock(&self) -> u64 {
        if self.fenced {
            counter::fence();
        }
        counter::read()
    }

    /// # Safety
    /// `offset` is that of a `T` in the recorder's arena.
    #[inline(always)]
    unsafe fn part<T>(&self, offset: Offset) -> &'static T {
        // SAFETY: the caller's promise. The arena is never unmapped.
        unsafe { &*self.base.add(offset as usize).cast() }
    }

    #[inline(always)]
    fn position_now(&self) -> u64 {
        // SAFETY: the view is closed before its recorder lets go of the tripwire.
        unsafe { self.wire.position() }.wrapping_add(settings::epoch())
    }
}

#[inline(never)]
pub(super) fn enter(site: &Site) -> Call {
    hot().enter(site)
}

#[inline(never)]
fn enter_by_name(hot: &Hot, site: &Site) -> Call {
    hot.id_of_name(site.name).and_then(|id| hot.enter_by_id(id)).unwrap_or_else(|| enter_recorder(hot, site))
}

#[inline(never)]
pub(super) fn leave(call: Call) {
    hot().leave(call);
}

impl Hot {
    #[inline(always)]
    pub fn enter(&self, site: &Site) -> Call {
        self.enter_by_id(site.id.load(Relaxed)).unwrap_or_else(|| enter_slowly(self, site))
    }

    /// The number that the thread's tree knows a name by. A signal handler must not add names meanwhile.
    #[inline(always)]
    fn id_of_name(&self, name: &str) -> Option<u32> {
        let Keeper::Idle(recorder) = self.keeper.get() else { return None };
        self.keeper.set(Keeper::Busy);
        compiler_fence(SeqCst);
        let current = self.current.replace(CLOSED);
        compiler_fence(SeqCst);
        // SAFETY: the keeper is busy, so nothing else refers to the recorder.
        let id = unsafe { recorder.as_ref() }.tree.id_of_name(name);
        compiler_fence(SeqCst);
        self.current.set(current);
        compiler_fence(SeqCst);
        self.keeper.set(Keeper::Idle(recorder));
        id
    }

    #[inline(always)]
    fn enter_by_id(&self, id: u32) -> Option<Call> {
        let view = self.view.get();
        // SAFETY: the view is closed before its recorder lets go of the slots.
        let Slot { node: offset, folded, .. } = unsafe { view.slots.find(Key::new(self.current.get(), id)) };
        if offset == 0 {
            return None;
        }
        // SAFETY: slots hold the offsets of nodes.
        let node: &Node = unsafe { view.part(offset) };
        if folded {
            add(&node.extras.folded_calls, 1);
            return Some(Call::IGNORED);
        }
        // The clock comes first, so that a switch before it cannot be missed.
        let start = view.clock();
        if view.position_now() != view.position {
            return None;
        }
        node.position.store(view.position, Relaxed);
        node.start.store(start, Relaxed);
        self.current.set(offset);
        Some(Call(offset))
    }

    #[inline(always)]
    pub fn leave(&self, call: Call) {
        if call.0 != self.current.get() {
            return leave_slowly(self, call);
        }
        let view = self.view.get();
        let end = view.clock();
        // SAFETY: the current node is one.
        let node: &Node = unsafe { view.part(call.0) };
        let bucket = Bucket::of(node.latest.load(Relaxed));
        let block = node.octaves[bucket.octave()].load(Relaxed);
        let start = node.start.load(Relaxed);
        if view.position_now() != node.position.load(Relaxed) || block == 0 || end < start {
            return leave_slowly(self, call);
        }
        // SAFETY: an octave holds 0 or the offset of a block.
        add(&unsafe { view.part::<[AtomicU64; Bucket::PER_OCTAVE]>(block) }[bucket.step()], 1);
        self.current.set(node.parent.load(Relaxed));
        node.add_call(end - start, || ());
    }

    /// Whether the thread has yet to open its events.
    #[cfg(feature = "foreign")]
    #[inline(always)]
    pub fn is_new(&self) -> bool {
        self.duty.get() == Duty::Unknown
    }

    /// Whether there is more than the clock to keep the measuring code out of.
    #[cfg(feature = "foreign")]
    #[inline(always)]
    pub fn counts_exactly(&self) -> bool {
        matches!(self.duty.get(), Duty::Unknown | Duty::Exact)
    }
}

#[inline(never)]
fn enter_slowly(hot: &Hot, site: &Site) -> Call {
    match hot.duty.get() {
        Duty::Off if controls::is_known_to_be_off() => Call::OFF,
        Duty::Plain if hot.current.get() != CLOSED && site.id.load(Relaxed) == Site::PASSING => {
            enter_by_name(hot, site)
        }
        _ => enter_recorder(hot, site),
    }
}

#[inline(never)]
fn enter_recorder(hot: &Hot, site: &Site) -> Call {
    hot.with_sound_recorder(|recorder| recorder.enter(site)).unwrap_or_else(|| {
        if controls::is_known_to_be_off() {
            return Call::OFF;
        }
        process::count_unrecorded();
        Call::IGNORED
    })
}

#[inline(never)]
fn leave_slowly(hot: &Hot, call: Call) {
    if call != Call::OFF {
        leave_recorder(hot, call);
    }
}

#[inline(never)]
fn leave_recorder(hot: &Hot, call: Call) {
    if call.0 == hot.current.get() | Call::RESUMED {
        // SAFETY: the current node is one.
        let node: &Node = unsafe { hot.view.get().part(call.node()) };
        leave(Call(call.node()));
        return add(&node.extras.resumptions, 1);
    }
    if hot.with_recorder(|recorder| recorder.leave(call)).is_none() && call.node() == hot.current.get() {
        // A signal handler began it on the fast path, just as the recorder was being taken or given back.
        // SAFETY: the current node is one.
        let node: &Node = unsafe { hot.view.get().part(call.node()) };
        node.start.store(0, Relaxed);
        hot.current.set(node.parent.load(Relaxed));
        process::count_unrecorded();
    }
}

/// As [`enter`], for a call that has begun before.
#[inline]
pub(super) fn resume(site: &Site) -> Call {
    let call = enter(site);
    if call == Call::IGNORED {
        with_recorder(|recorder| recorder.note_folded_resumption(site));
    }
    if call.node() == 0 { call } else { Call(call.0 | Call::RESUMED) }
}

/// Runs bookkeeping whose instructions and faults are no region's. `None` inside other such work.
#[cfg(any(feature = "foreign", feature = "tracing"))]
pub(super) fn unmeasured<T>(work: impl FnOnce() -> T) -> Option<T> {
    let hot = hot();
    let recorder = hot.close(Keeper::Busy)?;
    let result = match recorder {
        // SAFETY: the keeper is busy, so nothing else refers to the recorder.
        Some(mut recorder) => unsafe { recorder.as_mut() }.unmeasured(|_| work()),
        None => work(),
    };
    hot.open(recorder);
    Some(result)
}

impl Hot {
    /// Runs `work` on the recorder, which is opened or replaced for as long as that gives `None`.
    #[inline(always)]
    fn with_sound_recorder<T>(&self, mut work: impl FnMut(&mut Recorder) -> Option<T>) -> Option<T> {
        // A new recorder can be stale at once, if the settings have changed again.
        for _ in 0..4 {
            match self.with_recorder(&mut work) {
                Some(Some(result)) => return Some(result),
                _ if reopen(None) => {}
                _ => break,
            }
        }
        None
    }

    /// Runs the begin or the end of a call, with all of `work` left out of the exact counts.
    #[cfg(feature = "foreign")]
    #[inline(always)]
    pub fn excluding<T>(&self, work: impl FnOnce() -> T) -> T {
        let held = self.counts_exactly() && self.with_sound_recorder(Recorder::hold) == Some(true);
        let result = work();
        if held {
            self.with_recorder(Recorder::release);
        }
        result
    }

    #[inline(always)]
    fn with_recorder<T>(&self, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
        let recorder = self.close(Keeper::Busy)?;
        // SAFETY: the keeper is busy, so nothing else refers to the recorder.
        let result = recorder.map(|mut recorder| work(unsafe { recorder.as_mut() }));
        self.open(recorder);
        result
    }

    /// Closes the fast path, and gives the recorder if it was idle.
    #[inline(always)]
    fn close(&self, keeper: Keeper) -> Option<Option<NonNull<Recorder>>> {
        let recorder = match self.keeper.get() {
            Keeper::Busy | Keeper::ThreadEnded => return None,
            Keeper::Idle(recorder) => Some(recorder),
            Keeper::None => None,
        };
        self.keeper.set(keeper);
        compiler_fence(SeqCst);
        let current = self.current.replace(CLOSED);
        if let Some(mut recorder) = recorder.filter(|_| current != CLOSED) {
            self.view.set(CLOSED_VIEW);
            // SAFETY: the keeper was idle, so nothing else refers to the recorder.
            unsafe { recorder.as_mut() }.current = current;
        }
        compiler_fence(SeqCst);
        Some(recorder)
    }

    #[inline(always)]
    fn open(&self, recorder: Option<NonNull<Recorder>>) {
        // SAFETY: the keeper is busy, so nothing else refers to the recorder.
        let idle = recorder.map(|recorder| unsafe { recorder.as_ref() });
        self.duty.set(idle.map_or(Duty::Unknown, Recorder::duty));
        if let Some((current, view)) = idle.and_then(Recorder::fast_path) {
            self.view.set(view);
            compiler_fence(SeqCst);
            self.current.set(current);
        }
        compiler_fence(SeqCst);
        self.keeper.set(recorder.map_or(Keeper::None, Keeper::Idle));
    }
}

/// Runs `work` on this thread's recorder, if it has one that is free.
#[inline(always)]
pub(super) fn with_recorder<T>(work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    hot().with_recorder(work)
}

/// Gives the thread a recorder for the present settings. False if it can have none now.
#[cold]
fn reopen(own_events: Option<Vec<Event>>) -> bool {
    let opened = HOT.with(|hot| {
        // SAFETY: an idle keeper holds a leaked box.
        let old = hot.close(Keeper::Busy)?.map(|recorder| unsafe { Box::from_raw(recorder.as_ptr()) });
        if old.is_none() && own_events.is_none() && !controls::is_enabled() {
            // The report at exit is arranged all the same.
            process::current();
            hot.open(None);
            hot.duty.set(Duty::Off);
            return None;
        }
        let new = Recorder::open(old, own_events)
            .filter(|_| UNDERTAKER.try_with(|_| ()).is_ok() || process::is_main_thread());
        let opened = new.is_some();
        hot.open(new.map(|recorder| NonNull::from(Box::leak(recorder))));
        opened.then_some(())
    });
    opened.inspect(|()| calibration::calibrate()).is_some()
}

/// Gives the thread events of its own. False inside a region.
pub(super) fn switch_events(events: Vec<Event>) -> bool {
    let outside = with_recorder(|recorder| recorder.is_outside_regions()).unwrap_or(true);
    if outside {
        reopen(Some(events));
    }
    outside
}

/// The child of a `fork` must not touch its parent's nodes: they may be shared.
pub(super) extern "C" fn forget_parent() {
    process::forget_parent();
    with_recorder(Recorder::orphan);
}

/// Gives back a thread's descriptors and mappings when it ends.
struct Undertaker;

impl Drop for Undertaker {
    fn drop(&mut self) {
        // The main thread goes on to run static destructors, which may have regions.
        if let Some(Some(recorder)) = (!process::is_main_thread()).then(|| hot().close(Keeper::ThreadEnded)).flatten() {
            // SAFETY: an idle keeper holds a leaked box.
            unsafe { Box::from_raw(recorder.as_ptr()) }.retire();
        }
    }
}
