//! Reading a result back. Regions nest far deeper than the JSON parser goes by itself.

use std::io::{self, ErrorKind, Read};

use serde::de::DeserializeOwned;

const LARGEST: u64 = 1 << 30;
/// Two levels for each of the 1,024 that regions can have, and some for what lies around and inside them.
const DEEPEST: usize = 2100;
const STACK: usize = 64 << 20;

/// Reads a JSON result of up to 1 GiB, however deep its regions are. A byte order mark may say that it is UTF-16, as
/// it is when PowerShell has redirected it. What is wrong with the text has the kind [`ErrorKind::InvalidData`].
///
/// ```
/// let result: serde_json::Value = pmcount_bench::gate::read_json(r#"{"format": 1}"#.as_bytes())?;
/// assert_eq!(result["format"], 1);
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn read_json<T: DeserializeOwned + Send>(source: impl Read) -> io::Result<T> {
    let invalid = |fault: String| io::Error::new(ErrorKind::InvalidData, fault);
    let (mut source, mut bytes) = (source.take(LARGEST + 1), Vec::new());
    // Another kind of file is refused before it is read whole.
    source.by_ref().take(4096).read_to_end(&mut bytes)?;
    if encoding_rs::UTF_8.decode(&bytes).0.trim_start().starts_with(|first| first != '{') {
        return Err(invalid("it does not start with {".into()));
    }
    source.read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST {
        return Err(invalid("it is larger than 1 GiB".into()));
    }
    let (text, _, false) = encoding_rs::UTF_8.decode(&bytes) else { return Err(invalid("it is no text".into())) };
    if depth(text.as_bytes()) > DEEPEST {
        return Err(invalid("it nests deeper than regions can".into()));
    }
    let parsed = with_deep_stack(|| {
        let mut parser = serde_json::Deserializer::from_str(&text);
        parser.disable_recursion_limit();
        T::deserialize(&mut parser).and_then(|parsed| parser.end().map(|()| parsed))
    });
    parsed?.map_err(|fault| invalid(fault.to_string()))
}

/// Does `work` where there is room to recurse through any result.
pub(super) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    std::thread::scope(|scope| {
        let worker = std::thread::Builder::new().stack_size(STACK).spawn_scoped(scope, work)?;
        Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    })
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
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn brackets_in_names_are_no_levels_and_endless_ones_are_refused() {
        assert_eq!(depth(br#"{"a\"[[\\": [["]]]"], []]}"#), 3);
        let refusal = read_json::<Value>(io::repeat(b'{').take(1 << 20)).unwrap_err();
        assert!(refusal.to_string().contains("deeper"));
    }

    #[test]
    fn it_is_read_as_windows_saves_it() {
        let text = "\u{feff}{\r\n\"name\": \"größe\"}\r\n";
        for bytes in [text.into(), text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>()] {
            assert_eq!(read_json::<Value>(&bytes[..]).unwrap(), json!({"name": "größe"}));
        }
    }
}
