//! A map from ranges of addresses to values.

use std::collections::BTreeMap;
use std::ops::Range;

/// Disjoint ranges. Neighbours with equal values are joined.
pub struct Ranges<T>(BTreeMap<u64, (u64, T)>);

impl<T> Default for Ranges<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T: Copy + PartialEq> Ranges<T> {
    pub fn get(&self, address: u64) -> Option<(Range<u64>, T)> {
        let (&start, &(end, value)) = self.0.range(..=address).next_back()?;
        (address < end).then_some((start..end, value))
    }

    /// The whole of each range that overlaps `range`, in order.
    pub fn overlapping(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = (Range<u64>, T)> {
        let first = self.get(range.start).map_or(range.start, |(found, _)| found.start);
        let end = if range.is_empty() { first } else { range.end };
        self.0.range(first..end).map(|(&start, &(end, value))| (start..end, value))
    }

    pub fn remove(&mut self, range: Range<u64>) {
        for (found, value) in self.overlapping(range.clone()).collect::<Vec<_>>() {
            self.0.remove(&found.start);
            if found.start < range.start {
                self.0.insert(found.start, (range.start, value));
            }
            if range.end < found.end {
                self.0.insert(range.end, (found.end, value));
            }
        }
    }

    pub fn insert(&mut self, range: Range<u64>, value: T) {
        if range.is_empty() {
            return;
        }
        self.remove(range.clone());
        let equal = |address| self.get(address).filter(|found| found.1 == value).map(|found| found.0);
        let start = equal(range.start.wrapping_sub(1)).map_or(range.start, |before| before.start);
        let after = equal(range.end);
        if let Some(after) = &after {
            self.0.remove(&after.start);
        }
        self.0.insert(start, (after.map_or(range.end, |after| after.end), value));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_an_array() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut ranges, mut array) = (Ranges::default(), [None; 64]);
        for _ in 0..2000 {
            let start = random.usize(..64);
            let end = random.usize(start..=64.min(start + 12));
            let value = random.bool().then(|| random.u8(..2));
            match value {
                Some(value) => ranges.insert(start as u64..end as u64, value),
                None => ranges.remove(start as u64..end as u64),
            }
            array[start..end].fill(value);
            assert!((0..64).all(|at| ranges.get(at as u64).map(|found| found.1) == array[at]));
            assert_eq!(ranges.0.len(), array.chunk_by(|a, b| a == b).filter(|run| run[0].is_some()).count());
        }
    }
}
