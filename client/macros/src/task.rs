//! Expands `#[task]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, format_ident, quote};
use syn::{FnArg, ItemFn, Visibility};

use crate::signature::{Options, Signature, hygienic};

pub fn expand(options: &Options, mut function: ItemFn) -> syn::Result<TokenStream> {
    if let Some(receiver) = function.sig.receiver() {
        return Err(syn::Error::new_spanned(receiver, "a task is a free function; for methods use `#[actor]`"));
    }
    let signature = Signature::read(&function.sig)?;
    if signature.parks {
        return Err(syn::Error::new_spanned(&function.sig.output, "only an actor's method can return an `Answer`"));
    }
    let visibility = std::mem::replace(&mut function.vis, Visibility::Inherited);
    let docs: Vec<_> = function.attrs.extract_if(.., |attribute| attribute.path().is_ident("doc")).collect();
    let name = function.sig.ident.clone();
    let body = format_ident!("__{name}");
    function.sig.ident = body.clone();

    let identity = options.identity(&name);
    let inputs = hygienic("__inputs");
    let value = hygienic("__value");
    let invoke = signature.invoke(&body.to_token_stream(), None, &inputs);
    let owned = signature.parameters.iter().map(|parameter| &parameter.owned);
    let output = &signature.output;
    let written = function
        .sig
        .inputs
        .iter()
        .filter_map(|input| if let FnArg::Typed(typed) = input { Some(&typed.ty) } else { None });
    let returned = &function.sig.output;
    let pointer = quote!(fn(#(#written),*) #returned);
    Ok(quote! {
        #(#docs)*
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy, Debug)]
        #visibility struct #name;

        #[allow(non_snake_case)]
        #function

        const _: () = {
            static ENTRY: ::callsheet::__private::TaskEntry = ::callsheet::__private::TaskEntry {
                identity: #identity,
                run: |mut #inputs| {
                    #[allow(unused_imports)]
                    use ::callsheet::__private::{ExtractAny as _, ReturnParts as _};
                    let #value = #invoke;
                    (&::callsheet::__private::Extract::<#output>(::core::marker::PhantomData)).result(#value, &#inputs)
                },
            };
            ::callsheet::__private::inventory::submit!(::callsheet::__private::Linked::Task(&ENTRY));

            impl ::callsheet::Task for #name {
                type Params = (#(#owned,)*);
                type Output = #output;

                fn entry() -> &'static ::callsheet::__private::TaskEntry {
                    &ENTRY
                }
            }

            impl ::core::ops::Deref for #name {
                type Target = #pointer;

                fn deref(&self) -> &Self::Target {
                    &(#body as Self::Target)
                }
            }
        };
    })
}
