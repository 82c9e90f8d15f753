//! Expands `#[main]`.

use proc_macro2::TokenStream;
use quote::quote;
use syn::parse::Parser;
use syn::{ItemFn, LitBool};

pub fn expand(options: TokenStream, mut function: ItemFn) -> syn::Result<TokenStream> {
    let mut allocator = true;
    let parse_option = |option: syn::meta::ParseNestedMeta| {
        if !option.path.is_ident("allocator") {
            return Err(option.error("the only option is `allocator = false`"));
        }
        allocator = option.value()?.parse::<LitBool>()?.value;
        Ok(())
    };
    syn::meta::parser(parse_option).parse2(options)?;
    if function.sig.asyncness.is_some() && function.attrs.iter().all(|attribute| attribute.path().is_ident("doc")) {
        let remedy = "an async `main` needs its runtime's attribute, such as `#[tokio::main]`, below this one";
        return Err(syn::Error::new_spanned(function.sig.asyncness, remedy));
    }
    let (visibility, name, output) = (function.vis.clone(), function.sig.ident.clone(), function.sig.output.clone());
    function.vis = syn::Visibility::Inherited;
    let allocator = allocator.then(|| {
        quote! {
            #[global_allocator]
            static CALLSHEET_ALLOCATOR: ::callsheet::Allocator = ::callsheet::Allocator::new();
        }
    });
    Ok(quote! {
        #allocator
        #visibility fn #name() #output {
            #function
            ::callsheet::__enter_main();
            #name()
        }
    })
}
