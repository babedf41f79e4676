//! Events of the whole machine, opened once for all threads: a memory controller has only a few counters.

use super::page::generation;
use crate::Mode;
use crate::event::{Encoding, Event};
use crate::once::Once;
use crate::perf::{Following, Watch};

/// A list that only grows, and needs no lock that `fork` could leave held.
struct Opened {
    encodings: Vec<Encoding>,
    generation: u64,
    watch: Watch,
    next: Once<Opened>,
}

/// The process's one watch of `event`. It stays open.
pub(super) fn watch(event: &Event) -> &'static Watch {
    static FIRST: Once<Opened> = Once::new();
    let mut link = &FIRST;
    loop {
        let opened = link.get_or_init(|| Opened {
            encodings: event.definition.encodings.clone(),
            generation: generation(),
            watch: Watch::open(std::slice::from_ref(event), &[], Following::Nobody, Mode::All),
            next: Once::new(),
        });
        if opened.encodings == event.definition.encodings && opened.generation == generation() {
            return &opened.watch;
        }
        link = &opened.next;
    }
}
