//! Regions for C, which begin and end by name. `pmcount-c` jumps straight here, so that calibration takes the same
//! way in and out as a program does.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::hot::{self, Call, Hot};
pub use super::keyed::Misfit;
use super::names::{self, Name};
use super::{controls, process, unnamed};

const UNNAMED_KEY: u64 = 0;

/// One use of a macro of `pmcount.h`.
#[repr(C)]
pub struct Site {
    /// The argument's source text, which tells whether the name can ever change. Null if it can.
    spelling: AtomicPtr<c_char>,
    literal: AtomicPtr<Name>,
}

/// Turns an error into a status. The name may be null.
pub type Complain = unsafe extern "C" fn(Misfit, *const c_char) -> c_int;

/// Whether C source text is one or more string literals, or the function's name.
fn is_constant(spelling: &[u8]) -> bool {
    let mut bytes = spelling.iter();
    let mut quoted = false;
    while let Some(byte) = bytes.next() {
        match (quoted, byte) {
            (_, b'"') => quoted = !quoted,
            (true, b'\\') => _ = bytes.next(),
            (true, _) | (false, b' ' | b'(' | b')') => {}
            (false, _) => return matches!(spelling, b"__func__" | b"__FUNCTION__" | b"__PRETTY_FUNCTION__"),
        }
    }
    true
}

impl Site {
    /// A site whose name is looked up each time.
    pub const fn changing() -> Self {
        Self { spelling: AtomicPtr::new(null_mut()), literal: AtomicPtr::new(null_mut()) }
    }

    pub(super) const fn spelled(spelling: &'static CStr) -> Self {
        Self { spelling: AtomicPtr::new(spelling.as_ptr().cast_mut()), ..Self::changing() }
    }

    #[inline(always)]
    fn literal(&self) -> Option<&'static Name> {
        // SAFETY: it is null or a name, and those are never freed.
        unsafe { self.literal.load(Acquire).as_ref() }
    }

    /// `None` inside the allocator or a signal handler, while the thread's recorder is at work.
    #[inline]
    fn resolve(&self, name: &[u8]) -> Option<&'static Name> {
        let spelling = self.spelling.load(Acquire);
        // SAFETY: the header gives each site a string literal.
        if !spelling.is_null() && is_constant(unsafe { CStr::from_ptr(spelling) }.to_bytes()) {
            let literal = hot::unmeasured(|| Name::literal(name))?;
            self.literal.store(std::ptr::from_ref(literal).cast_mut(), Release);
            return Some(literal);
        }
        if !spelling.is_null() {
            self.spelling.store(null_mut(), Release);
        }
        Name::known(name).or_else(|| hot::unmeasured(|| Name::capped(name)))
    }
}

/// Begins a call, and gives the key that ends it.
///
/// # Safety
/// `name` is a C string, and what the site's spelling stands for.
#[inline(never)]
pub unsafe extern "C" fn begin(site: &Site, name: *const c_char) -> u64 {
    let hot = hot::hot();
    match site.literal() {
        Some(literal) if !hot.counts_exactly() => {
            hot.stack.begin(literal.hash, || hot.enter(&literal.site));
            literal.hash
        }
        // SAFETY: the caller's promise.
        _ => unsafe { begin_slowly(hot, site, name) },
    }
}

#[inline(never)]
unsafe fn begin_slowly(hot: &Hot, site: &Site, name: *const c_char) -> u64 {
    hot.excluding(|| {
        let (key, known) = match site.literal() {
            Some(literal) => (literal.hash, Some(literal)),
            None => {
                // SAFETY: the caller's promise.
                let name = unsafe { CStr::from_ptr(name) }.to_bytes();
                let is_idle = controls::is_known_to_be_off() && site.spelling.load(Acquire).is_null();
                (names::hash(name), if is_idle { None } else { site.resolve(name).or_else(unrecorded) })
            }
        };
        hot.stack.begin(key, || known.map_or(Call::OFF, |known| hot::enter(&known.site)));
        key
    })
}

