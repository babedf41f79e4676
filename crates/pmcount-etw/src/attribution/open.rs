//! One thread's open spans. They may end in any order, and none takes longer for there being many.

/// Past this many the older half is given up, as they were most likely leaked.
const MAX_OPEN: usize = 1 << 17;

/// In the order of their numbers, which is that of their beginnings.
pub struct OpenSpans<T> {
    /// `None` once ended. The last is always open.
    spans: Vec<(u64, Option<T>)>,
    ended: usize,
}

impl<T> Default for OpenSpans<T> {
    fn default() -> Self {
        Self { spans: Vec::new(), ended: 0 }
    }
}

impl<T> OpenSpans<T> {
    /// A thread's numbers rise, so any that is as high belonged to an earlier thread with its id.
    #[inline]
    pub fn begin(&mut self, span: u64, value: T) {
        self.trim(|open| open >= span);
        if self.spans.len() - self.ended == MAX_OPEN {
            self.compact();
            self.spans.drain(..MAX_OPEN / 2);
        }
        self.spans.push((span, Some(value)));
    }

    #[inline]
    pub fn last_mut(&mut self) -> Option<&mut T> {
        self.spans.last_mut()?.1.as_mut()
    }

    #[inline]
    pub fn end(&mut self, span: u64) -> Option<T> {
        let index = self.spans.binary_search_by_key(&span, |&(span, _)| span).ok()?;
        let value = self.spans[index].1.take()?;
        self.ended += 1;
        self.trim(|_| false);
        if self.ended > 16 + self.spans.len() / 2 {
            self.compact();
        }
        Some(value)
    }

    #[inline]
    fn trim(&mut self, is_stale: impl Fn(u64) -> bool) {
        while let Some((_, value)) = self.spans.pop_if(|(span, value)| value.is_none() || is_stale(*span)) {
            self.ended -= usize::from(value.is_none());
        }
    }

    #[cold]
    fn compact(&mut self) {
        self.spans.retain(|(_, value)| value.is_some());
        self.ended = 0;
    }
}
