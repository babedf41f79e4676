//! The same sum is several times faster once the numbers are sorted. Why?
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

fn sum_large(name: &str, numbers: &[u64]) -> u64 {
    pmcount::region!(name); // to the end of the scope; no set-up, any thread
    numbers.iter().filter(|&&n| n > 500).map(|&n| std::hint::black_box(n)).sum()
}

fn main() {
    let hasher = BuildHasherDefault::<DefaultHasher>::new();
    let mut numbers: Vec<u64> = (0..4_000_000).map(|n| hasher.hash_one(n) % 1000).collect();
    let before = sum_large("unsorted", &numbers);
    numbers.sort();
    assert_eq!(sum_large("sorted", &numbers), before);
}