/// Begins a call that [`end_as`] will name.
pub fn begin_unnamed() {
    let hot = hot::hot();
    hot.excluding(|| hot.stack.begin(UNNAMED_KEY, || hot::enter(&unnamed::SITE)));
}

/// Ends the innermost call that has no name yet.
pub fn end_as(name: &CStr) -> Result<(), Misfit> {
    let leave = |call| unnamed::leave_as(call, name.to_bytes());
    let hot = hot::hot();
    let ended = hot.excluding(|| hot.stack.end_with(UNNAMED_KEY, leave));
    ended.inspect_err(|&misfit| note(misfit))
}

/// Begins another stretch of a call that began earlier.
pub fn resume(name: &CStr) {
    let enter = || {
        Site::changing()
            .resolve(name.to_bytes())
            .or_else(unrecorded)
            .map_or(Call::OFF, |known| hot::resume(&known.site))
    };
    let hot = hot::hot();
    hot.excluding(|| hot.stack.begin(names::hash(name.to_bytes()), enter));
}

/// Where an event stands among others, however it is spelled.
pub fn event_position(events: &[&str], wanted: &str) -> Option<usize> {
    crate::event::position(events.iter().copied(), wanted)
}

fn note(misfit: Misfit) {
    if misfit == Misfit::Unmatched {
        process::count_unmatched();
    }
}

fn unrecorded() -> Option<&'static Name> {
    process::count_unrecorded();
    None
}

/// Ends the innermost call of `name`. Gives 0, or what `complain` does.
///
/// # Safety
/// As for [`begin`].
#[inline(never)]
pub unsafe extern "C" fn end(site: &Site, name: *const c_char, complain: Complain) -> c_int {
    let hot = hot::hot();

    let ended = match site.literal() {
        Some(literal) if !hot.counts_exactly() => hot.stack.end(hot, literal.hash),
        // SAFETY: the caller's promise.
        _ => end_slowly(hot, &|| unsafe { key_of(site, name) }),
    };
    // SAFETY: the caller's promise.
    ended.map_or_else(|misfit| unsafe { report(misfit, name, complain) }, |()| 0)
}

/// As [`end`], with what [`begin`] gave, for a guard that may outlive its name.
#[inline(never)]
pub extern "C" fn end_key(key: u64, complain: Complain) -> c_int {
    let hot = hot::hot();

    let ended = if hot.counts_exactly() { end_slowly(hot, &|| key) } else { hot.stack.end(hot, key) };
    // SAFETY: the name may be null.
    ended.map_or_else(|misfit| unsafe { report(misfit, std::ptr::null(), complain) }, |()| 0)
}

#[inline(never)]
fn end_slowly(hot: &Hot, key: &dyn Fn() -> u64) -> Result<(), Misfit> {
    hot.excluding(|| hot.stack.end(hot, key()))
}

unsafe fn key_of(site: &Site, name: *const c_char) -> u64 {
    site.literal().map_or_else(
        || {
            // SAFETY: the caller's promise.
            let name = unsafe { CStr::from_ptr(name) }.to_bytes();
            if !site.spelling.load(Acquire).is_null() {
                site.resolve(name);
            }
            names::hash(name)
        },
        |literal| literal.hash,
    )
}

#[cold]
unsafe fn report(misfit: Misfit, name: *const c_char, complain: Complain) -> c_int {
    note(misfit);
    // SAFETY: the caller's promise.
    unsafe { complain(misfit, name) }
}

#[cfg(test)]
mod tests {
    use super::is_constant;

    #[test]
    fn only_literals_are_constant() {
        for constant in [r#""a""#, r#""a" "b""#, r#"("a\"b\\")"#, "__func__"] {
            assert!(is_constant(constant.as_bytes()), "{constant}");
        }
        for changing in ["name", r#""ab" + i"#, r#""a" == p ? "b" : "c""#, r#"get("a")"#, r#""a"_name"#] {
            assert!(!is_constant(changing.as_bytes()), "{changing}");
        }
    }
}
