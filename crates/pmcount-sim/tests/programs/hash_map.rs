//! Its output and its work depend on the hash map's random seed, the number of cores and libc's string routines.

use std::collections::HashMap;

fn main() {
    let cores = std::thread::available_parallelism().unwrap().get();
    let words: HashMap<String, usize> = (0..2000 * cores).map(|number| (format!("word {number}"), number)).collect();
    let mut keys: Vec<_> = words.keys().collect();
    println!("{:?}", &keys[..5]);
    keys.sort();
    println!("{:?} {:?}", keys.last(), std::env::var_os("NO_SUCH_VARIABLE"));
}
