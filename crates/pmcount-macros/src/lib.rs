//! The attribute behind the `macros` feature of `pmcount`.

use proc_macro::TokenStream;
use quote::{ToTokens, quote};
use syn::ext::IdentExt;
use syn::{Expr, ItemFn, LitStr, ReturnType, Stmt, parse_macro_input, parse_quote};

/// Makes each call of a function a region: `#[pmcount::measure]`, or `#[pmcount::measure("Parser::new")]` for another
/// name than the function's. An `async fn` counts only while it is polled, and so does the `async` block that a
/// function ends in, as under `#[async_trait]`.
///
/// ```
/// #[pmcount::measure]
/// fn tokens(text: &str) -> usize {
///     text.split(',').count()
/// }
///
/// #[pmcount::measure("Parser::run")]
/// fn run() -> usize {
///     tokens("a,b") + tokens("c")
/// }
///
/// run();
/// let parser = &pmcount::report().regions()[0];
/// assert_eq!((&*parser.name, parser.child("tokens").unwrap().calls), ("Parser::run", 2));
/// ```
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
    let site = quote!(static __PMCOUNT_SITE: ::pmcount::Site<'static> = ::pmcount::Site::new(#name););
    let counted = |future| quote!(::pmcount::InRegion::in_region_at(#future, &__PMCOUNT_SITE));
    let mut statements = std::mem::take(&mut function.block.stmts);
    function.block = if function.sig.asyncness.is_some() {
        let typed_return = typed_return(&function.sig.output);
        let future = counted(quote!(async move { #typed_return #(#statements)* }));
        parse_quote!({ #site #future.await })
    } else if let Some(future) = returned_future(&mut statements) {
        *future = Expr::Verbatim(counted(future.to_token_stream()));
        // What comes before the block is one more part of the same call.
        let lead_in =
            (statements.len() > 1).then(|| quote!(let __pmcount_part = ::pmcount::Region::resume(&__PMCOUNT_SITE);));
        parse_quote!({ #site #lead_in #(#statements)* })
    } else {
        parse_quote!({
            ::pmcount::region!(#name);
            #(#statements)*
        })
    };
    function.into_token_stream().into()
}

/// The `async` block that a body ends in, bare or as in `Box::pin(async move { .. })`.
fn returned_future(statements: &mut [Stmt]) -> Option<&mut Expr> {
    let Stmt::Expr(last, None) = statements.last_mut()? else { return None };
    let is_pin = |called: &Expr| matches!(called, Expr::Path(path) if path.path.segments.last().is_some_and(|last| last.ident == "pin"));
    let future = match last {
        Expr::Call(call) => call.args.first_mut().filter(|_| is_pin(&call.func))?,
        other => other,
    };
    matches!(future, Expr::Async(_)).then_some(future)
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
