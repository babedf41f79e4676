//! `profile-workload CPU_SECONDS FILE...` parses Rust files over and over. A real parser has deep and varied stacks.

fn cpu_seconds() -> f64 {
    let statistics = std::fs::read_to_string("/proc/self/schedstat").expect("Linux");
    statistics.split(' ').next().and_then(|nanoseconds| nanoseconds.parse::<f64>().ok()).expect("a number") / 1e9
}

fn main() {
    let mut arguments = std::env::args().skip(1);
    let seconds: f64 = arguments.next().and_then(|text| text.parse().ok()).expect("the first argument is the seconds");
    let sources: Vec<_> = arguments.map(|path| std::fs::read_to_string(path).expect("a readable file")).collect();
    for source in sources.iter().cycle().take_while(|_| cpu_seconds() < seconds) {
        std::hint::black_box(syn::parse_file(source).ok());
    }
}
