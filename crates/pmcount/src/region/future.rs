//! Futures as regions. Each poll is a stretch on the thread that makes it, so tasks may interleave and move.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{ENABLED, Region, Site};

/// Makes a future a region that counts only while it is polled.
///
/// The future is one call, however often it is polled. Regions that it begins, and futures like it that it awaits,
/// are its children.
///
/// ```
/// use pmcount::InRegion;
///
/// async fn serve() {
///     async { /* ... */ }.in_region("parse").await;
/// }
/// let request = serve().in_region("request");
/// # let _ = std::pin::pin!(request).poll(&mut std::task::Context::from_waker(std::task::Waker::noop()));
/// ```
pub trait InRegion: Future + Sized {
    /// Counts it as the region `name`. That may be made at run time, and falls under [the cap](crate::set_max_names).
    fn in_region(self, name: &str) -> RegionFuture<Self> {
        static UNUSED: Site = Site::new("");
        self.in_region_at(if ENABLED { &Site::passing(name).interned().site } else { &UNUSED })
    }

    /// The same without looking the name up.
    fn in_region_at(self, site: &'static Site<'static>) -> RegionFuture<Self> {
        RegionFuture { future: self, site, polled: false }
    }
}

impl<F: Future> InRegion for F {}

pin_project_lite::pin_project! {
    /// What [`InRegion::in_region`] gives.
    #[derive(Debug)]
    #[must_use = "futures do nothing unless they are polled"]
    pub struct RegionFuture<F> {
        #[pin]
        future: F,
        site: &'static Site<'static>,
        polled: bool,
    }
}

impl<F: Future> Future for RegionFuture<F> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        let this = self.project();
        let _stretch =
            if std::mem::replace(this.polled, true) { Region::resume(this.site) } else { Region::at(this.site) };
        this.future.poll(context)
    }
}
