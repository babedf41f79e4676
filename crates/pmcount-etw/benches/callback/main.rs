//! The live trace under `rigs/windows --fake-etw`: the time in its callback or, given a number of seconds, its memory.

#[cfg(windows)]
#[path = "../../tests/live/fake.rs"]
mod fake;
#[cfg(windows)]
#[path = "../heap/mod.rs"]
mod heap;
#[cfg(windows)]
mod measure;

fn main() {
    #[cfg(windows)]
    std::env::args().find_map(|word| word.parse().ok()).map_or_else(measure::speed, measure::memory);
}
