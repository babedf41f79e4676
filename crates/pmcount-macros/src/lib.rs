//! The attribute behind the `macros` feature of `pmcount`.

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{ItemFn, LitStr, ReturnType, parse_macro_input, parse_quote};

/// Makes each call of a function a region: `#[pmcount::measure]`, or `#[pmcount::measure("Parser::new")]` for another
/// name than the function's. An `async fn` counts only while it is polled.
#[proc_macro_attribute]
pub fn measure(name: TokenStream, item: TokenStream) -> TokenStream {
    let mut function = parse_macro_input!(item as ItemFn);
    let name = match syn::parse::<Option<LitStr>>(name) {
        Ok(name) => name.map_or_else(|| function.sig.ident.unraw().to_string(), |name| name.value()),
        Err(error) => {
            return refuse(error.span(), r#"expected nothing, or a name as in `measure("parse")`"#, &function);
        }
    };
    if let Some(constness) = function.sig.constness {
        return refuse(constness.span, "a `const fn` cannot be a region; measure its caller", &function);
    }
    let statements = &function.block.stmts;
    function.block = if function.sig.asyncness.is_some() {
        let typed_return = typed_return(&function.sig.output);
        parse_quote!({
            static __PMCOUNT_SITE: ::pmcount::Site<'static> = ::pmcount::Site::new(#name);
            ::pmcount::InRegion::in_region_at(async move { #typed_return #(#statements)* }, &__PMCOUNT_SITE).await
        })
    } else {
        parse_quote!({
            ::pmcount::region!(#name);
            #(#statements)*
        })
    };
    function.into_token_stream().into()
}

/// An `async` block takes its type from its first `return`, so that values coerce as they did in the function.
fn typed_return(output: &ReturnType) -> Option<proc_macro2::TokenStream> {
    let ReturnType::Type(_, returned) = output else { return None };
    let can_be_named = !mentions_impl(returned.to_token_stream()) && !matches!(**returned, syn::Type::Never(_));
    can_be_named.then(|| {
        quote! {
            #[allow(unreachable_code, clippy::all, clippy::pedantic)]
            if let ::core::option::Option::Some(never) = ::core::option::Option::None::<#returned> {
                return never;
            }
        }
    })
}

fn mentions_impl(tokens: proc_macro2::TokenStream) -> bool {
    tokens.into_iter().any(|token| match token {
        proc_macro2::TokenTree::Ident(word) => word == "impl",
        proc_macro2::TokenTree::Group(group) => mentions_impl(group.stream()),
        _ => false,
    })
}

/// The function stays, so that this is the only error.
fn refuse(span: proc_macro2::Span, message: &str, function: &ItemFn) -> TokenStream {
    let error = syn::Error::new(span, message).into_compile_error();
    quote!(#error #function).into()
}
