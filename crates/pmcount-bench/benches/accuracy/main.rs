//! Bodies whose cost is known: nothing, and 100 dependent multiplications of 3 cycles each.

mod chain;

use chain::chain;
use pmcount_bench::{Bencher, black_box};

fn main() {
    pmcount_bench::main();
}

#[pmcount_bench::bench]
fn empty() {}

#[pmcount_bench::bench(latency)]
fn empty_fenced() {}

/// 300 cycles: each call waits for the one before.
#[pmcount_bench::bench]
fn chain_feeding(bencher: Bencher) {
    let mut number = black_box(3);
    bencher.bench_local(|| number = chain(number));
}

/// Far fewer: the processor runs several calls at once.
#[pmcount_bench::bench]
fn chain_overlapping() -> u64 {
    chain(black_box(3))
}

/// 300 again.
#[pmcount_bench::bench(latency)]
fn chain_fenced() -> u64 {
    chain(black_box(3))
}
