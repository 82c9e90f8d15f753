//! Expands `#[task]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{Attribute, FnArg, Ident, ItemFn, Visibility};

use crate::options::{Instance, Options};
use crate::signature::{Signature, hygienic};

pub fn expand(options: &Options, mut function: ItemFn) -> syn::Result<TokenStream> {
    if let Some(receiver) = function.sig.receiver() {
        return Err(syn::Error::new_spanned(receiver, "a task is a free function; for methods use `#[actor]`"));
    }
    if let Some(asyncness) = function.sig.asyncness {
        let remedy = "a task has a thread to itself and cannot be async; use `.wait()` on futures";
        return Err(syn::Error::new_spanned(asyncness, remedy));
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

    let parameters: Vec<_> = function.sig.generics.type_params().map(|parameter| &parameter.ident).collect();
    let instance = quote!(#body::<#(#parameters),*>);
    let inputs = hygienic("__inputs");
    let value = hygienic("__value");
    let invoke = signature.invoke(&instance, None, &inputs, false);
    let owned: Vec<_> = signature.parameters.iter().map(|parameter| &parameter.owned).collect();
    let output = &signature.output;
    let written = function
        .sig
        .inputs
        .iter()
        .filter_map(|input| if let FnArg::Typed(typed) = input { Some(&typed.ty) } else { None });
    let returned = &function.sig.output;
    let pointer = quote!(fn(#(#written),*) #returned);
    let (declaration, task) = declare(&name, &parameters, &visibility, &docs);
    let instances = options.instances(&name, &function.sig.generics)?;
    let instances = instances.into_iter().map(|Instance { aliases, identity }| quote! {
        const _: () = {
            #aliases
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

            impl ::callsheet::Task for #task {
                type Params = (#(#owned,)*);
                type Output = #output;

                fn entry() -> &'static ::callsheet::__private::TaskEntry {
                    &ENTRY
                }
            }

            impl ::core::ops::Deref for #task {
                type Target = #pointer;

                fn deref(&self) -> &Self::Target {
                    &(#instance as Self::Target)
                }
            }
        };
    });
    Ok(quote! {
        #declaration

        #[allow(non_snake_case)]
        #function

        #(#instances)*
    })
}

/// The value that stands for the task, and its type. A unit struct cannot be generic, but a variant of an enum can.
fn declare(
    name: &Ident,
    parameters: &[&Ident],
    visibility: &Visibility,
    docs: &[Attribute],
) -> (TokenStream, TokenStream) {
    if parameters.is_empty() {
        let declaration = quote! {
            #(#docs)*
            #[allow(non_camel_case_types)]
            #[derive(Clone, Copy, Debug)]
            #visibility struct #name;
        };
        return (declaration, quote!(#name));
    }
    let family = format_ident!("__{name}_task");
    let task = quote!(#family<#(#parameters),*>);
    let declaration = quote! {
        #[doc(hidden)]
        #[allow(non_camel_case_types, dead_code)]
        #visibility enum #task {
            #(#docs)*
            #name,
            __Never(::core::convert::Infallible, ::core::marker::PhantomData<fn() -> (#(#parameters,)*)>),
        }

        impl<#(#parameters),*> ::core::marker::Copy for #task {}

        impl<#(#parameters),*> ::core::clone::Clone for #task {
            fn clone(&self) -> Self {
                *self
            }
        }

        #[allow(unused_imports)]
        #visibility use #family::#name;
    };
    (declaration, task)
}
