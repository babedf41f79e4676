//! Rust, C++ and MSVC names as people write them, without hashes or parameters.

/// A symbol as people write it, or as it is if it is not mangled.
pub fn demangle(symbol: &[u8]) -> String {
    let symbol = String::from_utf8_lossy(symbol);
    rust(&symbol).or_else(|| cpp(&symbol)).or_else(|| msvc(&symbol)).unwrap_or_else(|| symbol.into_owned())
}

fn rust(symbol: &str) -> Option<String> {
    let name = rustc_demangle::try_demangle(symbol).ok().filter(|_| symbol.starts_with('_'))?;
    Some(format!("{name:#}"))
}

fn cpp(symbol: &str) -> Option<String> {
    let unversioned = symbol.split('@').next().filter(|_| symbol.starts_with("_Z"))?;
    let options = cpp_demangle::DemangleOptions::new().no_params().no_return_type();
    // The parameters are not shown, so it does no harm if they cannot be parsed.
    let (parsed, _unparsed) = cpp_demangle::Symbol::with_tail(unversioned.as_bytes()).ok()?;
    Some(as_binutils_writes(&parsed.demangle_with_options(&options).ok()?))
}

/// Spells a C++ name as perf and gdb do: `array<float, 9ul>` for `array<float, (unsigned long)9>`.
fn as_binutils_writes(name: &str) -> String {
    const SUFFIXES: [(&str, &str); 5] = [
        ("(unsigned long)", "ul"),
        ("(unsigned int)", "u"),
        ("(long)", "l"),
        ("(unsigned long long)", "ull"),
        ("(long long)", "ll"),
    ];
    let name = name.split(" [clone ").next().unwrap_or(name);
    let (mut rest, mut text) = (name.strip_suffix(" const").unwrap_or(name), String::new());
    while let Some(open) = rest.find('(') {
        let literal = SUFFIXES.iter().find_map(|&(cast, suffix)| {
            let after = rest[open..].strip_prefix(cast)?;
            let digits = after.find(|letter: char| !letter.is_ascii_digit() && letter != '-').filter(|&end| end > 0)?;
            Some((&after[..digits], suffix, &after[digits..]))
        });
        let (number, suffix, after) = literal.unwrap_or(("(", "", &rest[open + 1..]));
        text.extend([&rest[..open], number, suffix]);
        rest = after;
    }
    text += rest;
    // An empty parameter pack leaves its comma behind.
    while text.contains(", >") {
        text = text.replace(", >", ">");
    }
    text
}

fn msvc(symbol: &str) -> Option<String> {
    symbol.starts_with('?').then(|| msvc_demangler::demangle(symbol, msvc_demangler::DemangleFlags::NAME_ONLY).ok())?
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_of_each_language() {
        for (symbol, name) in [
            ("_ZN4core3fmt5write17h0123456789abcdefE", "core::fmt::write"),
            ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.123", "core::fmt::write"),
            ("_RNvCs1234_5crate4main", "crate::main"),
            ("_ZN5space4Grid4fillEi", "space::Grid::fill"),
            ("_Z3sumIiET_S0_", "sum<int>"),
            ("_Znwm@@GLIBCXX_3.4", "operator new"),
            ("?fill@Grid@space@@QEAAXH@Z", "space::Grid::fill"),
            ("_ZNSt5arrayIfLm9EE4dataEv", "std::array<float, 9ul>::data"),
            ("_ZZ4mainENKUljjE_clEjj", "main::{lambda(unsigned int, unsigned int)#1}::operator()"),
            (
                "_ZSt4swapIjENSt9enable_ifIXsrSt6__and_IJSt6__not_IT_EEE5valueEvE4typeERS3_S9_",
                "std::swap<unsigned int>",
            ),
            ("_Z4fillPi.cold", "fill"),
            ("f", "f"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}
