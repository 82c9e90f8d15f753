//! Expands `#[test]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::parse::Parser;
use syn::{Expr, FnArg, ItemFn, Type};

pub fn expand(options: TokenStream, mut function: ItemFn) -> syn::Result<TokenStream> {
    let mut settings = Vec::new();
    let parse_option = |option: syn::meta::ParseNestedMeta| {
        let name = option.path.require_ident()?;
        let (setter, value) = (format_ident!("with_{name}", span = name.span()), option.value()?.parse::<Expr>()?);
        settings.push(quote!(.#setter(#value)));
        Ok(())
    };
    syn::meta::parser(parse_option).parse2(options)?;
    if let Some(asyncness) = function.sig.asyncness {
        return Err(syn::Error::new_spanned(asyncness, "such a test cannot be async; use `.wait()` on futures"));
    }
    let arguments = function.sig.inputs.iter().map(|input| match input {
        FnArg::Typed(typed) if matches!(*typed.ty, Type::Reference(_)) => quote!(&cluster),
        _ => quote!(cluster.client().expect("the test's cluster has started")),
    });
    let arguments: Vec<_> = arguments.collect();
    let (attributes, name, output) =
        (std::mem::take(&mut function.attrs), function.sig.ident.clone(), function.sig.output.clone());
    Ok(quote! {
        #[::core::prelude::v1::test]
        #(#attributes)*
        fn #name() #output {
            #function
            // The cluster's processes are this very test, which they leave here.
            ::callsheet::serve_if_launched();
            let path = ::core::concat!(::core::module_path!(), "::", ::core::stringify!(#name));
            let filter = path.split_once("::").map_or(path, |(_, within_crate)| within_crate);
            let program = ::std::env::current_exe().expect("a test knows its program");
            let cluster = ::callsheet::LocalCluster::builder()
                .with_threads_per_worker(1)
                .with_command(program, [filter, "--exact", "--nocapture", "--quiet", "--include-ignored"])
                #(#settings)*
                .start()
                .expect("the test's cluster starts");
            #name(#(#arguments),*)
        }
    })
}
