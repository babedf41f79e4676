//! The code that lists a function's cases: one for each type, constant and argument.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Expr, FnArg, GenericParam, Signature, Type};

use crate::settings::Settings;

/// How many `consts` may come from a named constant, whose length a macro cannot see.
const MOST_CONSTS: usize = 20;

/// Statements that add every case to `__cases`.
pub fn add_all(signature: &Signature, settings: &Settings) -> syn::Result<TokenStream> {
    check(signature, settings)?;
    let private = settings.private();
    let types = settings.types.as_ref().map_or(vec![None], |types| types.iter().map(Some).collect());
    let constants = constants(settings.consts.as_ref());
    let mut code = quote!(use #private::{DebugLabel as _, DisplayLabel as _};);
    if let Some(list) = settings.consts.as_ref().filter(|list| !matches!(list, Expr::Array(_))) {
        let message = format!("a named list may hold {MOST_CONSTS} `consts`; write a longer one out in the attribute");
        code.extend(quote!(
            const _: () = ::core::assert!((#list).len() <= #MOST_CONSTS, #message);
        ));
    }
    for ty in types {
        for (exists, constant) in &constants {
            let generics = signature.generics.params.iter().filter_map(|parameter| match parameter {
                GenericParam::Type(_) => Some(quote!(#ty)),
                GenericParam::Const(_) => Some(quote!({ #constant })),
                GenericParam::Lifetime(_) => None,
            });
            let name = &signature.ident;
            let labels = (ty.map(|ty| quote!(#private::type_label::<#ty>())).into_iter())
                .chain(constant.iter().map(|constant| constant_label(signature, constant, &private)));
            let instance = add_instance(signature, settings, &quote!(#name::<#(#generics),*>), labels.collect());
            code.extend(quote!(if #exists { #instance }));
        }
    }
    Ok(code)
}

fn check(signature: &Signature, settings: &Settings) -> syn::Result<()> {
    let (generics, arguments) = (&signature.generics, usize::from(settings.args.is_some()));
    let fault = if signature.asyncness.is_some() {
        "an async function would never be polled; block on it inside a plain one"
    } else if generics.type_params().count() != usize::from(settings.types.is_some()) {
        "`types = [..]` and one type parameter go together"
    } else if generics.const_params().count() != usize::from(settings.consts.is_some()) {
        "`consts = [..]` and one const parameter go together"
    } else if !(arguments..=arguments + 1).contains(&signature.inputs.len()) {
        "a benchmark takes an optional `Bencher`, then one parameter if it has `args = [..]`"
    } else {
        return Ok(());
    };
    Err(Error::new_spanned(signature, fault))
}

/// Each constant, after the condition that it exists.
fn constants(list: Option<&Expr>) -> Vec<(TokenStream, Option<TokenStream>)> {
    let named = |index| (quote!(#index < (#list).len()), Some(quote!((#list)[#index % (#list).len()])));
    match list {
        None => vec![(quote!(true), None)],
        Some(Expr::Array(list)) => list.elems.iter().map(|item| (quote!(true), Some(item.to_token_stream()))).collect(),
        Some(_) => (0..MOST_CONSTS).map(named).collect(),
    }
}

fn constant_label(signature: &Signature, constant: &TokenStream, private: &TokenStream) -> TokenStream {
    let ty = signature.generics.const_params().map(|parameter| &parameter.ty);
    quote!(#private::Label::<#(#ty)*>(&#constant).label())
}

/// Adds one instance of a generic function, with each of its arguments.
fn add_instance(
    signature: &Signature,
    settings: &Settings,
    function: &TokenStream,
    labels: Vec<TokenStream>,
) -> TokenStream {
    let private = settings.private();
    let takes_bencher = signature.inputs.len() > usize::from(settings.args.is_some());
    let Some(args) = &settings.args else {
        let run = if takes_bencher { quote!(#function(__bencher)) } else { quote!(__bencher.bench(|| #function())) };
        return quote!(__cases.add(&[#(#labels),*], |__bencher| { #run; }););
    };
    let argument = match signature.inputs.last() {
        Some(FnArg::Typed(parameter)) if matches!(*parameter.ty, Type::Reference(_)) => quote!(__item),
        _ => quote!(#private::by_value(__item)),
    };
    let run = if takes_bencher {
        quote!(#function(__bencher, __argument))
    } else {
        quote!(__bencher.bench(|| #function(__argument)))
    };
    quote!(for __item in #args {
        let __item = #private::keep_for_ever(__item);
        __cases.add(&[#(#labels,)* #private::Label(__item).label()], move |__bencher| {
            let __argument = #argument;
            #run;
        });
    })
}
