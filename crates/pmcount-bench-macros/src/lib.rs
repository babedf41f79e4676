//! The attributes of `pmcount-bench`, which documents them.

mod cases;
mod settings;

use proc_macro::TokenStream;
use quote::quote;
use settings::Settings;
use syn::{ItemFn, ItemMod, parse_macro_input};

/// Registers a function as a benchmark.
#[proc_macro_attribute]
pub fn bench(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(item as ItemFn);
    let registration = Settings::parse(options.into(), &function.sig.ident, &mut function.attrs).and_then(|settings| {
        let (private, place, cases) = (settings.private(), settings.place(), cases::add_all(&function.sig, &settings)?);
        Ok(quote!(#private::submit! { #private::Entry { place: #place, cases: |__cases| { #cases } } }))
    });
    let registration = registration.unwrap_or_else(syn::Error::into_compile_error);
    quote!(#function #registration).into()
}

/// Sets options for all benchmarks in a module.
#[proc_macro_attribute]
pub fn bench_group(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut module = parse_macro_input!(item as ItemMod);
    let registration = Settings::parse(options.into(), &module.ident, &mut module.attrs).and_then(|settings| {
        if settings.args.is_some() || settings.consts.is_some() || settings.types.is_some() {
            return Err(syn::Error::new_spanned(&module.ident, "`args`, `consts` and `types` belong on a function"));
        }
        let (private, place) = (settings.private(), settings.place());
        Ok(quote!(#private::submit! { #private::Group(#place) }))
    });
    let registration = registration.unwrap_or_else(syn::Error::into_compile_error);
    quote!(#module #registration).into()
}
