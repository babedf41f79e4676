//! Calls without a guard, which end by a key: a name in C, a span's id in `tracing`.

use std::cell::{Cell, RefCell};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::compiler_fence;

use super::hot::{self, Call, Hot};
use super::process;

/// Calls that are open deeper than this are not recorded.
const DEEPEST: usize = 1 << 20;

/// An end that does not fit the innermost open call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misfit {
    /// No such call is open on this thread. Nothing has changed.
    Unmatched,
    /// The call has ended, and calls inside it that were still open are reported as unfinished.
    Crossed,
}

type Entry = Cell<(u64, Call)>;

/// A thread's open calls. Those past its room are only counted, which also serves regions inside the allocator while
/// the room grows, and regions after the thread's destructors.
pub(super) struct Stack {
    room: Cell<NonNull<[Entry]>>,
    depth: Cell<usize>,
}

/// Owns each room that a stack has had, since a signal handler may grow it under the code that it interrupted.
struct Rooms(RefCell<Vec<Vec<Entry>>>);

thread_local! {
    static ROOMS: Rooms = const { Rooms(RefCell::new(Vec::new())) };
}

impl Drop for Rooms {
    fn drop(&mut self) {
        // The main thread goes on to run static destructors, which may have regions.
        if process::is_main_thread() {
            std::mem::forget(self.0.take());
        } else {
            let hot = hot::hot();
            hot.stack.room.set(Stack::NO_ROOM);
        }
    }
}

impl Stack {
    const NO_ROOM: NonNull<[Entry]> = NonNull::slice_from_raw_parts(NonNull::dangling(), 0);

    pub const fn new() -> Self {
        Self { room: Cell::new(Self::NO_ROOM), depth: Cell::new(0) }
    }

    #[inline(always)]
    fn room(&self) -> &[Entry] {
        // SAFETY: it is empty, or this thread's `ROOMS` keeps it.
        unsafe { self.room.get().as_ref() }
    }

    /// Notes the call that `enter` begins.
    #[inline(always)]
    pub fn begin(&self, key: u64, enter: impl FnOnce() -> Call) {
        let depth = self.depth.get();
        self.depth.set(depth + 1);
        compiler_fence(SeqCst);
        if let Some(entry) = self.room().get(depth).or_else(|| self.grow(depth)) {
            entry.set((key, enter()));
        }
    }

    #[cold]
    fn grow(&self, depth: usize) -> Option<&Entry> {
        let grow = |rooms: &Rooms| {
            let mut larger = self.room().to_vec();
            larger.resize((2 * depth).max(64), Cell::new((0, Call::IGNORED)));
            self.room.set(NonNull::from(larger.as_slice()));
            rooms.0.borrow_mut().push(larger);
        };
        if depth == self.room().len()
            && depth < DEEPEST
            && ROOMS.try_with(|rooms| rooms.0.try_borrow_mut().is_ok()) == Ok(true)
        {
            hot::unmeasured(|| _ = ROOMS.try_with(grow));
        }
        self.room().get(depth).or_else(|| {
            process::count_unrecorded();
            None
        })
    }

    /// Ends the innermost open call, if it has this key.
    #[inline(always)]
    pub fn end_in_turn(&self, hot: &Hot, key: u64) -> bool {
        let innermost = self.depth.get().wrapping_sub(1);
        let Some((_, call)) = self.room().get(innermost).map(Cell::get).filter(|&(open, _)| open == key) else {
            return false;
        };
        compiler_fence(SeqCst);
        self.depth.set(innermost);
        hot.leave(call);
        true
    }

    /// Ends the innermost open call of `key`.
    #[inline]
    pub fn end(&self, key: u64, leave: impl FnOnce(Call)) -> Result<(), Misfit> {
        let mut fit = Ok(());
        let mut innermost = self.depth.get().wrapping_sub(1);
        let call = match self.room().get(innermost).map(Cell::get) {
            Some((open, call)) if open == key => call,
            None if self.depth.get() > 0 => Call::OFF,
            _ => {
                let call;
                (innermost, call) = self.abandon_inside(key).ok_or(Misfit::Unmatched)?;
                fit = Err(Misfit::Crossed);
                call
            }
        };
        compiler_fence(SeqCst);
        self.depth.set(innermost);
        leave(call);
        fit
    }

    /// Gives up the calls inside the innermost one of `key`, and gives that with its place.
    #[cold]
    fn abandon_inside(&self, key: u64) -> Option<(usize, Call)> {
        let open = self.room().get(..self.depth.get())?;
        let place = open.iter().rposition(|entry| entry.get().0 == key)?;
        for inside in open[place + 1..].iter().rev() {
            hot::with_recorder(|recorder| recorder.abandon(inside.get().1));
        }
        Some((place, open[place].get().1))
    }
}
