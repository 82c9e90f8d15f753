//! Expands `#[actor]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{ImplItem, ImplItemFn, ItemImpl, Type};

use crate::signature::{Options, Signature, hygienic, last_segment};

pub fn expand(options: &Options, block: ItemImpl) -> syn::Result<TokenStream> {
    let actor = &*block.self_ty;
    let plain = block.trait_.is_none() && block.generics.params.is_empty();
    let name = last_segment(actor).filter(|_| plain).map(|segment| &segment.ident).ok_or_else(|| {
        syn::Error::new_spanned(actor, "`#[actor]` goes on a plain `impl Type` block, with no trait and no generics")
    })?;
    let functions =
        || block.items.iter().filter_map(|item| if let ImplItem::Fn(function) = item { Some(function) } else { None });
    let constructor = functions()
        .find(|function| function.sig.ident == "new" && function.sig.receiver().is_none())
        .ok_or_else(|| syn::Error::new_spanned(actor, "an actor needs `fn new(..) -> Self` in this block"))?;
    let methods = (0..).zip(functions().filter(|function| function.sig.receiver().is_some()));
    let (entries, senders): (Vec<_>, Vec<_>) =
        methods.map(|(index, method)| expand_method(actor, index, method)).collect::<syn::Result<_>>()?;

    let inputs = hygienic("__inputs");
    let signature = Signature::read(&without_self_type(&constructor.sig, actor)?)?;
    let construct = signature.invoke(&quote!(<#actor>::new), None, &inputs);
    let (parameters, arguments) = signature.sender();
    let (client, actor_name) = (hygienic("client"), hygienic("name"));
    let visibility = &constructor.vis;
    let identity = options.identity(name);
    let proxy = format_ident!("{name}Methods");
    Ok(quote! {
        #block

        #[allow(dead_code, clippy::too_many_arguments)]
        impl #actor {
            /// Starts this actor on a worker. It lives while a handle does, and calls can be made at once.
            #visibility fn spawn(#client: &::callsheet::Client, #parameters)
                -> ::callsheet::Result<::callsheet::Handle<Self>>
            {
                ::callsheet::__private::spawn(#client, ::core::option::Option::None, #arguments)
            }

            /// Starts this actor under a name that `Client::actor` finds. It lives until it is killed.
            #visibility fn spawn_named(#client: &::callsheet::Client, #actor_name: &str, #parameters)
                -> ::callsheet::Result<::callsheet::Handle<Self>>
            {
                ::callsheet::__private::spawn(#client, ::core::option::Option::Some(#actor_name), #arguments)
            }
        }

        const _: () = {
            static ENTRY: ::callsheet::__private::ActorEntry = ::callsheet::__private::ActorEntry {
                identity: #identity,
                construct: |mut #inputs| ::core::result::Result::Ok(::std::boxed::Box::<#actor>::new(#construct)),
                state_codec: || {
                    #[allow(unused_imports)]
                    use ::callsheet::__private::{Opaque as _, Serialisable as _};
                    (&::callsheet::__private::Probe::<#actor>(::core::marker::PhantomData)).state_codec()
                },
                methods: &[#(#entries),*],
            };
            ::callsheet::__private::inventory::submit!(::callsheet::__private::Linked::Actor(&ENTRY));

            /// The actor's methods, as called through a handle.
            pub struct #proxy(::callsheet::__private::Proxy);

            #[allow(dead_code, clippy::too_many_arguments, clippy::wrong_self_convention, clippy::len_without_is_empty)]
            impl #proxy {
                #(#senders)*
            }

            impl ::callsheet::Actor for #actor {
                type Methods = #proxy;

                fn entry() -> &'static ::callsheet::__private::ActorEntry {
                    &ENTRY
                }

                fn wrap(__proxy: ::callsheet::__private::Proxy) -> #proxy {
                    #proxy(__proxy)
                }

                fn proxy(__methods: &#proxy) -> &::callsheet::__private::Proxy {
                    &__methods.0
                }
            }
        };
    })
}

/// The host's entry for a method, and the handle's function that calls it.
fn expand_method(actor: &Type, index: u32, method: &ImplItemFn) -> syn::Result<(TokenStream, TokenStream)> {
    let receiver = method.sig.receiver().filter(|receiver| receiver.reference.is_some());
    let receiver = receiver.ok_or_else(|| syn::Error::new_spanned(&method.sig, "take `&self` or `&mut self`"))?;
    let mutates = receiver.mutability.is_some();
    let signature = Signature::read(&without_self_type(&method.sig, actor)?)?;
    let (name, parks, output) = (&method.sig.ident, signature.parks, &signature.output);
    let (inputs, state) = (hygienic("__inputs"), hygienic("__state"));
    let this = quote!(#state.downcast_mut::<#actor>().expect("the state was made by this type's constructor"));
    let invoke = signature.invoke(&quote!(<#actor>::#name), Some(this), &inputs);
    let reply = match parks {
        true => quote!(::callsheet::__private::Reply::ready(#invoke)),
        false => quote!(::core::option::Option::Some(#invoke)),
    };
    let entry = quote! {
        ::callsheet::__private::MethodEntry {
            name: ::core::stringify!(#name),
            mutates: #mutates,
            parks: #parks,
            run: |#state, mut #inputs| #reply.map(::callsheet::__private::Encoded::from_owned::<#output>).transpose(),
        }
    };
    let docs = method.attrs.iter().filter(|attribute| attribute.path().is_ident("doc"));
    let visibility = &method.vis;
    let (parameters, arguments) = signature.sender();
    let sender = quote! {
        #(#docs)*
        #visibility fn #name(&self, #parameters) -> ::callsheet::Remote<#output> {
            self.0.call(#index, #arguments)
        }
    };
    Ok((entry, sender))
}

/// Spells out `Self`, as in `Handle<Self>`, since the signature is repeated outside the block.
fn without_self_type(signature: &syn::Signature, actor: &Type) -> syn::Result<syn::Signature> {
    fn replace(tokens: TokenStream, actor: &Type) -> TokenStream {
        let replace_one = |token| match token {
            proc_macro2::TokenTree::Ident(name) if name == "Self" => quote!(#actor),
            proc_macro2::TokenTree::Group(group) => {
                let mut replaced = proc_macro2::Group::new(group.delimiter(), replace(group.stream(), actor));
                replaced.set_span(group.span());
                quote!(#replaced)
            }
            other => quote!(#other),
        };
        tokens.into_iter().flat_map(replace_one).collect()
    }
    syn::parse2(replace(quote!(#signature), actor))
}
