//! Expands `#[actor]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote};
use syn::{ImplItem, ImplItemFn, ItemImpl, Type};

use crate::options::{Instance, Options};
use crate::signature::{Signature, hygienic, last_segment};

pub fn expand(options: &Options, block: ItemImpl) -> syn::Result<TokenStream> {
    let actor = &*block.self_ty;
    let name = last_segment(actor)
        .filter(|_| block.trait_.is_none())
        .map(|segment| &segment.ident)
        .ok_or_else(|| syn::Error::new_spanned(actor, "`#[actor]` goes on a plain `impl Type` block, with no trait"))?;
    let functions =
        || block.items.iter().filter_map(|item| if let ImplItem::Fn(function) = item { Some(function) } else { None });
    let constructor = functions()
        .find(|function| function.sig.ident == "new" && function.sig.receiver().is_none())
        .ok_or_else(|| syn::Error::new_spanned(actor, "an actor needs `fn new(..) -> Self` in this block"))?;
    let methods = (0..).zip(functions().filter(|function| function.sig.receiver().is_some()));
    let is_reader = |method: &ImplItemFn| method.sig.receiver().is_some_and(|receiver| receiver.mutability.is_none());
    let overlaps = functions().any(|method| is_reader(method) && method.sig.asyncness.is_some());
    let (entries, senders): (Vec<_>, Vec<_>) =
        methods.map(|(index, method)| expand_method(actor, index, method, overlaps)).collect::<syn::Result<_>>()?;

    let inputs = hygienic("__inputs");
    let signature = Signature::read(&without_self_type(&constructor.sig, actor)?)?;
    let construct = signature.invoke(&quote!(<#actor>::new), None, &inputs, false);
    let (parameters, arguments) = signature.sender();
    let (client, actor_name) = (hygienic("client"), hygienic("name"));
    let visibility = &constructor.vis;
    let proxy = format_ident!("{name}Methods");
    let instances = options.instances(name, &block.generics)?;
    let instances = instances.into_iter().map(|Instance { aliases, identity }| quote! {
        const _: () = {
            #aliases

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

            static ENTRY: ::callsheet::__private::ActorEntry = ::callsheet::__private::ActorEntry {
                identity: #identity,
                construct: |mut #inputs| {
                    ::callsheet::__private::join_group()?;
                    ::core::result::Result::Ok(::std::boxed::Box::<#actor>::new(#construct))
                },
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
    });
    Ok(quote!(#block #(#instances)*))
}

/// The host's entry for a method, and the handle's function that calls it.
///
/// If the actor's readers overlap, a plain one must be able to run beside them too: they may be waiting for it.
fn expand_method(
    actor: &Type,
    index: u32,
    method: &ImplItemFn,
    overlaps: bool,
) -> syn::Result<(TokenStream, TokenStream)> {
    if !method.sig.generics.params.is_empty() {
        let remedy = "a method cannot be generic; make the actor so, and list its `types`";
        return Err(syn::Error::new_spanned(&method.sig.generics, remedy));
    }
    let receiver = method.sig.receiver().filter(|receiver| receiver.reference.is_some());
    let receiver = receiver.ok_or_else(|| syn::Error::new_spanned(&method.sig, "take `&self` or `&mut self`"))?;
    let mutates = receiver.mutability.is_some();
    let signature = Signature::read(&without_self_type(&method.sig, actor)?)?;
    let (name, parks, output) = (&method.sig.ident, signature.parks, &signature.output);
    let (inputs, state) = (hygienic("__inputs"), hygienic("__state"));
    let is_shared = overlaps && !mutates && !parks;
    let downcast = if is_shared { quote!(downcast_ref) } else { quote!(downcast_mut) };
    let this = quote!(#state.#downcast::<#actor>().expect("the state was made by this type's constructor"));
    let invoke = signature.invoke(&quote!(<#actor>::#name), Some(this), &inputs, is_shared);
    let encode = quote!(::callsheet::__private::Encoded::from_owned::<#output>);
    let run = match (is_shared, parks) {
        (true, _) => quote!(Shared(|#state, mut #inputs| ::std::boxed::Box::pin(async move { #encode(#invoke) }))),
        (_, true) => {
            quote!(Exclusive(|#state, mut #inputs| ::callsheet::__private::Reply::ready(#invoke).map(#encode).transpose()))
        }
        (_, false) => quote!(Exclusive(|#state, mut #inputs| #encode(#invoke).map(::core::option::Option::Some))),
    };
    let entry = quote! {
        ::callsheet::__private::MethodEntry {
            name: ::core::stringify!(#name),
            mutates: #mutates,
            parks: #parks,
            run: ::callsheet::__private::MethodBody::#run,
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
