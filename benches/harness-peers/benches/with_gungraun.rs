use gungraun::{library_benchmark, library_benchmark_group, main};

macro_rules! register {
    ($($name:ident)*) => {
        $(
            #[library_benchmark]
            #[bench::once(Box::new(harness_peers::$name()))]
            fn $name(mut body: Box<dyn FnMut()>) {
                body();
            }
        )*
        library_benchmark_group!(name = group, benchmarks = [$($name),*]);
    };
}

harness_peers::with_all!(register);
main!(library_benchmark_groups = group);
