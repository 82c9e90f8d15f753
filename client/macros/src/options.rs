//! The options of `#[task]` and `#[actor]`, and the instances of a generic one.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Generics, Ident, LitStr, Token, Type};

#[derive(Default)]
pub struct Options {
    version: Option<LitStr>,
    types: Vec<Type>,
}

/// A task or actor with a type for each of its parameters, if it has any.
pub struct Instance {
    /// Gives those types the parameters' names.
    pub aliases: TokenStream,
    pub identity: TokenStream,
}

impl Parse for Options {
    fn parse(input: ParseStream) -> syn::Result<Self> {
        let mut options = Self::default();
        let parse_option = |option: ParseNestedMeta| {
            if option.path.is_ident("version") {
                options.version = Some(option.value()?.parse()?);
            } else if option.path.is_ident("types") {
                let list;
                syn::parenthesized!(list in option.input);
                options.types.extend(list.parse_terminated(Type::parse, Token![,])?);
            } else {
                return Err(option.error("the options are `version = \"...\"` and `types(...)`"));
            }
            Ok(())
        };
        syn::meta::parser(parse_option).parse2(input.parse()?)?;
        Ok(options)
    }
}

impl Options {
    pub fn instances(&self, name: &Ident, generics: &Generics) -> syn::Result<Vec<Instance>> {
        let parameters: Vec<_> = generics.type_params().map(|parameter| &parameter.ident).collect();
        if parameters.len() < generics.params.len() {
            return Err(syn::Error::new_spanned(generics, "only types can be parameters here; leave lifetimes out"));
        }
        match (&parameters[..], &self.types[..]) {
            ([], []) => return Ok(vec![self.instance(name.to_string(), TokenStream::new())]),
            ([], [first, ..]) => return Err(syn::Error::new_spanned(first, "`types` is for generic code")),
            (_, []) => {
                let remedy =
                    "a worker finds code by its name, so list the types that it is for, as in `types(f32, f64)`";
                return Err(syn::Error::new_spanned(generics, remedy));
            }
            _ => {}
        }
        let instance = |listed: &Type| {
            let types = match listed {
                _ if parameters.len() == 1 => vec![listed],
                Type::Tuple(tuple) if tuple.elems.len() == parameters.len() => tuple.elems.iter().collect(),
                _ => return Err(syn::Error::new_spanned(listed, "give a tuple with a type for each parameter")),
            };
            // What follows the last `::` of a name is what users see.
            let spelled = types.iter().map(|it| it.to_token_stream().to_string().replace(' ', "").replace("::", "."));
            let name = format!("{name}<{}>", spelled.collect::<Vec<_>>().join(", "));
            Ok(self.instance(name, quote!(#(type #parameters = #types;)*)))
        };
        self.types.iter().map(instance).collect()
    }

    fn instance(&self, name: String, aliases: TokenStream) -> Instance {
        let version = self.version.as_ref().map_or(quote!(None), |version| quote!(Some(#version)));
        let identity = quote! {
            ::callsheet::__private::Identity {
                name: ::core::concat!(::core::module_path!(), "::", #name),
                line: ::core::line!(),
                version: ::core::option::Option::#version,
            }
        };
        Instance { aliases, identity }
    }
}
