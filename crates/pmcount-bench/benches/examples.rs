//! Small questions that a benchmark answers.

use std::collections::{BTreeSet, HashSet};

use pmcount_bench::counter::BytesCount;
use pmcount_bench::{Bencher, black_box};

fn main() {
    pmcount_bench::main();
}

/// What does a semaphore cost when nobody else wants it?
#[cfg(target_os = "linux")]
#[pmcount_bench::bench]
fn semaphore_wait_and_post(bencher: Bencher) {
    let mut storage = std::mem::MaybeUninit::<libc::sem_t>::uninit();
    let semaphore = storage.as_mut_ptr();
    // SAFETY: the semaphore stays where it is from its initialisation to its destruction.
    unsafe {
        assert_eq!(libc::sem_init(semaphore, 0, 1), 0);
        bencher.bench_local(|| libc::sem_wait(semaphore) | libc::sem_post(semaphore));
        libc::sem_destroy(semaphore);
    }
}

/// And a mutex?
#[pmcount_bench::bench]
fn mutex_lock_and_unlock(bencher: Bencher) {
    let mutex = std::sync::Mutex::new(());
    bencher.bench(|| drop(black_box(&mutex).lock()));
}

#[pmcount_bench::bench(args = [100, 10_000])]
fn sort(bencher: Bencher, length: usize) {
    let mut random = fastrand::Rng::with_seed(1);
    bencher
        .counter(length)
        .with_inputs(|| (0..length).map(|_| random.u32(..)).collect::<Vec<_>>())
        .bench_local_refs(|numbers| numbers.sort_unstable());
}

#[pmcount_bench::bench(types = [BTreeSet<u32>, HashSet<u32>])]
fn collect<T: FromIterator<u32>>() -> T {
    (0..black_box(1000)).collect()
}

#[pmcount_bench::bench]
fn validate_utf8(bencher: Bencher) {
    let text = "naïve café ".repeat(400);
    bencher.counter(BytesCount::of_str(&text)).bench(|| str::from_utf8(black_box(text.as_bytes())).is_ok());
}
