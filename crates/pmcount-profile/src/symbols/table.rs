//! Symbols sorted by address.

use std::ops::Range;

use super::demangle::demangle;

/// How far back a search goes for a function that encloses smaller symbols.
const NESTED_SYMBOLS: usize = 16;

pub(super) struct Symbol<T> {
    pub start: u64,
    pub end: u64,
    pub detail: T,
}

/// The symbols that start at `start`, in a list sorted by start.
pub(super) fn starting_at<T>(symbols: &[Symbol<T>], start: u64) -> &[Symbol<T>] {
    let from = &symbols[symbols.partition_point(|symbol| symbol.start < start)..];
    &from[..from.partition_point(|symbol| symbol.start == start)]
}

/// The range of the nearest symbol that covers `address`.
pub(super) fn covering<T>(symbols: &[Symbol<T>], address: u64) -> Option<Range<u64>> {
    let before = &symbols[..symbols.partition_point(|symbol| symbol.start <= address)];
    let nearest = before.iter().rev().take(NESTED_SYMBOLS).position(|symbol| address < symbol.end)?;
    let mut aliases = before.iter().rev().skip(nearest).peekable();
    let start = aliases.peek()?.start;
    Some(start..aliases.take_while(|alias| alias.start == start).map(|alias| alias.end).max()?)
}

/// Ends each symbol that `is_open` where the next begins, if that is sooner.
pub(super) fn close_open_ends<T>(symbols: &mut [Symbol<T>], is_open: impl Fn(&T) -> bool) {
    let (mut next, mut current) = (u64::MAX, u64::MAX);
    for symbol in symbols.iter_mut().rev() {
        if symbol.start != current {
            (next, current) = (current, symbol.start);
        }
        if is_open(&symbol.detail) {
            symbol.end = symbol.end.min(next);
        }
    }
}

/// The symbols of a listing in text. Of several at one address, the last counts.
#[derive(Default)]
pub(crate) struct TextTable {
    names: Vec<u8>,
    symbols: Vec<Symbol<Range<usize>>>,
}

impl TextTable {
    pub(super) fn push(&mut self, addresses: Range<u64>, name: &[u8]) {
        let detail = self.names.len()..self.names.len() + name.len();
        self.names.extend_from_slice(name);
        self.symbols.push(Symbol { start: addresses.start, end: addresses.end, detail });
    }

    /// Makes the table ready for look-ups.
    pub(super) fn finish(&mut self) {
        self.symbols.sort_by_key(|symbol| symbol.start);
        close_open_ends(&mut self.symbols, |_| true);
    }

    pub(super) fn range(&self, address: u64) -> Option<Range<u64>> {
        covering(&self.symbols, address)
    }

    pub(super) fn name(&self, start: u64) -> Option<String> {
        Some(demangle(&self.names[starting_at(&self.symbols, start).last()?.detail.clone()]))
    }
}

/// Splits a hexadecimal number, and the blanks after it, off the start of a line.
pub(super) fn take_hex(line: &mut &[u8]) -> Option<u64> {
    let digits = line.strip_prefix(b"0x").unwrap_or(line);
    let mut number = 0_u64;
    for (length, &digit) in digits.iter().enumerate().take(17) {
        let Some(value) = char::from(digit).to_digit(16) else {
            *line = digits[length..].trim_ascii_start();
            return (length > 0 && digit.is_ascii_whitespace()).then_some(number);
        };
        number = number << 4 | u64::from(value);
    }
    None
}

/// Seeded damage to a listing. `PMCOUNT_FUZZ_ROUNDS` sets how often.
#[cfg(test)]
pub(super) fn mutations(listing: &[u8]) -> impl Iterator<Item = Vec<u8>> {
    const LETTERS: &[u8] = b" \t\n\r0fxtT$[\0\xff";
    let rounds = std::env::var("PMCOUNT_FUZZ_ROUNDS").map_or(3000, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(1);
    (0..rounds).map(move |_| {
        let mut text = listing.to_vec();
        for _ in 0..random.usize(1..4) {
            let (at, letter) = (random.usize(..text.len() - 3), LETTERS[random.usize(..LETTERS.len())]);
            text.splice(at..at + random.usize(..3), vec![letter; random.usize(..18)]);
        }
        text
    })
}
