//! Twenty small benchmarks. Each function does its set-up and returns the body to measure.

#[path = "../../../crates/pmcount-bench/benches/accuracy/chain.rs"]
mod chain;

use std::collections::{BTreeMap, BinaryHeap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::hint::black_box;

/// Calls the macro with the names of all twenty.
#[macro_export]
macro_rules! with_all {
    ($register:ident) => {
        $register!(empty chain_feeding chain_overlapping chain_fenced mutex fibonacci sum sort binary_search hash
            hash_map tree_map heap allocate copy format_integer parse_float split_words utf8 matrix);
    };
}

fn numbers(count: u32) -> Vec<u32> {
    (0..count).map(|n| n.wrapping_mul(0x9e37_79b9).rotate_left(13).wrapping_mul(0x85eb_ca6b)).collect()
}

fn text() -> String {
    "the naïve quick brown fox jumps over the lazy dog ".repeat(40)
}

fn fibonacci_of(n: u64) -> u64 {
    if n < 2 { n } else { fibonacci_of(n - 1) + fibonacci_of(n - 2) }
}

macro_rules! bodies {
    ($($name:ident($state:pat = $set_up:expr) => $body:expr;)*) => {$(
        pub fn $name() -> impl FnMut() {
            let mut state = $set_up;
            move || {
                let $state = &mut state;
                black_box($body);
            }
        }
    )*};
}

bodies! {
    empty(_ = ()) => ();
    chain_feeding(number = 3) => *number = chain::chain(*number);
    chain_overlapping(_ = ()) => chain::chain(black_box(3));
    chain_fenced(_ = ()) => chain::chain(black_box(3));
    mutex(mutex = std::sync::Mutex::new(())) => black_box(&*mutex).lock().is_ok();
    fibonacci(_ = ()) => fibonacci_of(black_box(15));
    sum(all = numbers(4096)) => black_box(all).iter().fold(0u32, |sum, n| sum.wrapping_add(*n));
    sort(all = numbers(1000)) => black_box(&mut all.clone()).sort_unstable();
    binary_search(all = Vec::from_iter(0..65536)) => all.binary_search(black_box(&40000)).is_ok();
    hash(text = text()) => { let mut hasher = DefaultHasher::new(); text.hash(&mut hasher); hasher.finish() };
    hash_map(all = numbers(200)) => all.iter().zip(0..).collect::<HashMap<_, u32>>().len();
    tree_map(map = BTreeMap::from_iter(numbers(1000).into_iter().zip(0..))) => map.contains_key(black_box(&7));
    heap(all = numbers(200)) => BinaryHeap::from(all.clone()).into_sorted_vec();
    allocate(_ = ()) => Vec::<u8>::with_capacity(black_box(100));
    copy((from, to) = (vec![1u8; 4096], vec![0u8; 4096])) => black_box(to).copy_from_slice(from);
    format_integer(_ = ()) => black_box(123_456_789u64).to_string();
    parse_float(_ = ()) => black_box("3.141592653589793").parse::<f64>().ok();
    split_words(text = text()) => black_box(text).split_whitespace().count();
    utf8(text = text()) => str::from_utf8(black_box(text.as_bytes())).is_ok();
    matrix(m = [[1.5f64; 16]; 16]) => m.map(|row| (0..16).map(|j| (0..16).map(|k| row[k] * m[k][j]).sum::<f64>()).sum::<f64>());
}
