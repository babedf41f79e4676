//! Every region name of the process, each kept once, and the cap on how many may be made at run time.

use std::hash::BuildHasher;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Site, controls};
use crate::once::Once;

/// A longer name is cut.
const LONGEST: usize = 1024;
/// The region of all names past the cap.
const OTHER: &str = "(other)";

/// A node of a hash trie that only grows, and so needs no lock.
pub(super) struct Name {
    pub site: Site<'static>,
    pub hash: u64,
    /// With a NUL at the end, for C.
    pub terminated: &'static [u8],
    children: [Once<Name>; 4],
}

static ROOTS: [Once<Name>; 1024] = [const { Once::new() }; 1024];
static MADE_AT_RUN_TIME: AtomicUsize = AtomicUsize::new(0);

#[inline]
pub(super) fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(LONGEST)]
}

#[inline]
pub(super) fn hash(name: &[u8]) -> u64 {
    foldhash::quality::FixedState::default().hash_one(&name[..name.len().min(LONGEST)])
}

/// The name if it is known, or else the free place for it.
#[inline]
fn search(hash: u64, name: &[u8]) -> Result<&'static Name, &'static Once<Name>> {
    let name = &name[..name.len().min(LONGEST)];
    let (mut place, mut path) = (&ROOTS[hash as usize % ROOTS.len()], hash / ROOTS.len() as u64);
    loop {
        let known = place.get().ok_or(place)?;
        if known.hash == hash && known.terminated[..known.terminated.len() - 1] == *name {
            return Ok(known);
        }
        (place, path) = (&known.children[path as usize % 4], path / 4);
    }
}

impl Name {
    /// Allocates nothing.
    #[inline]
    pub fn known(name: &[u8]) -> Option<&'static Self> {
        Self::known_by(hash(name), name)
    }

    #[inline]
    pub fn known_by(hash: u64, name: &[u8]) -> Option<&'static Self> {
        search(hash, name).ok()
    }

    /// A name that stands in the program's text. There are only so many of those, so the cap spares them.
    pub fn literal(name: &[u8]) -> &'static Self {
        loop {
            match search(hash(name), name) {
                Ok(known) => return known,
                Err(place) => _ = place.get_or_init(|| Self::new(name)),
            }
        }
    }

    /// A name that was made at run time, or `(other)` past the cap.
    pub fn capped(name: &[u8]) -> &'static Self {
        Self::known(name).unwrap_or_else(|| {
            let cap = controls::max_names();
            let room = MADE_AT_RUN_TIME.fetch_update(Relaxed, Relaxed, |made| (made < cap).then_some(made + 1));
            Self::literal(if room.is_ok() { name } else { OTHER.as_bytes() })
        })
    }

    fn new(name: &[u8]) -> Self {
        // Escapes keep names apart that differ only in bytes that are not UTF-8.
        let chunks = name.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii()));
        let text = shortened(&chunks.take(LONGEST).collect::<String>()).to_owned();
        let name = &name[..name.len().min(LONGEST)];
        let terminated: &[u8] = [name, b"\0"].concat().leak();
        let same = str::from_utf8(&terminated[..name.len()]).ok().filter(|same| *same == text);
        let site = Site::new(same.unwrap_or_else(|| text.leak()));
        Self { site, hash: hash(name), terminated, children: [const { Once::new() }; 4] }
    }

    pub fn text(&self) -> &'static str {
        self.site.name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_on_each_name() {
        let intern = || (0..3000).map(|n| Name::literal(format!("race {n}").as_bytes())).collect::<Vec<_>>();
        let [one, other] = [std::thread::spawn(intern), std::thread::spawn(intern)].map(|all| all.join().unwrap());
        for (n, (one, other)) in one.into_iter().zip(other).enumerate() {
            assert!(std::ptr::eq(one, other));
            assert_eq!(one.text(), format!("race {n}"));
        }
    }

    #[test]
    fn names_that_are_not_utf8_stay_apart() {
        assert_eq!([b"caf\xe9", b"caf\xe8"].map(|name| Name::literal(name).text()), [r"caf\xe9", r"caf\xe8"]);
    }
}
