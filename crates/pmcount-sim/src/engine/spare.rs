//! The contexts of ended threads, kept for new ones. To map, fill and unmap one costs more than the kernel's thread.

use std::ops::Deref;
use std::sync::Mutex;

use super::context::{Context, ContextPages};
use super::sys::{self, PAGE, SysResult};

const MOST_SPARES: usize = 16;
/// The counters that are cleared by hand, which keeps their pages. Few threads use more.
const KEPT_COUNTERS: usize = 4 * PAGE as usize / 8;

/// Never waited for: its holder may be a thread that did not come along in a fork.
static SPARES: Mutex<Vec<ContextPages>> = Mutex::new(Vec::new());

/// A context that becomes a spare when it is dropped.
pub struct Lease(Option<ContextPages>);

impl Lease {
    /// `counts_blocks` is the same throughout a process.
    pub fn new(counts_blocks: bool) -> SysResult<Self> {
        let spare = SPARES.try_lock().ok().and_then(|mut spares| spares.pop());
        let cleared = spare.and_then(|pages| clear(pages).ok());
        Ok(Self(Some(cleared.map_or_else(|| ContextPages::new(counts_blocks), Ok)?)))
    }
}

fn clear(pages: ContextPages) -> SysResult<ContextPages> {
    pages.disarm_poll();
    let (kept, rest) = pages.class_counts().split_at(KEPT_COUNTERS);
    kept.iter().for_each(|count| count.set(0));
    for counts in [rest, pages.block_counts()].into_iter().filter(|counts| !counts.is_empty()) {
        let arguments = [sys::address_of(counts), size_of_val(counts) as u64, libc::MADV_DONTNEED as u64];
        // SAFETY: these whole pages hold only cells, which read as zero afterwards.
        unsafe { sys::syscall(libc::SYS_madvise, arguments) }?;
    }
    let this = pages.this.get();
    // SAFETY: nothing else refers to the context, and zeroes are a valid one.
    unsafe { (this as *mut Context).write_bytes(0, 1) };
    pages.this.set(this);
    Ok(pages)
}

impl Deref for Lease {
    type Target = ContextPages;

    fn deref(&self) -> &ContextPages {
        self.0.as_ref().expect("only dropping takes the pages")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if let Ok(mut spares) = SPARES.try_lock()
            && spares.len() < MOST_SPARES
        {
            spares.extend(self.0.take());
        }
    }
}
