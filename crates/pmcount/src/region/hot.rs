//! The fast path: a warm call that needs the clock alone, because the tripwire stood still.
//!
//! Everything else goes to the thread's [`Recorder`]. Neither function is inlined, so that the instructions around a
//! region are the same everywhere and can be subtracted.

#![cfg_attr(windows, allow(clippy::missing_const_for_thread_local, reason = "a false alarm on windows-gnu"))]

use std::cell::Cell;
use std::ptr::{NonNull, null};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU64, compiler_fence};

use super::recorder::Recorder;
use super::tree::{Key, Slot, Slots};
use super::{Site, calibration, process, settings};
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

struct Hot {
    current: Cell<Offset>,
    view: Cell<View>,
    keeper: Cell<Keeper>,
}

const CLOSED_VIEW: View = View { base: null(), slots: Slots::EMPTY, wire: Wire::STILL, position: 0, fenced: false };

thread_local! {
    // Without a destructor, so that reaching it takes no check.
    static HOT: Hot = const { Hot { current: Cell::new(CLOSED), view: Cell::new(CLOSED_VIEW), keeper: Cell::new(Keeper::None) } };
    static UNDERTAKER: Undertaker = const { Undertaker };
}

/// `LocalKey::with` around a whole function is not reliably inlined.
#[inline(always)]
fn hot() -> &'static Hot {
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
    let hot = hot();
    let view = hot.view.get();
    // SAFETY: the view is closed before its recorder lets go of the slots.
    let Slot { node: offset, folded, .. } =
        unsafe { view.slots.find(Key::new(hot.current.get(), site.id.load(Relaxed))) };
    if offset == 0 {
        return enter_slowly(site);
    }
    // SAFETY: slots hold the offsets of nodes.
    let node: &Node = unsafe { view.part(offset) };
    if folded {
        add(&node.extras.folded_calls, 1);
        return Call::IGNORED;
    }
    // The clock comes first, so that a switch before it cannot be missed.
    let start = view.clock();
    if view.position_now() != view.position {
        return enter_slowly(site);
    }
    node.position.store(view.position, Relaxed);
    node.start.store(start, Relaxed);
    hot.current.set(offset);
    Call(offset)
}

#[inline(never)]
pub(super) fn leave(call: Call) {
    let hot = hot();
    if call.0 != hot.current.get() {
        return leave_slowly(call);
    }
    let view = hot.view.get();
    let end = view.clock();
    // SAFETY: the current node is one.
    let node: &Node = unsafe { view.part(call.0) };
    let bucket = Bucket::of(node.latest.load(Relaxed));
    let block = node.octaves[bucket.octave()].load(Relaxed);
    let start = node.start.load(Relaxed);
    if view.position_now() != node.position.load(Relaxed) || block == 0 || end < start {
        return leave_slowly(call);
    }
    // SAFETY: an octave holds 0 or the offset of a block.
    add(&unsafe { view.part::<[AtomicU64; Bucket::PER_OCTAVE]>(block) }[bucket.step()], 1);
    hot.current.set(node.parent.load(Relaxed));
    node.add_call(end - start, || ());
}

#[inline(never)]
fn enter_slowly(site: &Site) -> Call {
    // A new recorder can be stale at once, if the settings have changed again.
    for _ in 0..4 {
        match with_recorder(|recorder| recorder.enter(site)) {
            Some(Some(call)) => return call,
            _ if reopen(None) => {}
            _ => break,
        }
    }
    process::count_unrecorded();
    Call::IGNORED
}

#[inline(never)]
fn leave_slowly(call: Call) {
    with_recorder(|recorder| recorder.leave(call));
}

impl Hot {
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
        if let Some((current, view)) = recorder.and_then(|recorder| unsafe { recorder.as_ref() }.fast_path()) {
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
    let hot = hot();
    let recorder = hot.close(Keeper::Busy)?;
    // SAFETY: the keeper is busy, so nothing else refers to the recorder.
    let result = recorder.map(|mut recorder| work(unsafe { recorder.as_mut() }));
    hot.open(recorder);
    result
}

/// Gives the thread a recorder for the present settings. False if it can have none now.
#[cold]
fn reopen(own_events: Option<Vec<Event>>) -> bool {
    let opened = HOT.with(|hot| {
        // SAFETY: an idle keeper holds a leaked box.
        let old = hot.close(Keeper::Busy)?.map(|recorder| unsafe { Box::from_raw(recorder.as_ptr()) });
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
