//! Rust, C++ and MSVC names as people write them, without hashes or parameters.

pub(crate) fn demangle(symbol: &[u8]) -> String {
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
    cpp_demangle::Symbol::new(unversioned).ok()?.demangle_with_options(&options).ok()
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
            ("f", "f"),
            ("_Z", "_Z"),
        ] {
            assert_eq!(super::demangle(symbol.as_bytes()), name);
        }
    }
}
