//! `profile-workload SECONDS FILE...` parses Rust files over and over. A real parser has deep and varied stacks.

use std::time::{Duration, Instant};

fn main() {
    let mut arguments = std::env::args().skip(1);
    let seconds = arguments.next().and_then(|text| text.parse().ok()).expect("the first argument is the seconds");
    let sources: Vec<_> = arguments.map(|path| std::fs::read_to_string(path).expect("a readable file")).collect();
    let end = Instant::now() + Duration::from_secs_f64(seconds);
    for source in sources.iter().cycle().take_while(|_| Instant::now() < end) {
        std::hint::black_box(syn::parse_file(source).ok());
    }
}
