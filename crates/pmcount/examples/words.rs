//! Counts words on two threads, with a region for each step.

use std::collections::HashMap;

fn work(seed: u64) -> usize {
    pmcount::region!("work");
    let mut words: Vec<u64> = {
        pmcount::region!("generate");
        (1..500_000u64)
            .map(|n| (n * seed).wrapping_mul(0x9e37_79b9_7f4a_7c15).pow(1).rotate_left(23) % 200_000)
            .collect()
    };
    let distinct = {
        pmcount::region!("hash");
        words.iter().map(|&word| (word, ())).collect::<HashMap<_, _>>().len()
    };
    pmcount::region!("sort");
    words.sort();
    distinct
}

fn main() {
    std::thread::scope(|threads| {
        for seed in 1..=2 {
            threads.spawn(move || (0..5).map(|_| work(seed)).sum::<usize>());
        }
    });
    println!("{}", pmcount::report());
}
