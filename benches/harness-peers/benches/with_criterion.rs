macro_rules! register {
    ($($name:ident)*) => {
        fn all(criterion: &mut criterion::Criterion) {
            $(criterion.bench_function(stringify!($name), |bencher| bencher.iter(harness_peers::$name()));)*
        }
    };
}

harness_peers::with_all!(register);
criterion::criterion_group!(group, all);
criterion::criterion_main!(group);
