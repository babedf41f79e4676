macro_rules! register {
    ($($name:ident)*) => {$(
        #[pmcount_bench::bench(latency = stringify!($name) == "chain_fenced")]
        fn $name(bencher: pmcount_bench::Bencher) {
            bencher.bench_local(harness_peers::$name());
        }
    )*};
}

harness_peers::with_all!(register);

fn main() {
    pmcount_bench::main();
}
