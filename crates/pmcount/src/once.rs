//! Lazy values that never block. A lock that another thread held at `fork` would stay locked in the child for ever.

use once_cell::race::OnceBox;

/// Threads that race each work the value out, and the first result is kept.
pub(crate) struct Once<T>(OnceBox<T>);

impl<T> Once<T> {
    pub const fn new() -> Self {
        Self(OnceBox::new())
    }

    pub fn get(&self) -> Option<&T> {
        self.0.get()
    }

    pub fn get_or_init(&self, make: impl FnOnce() -> T) -> &T {
        self.0.get_or_init(|| Box::new(make()))
    }
}
