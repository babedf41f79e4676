//! Reading a result back. Regions nest far deeper than the JSON parser goes by itself.

use serde::de::{DeserializeOwned, Error};

/// Two levels for each of the 1,024 that regions can have, and some for what lies around and inside them.
const DEEPEST: usize = 2100;
/// Any thread's stack has room for so many.
const SHALLOW: usize = 100;
const STACK: usize = 64 << 20;

/// Parses a JSON result, which may start with a byte order mark, however deep its regions are.
pub fn from_json<T: DeserializeOwned + Send>(json: &[u8]) -> serde_json::Result<T> {
    let json = json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json);
    let parse = || {
        let mut parser = serde_json::Deserializer::from_slice(json);
        parser.disable_recursion_limit();
        T::deserialize(&mut parser).and_then(|parsed| parser.end().map(|()| parsed))
    };
    match depth(json) {
        ..SHALLOW => parse(),
        SHALLOW..=DEEPEST => std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, parse);
            parser.map_err(Error::custom)?.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        }),
        _ => Err(Error::custom("it nests deeper than regions can")),
    }
}

fn depth(json: &[u8]) -> usize {
    let (mut bytes, mut is_text, mut open, mut deepest) = (json.iter(), false, 0usize, 0);
    while let Some(byte) = bytes.next() {
        match (byte, is_text) {
            (b'"', _) => is_text ^= true,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => open += 1,
            (b']' | b'}', false) => open = open.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

#[cfg(test)]
mod tests {
    #[test]
    fn brackets_in_names_are_no_levels_and_endless_ones_are_refused() {
        assert_eq!(super::depth(br#"{"a\"[[\\": [["]]]"], []]}"#), 3);
        let refusal = super::from_json::<serde_json::Value>(&vec![b'['; 1 << 20]).unwrap_err();
        assert!(refusal.to_string().contains("deeper"));
    }
}
