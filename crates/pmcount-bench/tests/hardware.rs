//! Benchmarks on a PMU.

#[path = "../benches/accuracy/chain.rs"]
mod chain;

use pmcount::{Source, Status};
use pmcount_bench::{Options, measure};

#[test]
#[ignore = "needs a PMU, such as that of rigs/arm64"]
fn a_pmu_counts_each_call_without_the_overhead() {
    let instructions = |length: usize, calls| {
        let options = Options::default().sample_count(20).sample_size(calls);
        let body = || (0..length).fold(3, |number, _| chain::chain(number));
        let benchmark = measure("chains", "cycles,instructions", options, |bencher| bencher.bench(body)).unwrap();
        for count in &benchmark.counts[1..] {
            assert_eq!((count.source, count.status), (Source::Hardware, Status::Counted), "{benchmark}");
        }
        benchmark.count("instructions").unwrap().real().unwrap()
    };
    let (short, long, in_larger_batches) = (instructions(10, 4), instructions(20, 4), instructions(10, 64));
    assert!((1000.0..3000.0).contains(&(long - short)), "{short} and {long}");
    assert!((short / in_larger_batches - 1.0).abs() < 0.01, "{short} and {in_larger_batches}");
}
