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

/// A list that only grows, so that its items can be borrowed for as long as it lives.
pub(crate) struct OnceList<T>(Once<(T, OnceList<T>)>);

impl<T> OnceList<T> {
    pub const fn new() -> Self {
        Self(Once::new())
    }

    /// The first item that is `wanted`, which what `make` gives must be. A thread that loses a race makes it again.
    pub fn find_or_push(&self, wanted: impl Fn(&T) -> bool, make: impl Fn() -> T) -> &T {
        let mut rest = self;
        loop {
            let (item, next) = rest.0.get_or_init(|| (make(), Self::new()));
            if wanted(item) {
                return item;
            }
            rest = next;
        }
    }
}
