//! Reads what tasks, constructors and methods have in common: parameters and results.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, GenericArgument, Ident, Pat, PathArguments, PathSegment, ReturnType, Type, parse_quote};

pub struct Parameter {
    /// The name that callers see.
    pub name: Ident,
    /// The type that travels.
    pub owned: Type,
    form: Form,
}

enum Form {
    Owned,
    Reference,
    View,
    /// A `Vec<&T>`, with its `T`.
    References(Box<Type>),
}

pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The return type, less any `Result` and `Answer` around it.
    pub output: Type,
    fallible: bool,
    pub parks: bool,
    pub is_async: bool,
}

impl Signature {
    pub fn read(signature: &syn::Signature) -> syn::Result<Self> {
        let typed = signature
            .inputs
            .iter()
            .filter_map(|input| if let FnArg::Typed(typed) = input { Some(typed) } else { None });
        let parameters = typed.enumerate().map(Parameter::read).collect::<syn::Result<_>>()?;
        let mut output: Type = match &signature.output {
            ReturnType::Default => parse_quote!(()),
            ReturnType::Type(_, output) => (**output).clone(),
        };
        let outer = last_segment(&output).cloned();
        let fallible = outer.as_ref().is_some_and(is_result);
        let inner =
            if fallible { outer.as_ref().and_then(first_argument).and_then(last_segment) } else { outer.as_ref() };
        let parks = inner.is_some_and(|inner| inner.ident == "Answer" && first_argument(inner).is_some());
        if fallible {
            output = parse_quote!(<#output as ::callsheet::__private::Fallible>::Ok);
        }
        if parks {
            output = parse_quote!(<#output as ::callsheet::__private::Reply>::Ready);
        }
        Ok(Self { parameters, output, fallible, parks, is_async: signature.asyncness.is_some() })
    }

    /// An expression that takes the arguments from `inputs`, calls `function`, and returns early on an error.
    ///
    /// Unless the expression `may_await`, it blocks for an `async` function.
    pub fn invoke(
        &self,
        function: &TokenStream,
        receiver: Option<TokenStream>,
        inputs: &Ident,
        may_await: bool,
    ) -> TokenStream {
        let names: Vec<_> = (0..self.parameters.len()).map(|index| hygienic(&format!("__argument_{index}"))).collect();
        let taken = self.parameters.iter().map(|parameter| parameter.take(inputs));
        let passed = self.parameters.iter().zip(&names).map(|(parameter, name)| parameter.pass(name));
        let arguments = receiver.into_iter().chain(passed);
        let mut call = quote!(#function(#(#arguments),*));
        if self.is_async {
            call = if may_await { quote!(#call.await) } else { quote!(::callsheet::__private::block_on(#call)?) };
        }
        if self.fallible {
            let error = hygienic("__error");
            call = quote!(#call.map_err(|#error| (&#error).converter()(#error))?);
        }
        quote!({
            #[allow(unused_imports)]
            use ::callsheet::__private::{ExtractAny as _, ExtractList as _, TypedError as _, UntypedError as _};
            let _ = &mut #inputs;
            #(let #names = #taken;)*
            #call
        })
    }

    /// The parameters of a function that sends these arguments, and the expression that lists them.
    pub fn sender(&self) -> (TokenStream, TokenStream) {
        let names: Vec<_> = self.parameters.iter().map(|parameter| &parameter.name).collect();
        let types: Vec<_> = self.parameters.iter().map(|parameter| &parameter.owned).collect();
        (
            quote!(#(#names: impl ::callsheet::Arg<#types>),*),
            quote!(::std::vec![#(::callsheet::Arg::<#types>::into_argument(#names)),*]),
        )
    }
}

impl Parameter {
    fn read((index, typed): (usize, &syn::PatType)) -> syn::Result<Self> {
        let name = match &*typed.pat {
            Pat::Ident(pattern) => pattern.ident.clone(),
            _ => format_ident!("argument_{index}"),
        };
        let written = ungrouped(&typed.ty);
        let segment = last_segment(written);
        let item = segment.and_then(first_argument).map(ungrouped);
        let view_axes =
            segment.and_then(|segment| segment.ident.to_string().strip_prefix("ArrayView").map(str::to_owned));
        let (owned, form) = match (written, item, view_axes) {
            (Type::Reference(reference), ..) if reference.mutability.is_some() => {
                let remedy = "an input is shared and cannot be `&mut`; take it by value, and return it";
                return Err(syn::Error::new_spanned(reference, remedy));
            }
            (Type::Reference(reference), ..) => (owner_of(&reference.elem), Form::Reference),
            (_, Some(element), Some(axes)) if axes.len() == 1 => {
                let array = format_ident!("Array{axes}");
                (parse_quote!(::callsheet::__private::ndarray::#array<#element>), Form::View)
            }
            (_, Some(Type::Reference(item)), _) if segment.is_some_and(|segment| segment.ident == "Vec") => {
                let item = owner_of(&item.elem);
                (parse_quote!(::std::vec::Vec<#item>), Form::References(Box::new(item)))
            }
            _ => (written.clone(), Form::Owned),
        };
        Ok(Self { name, owned, form })
    }

    fn take(&self, inputs: &Ident) -> TokenStream {
        let owned = &self.owned;
        let extract =
            quote_spanned!(owned.span()=> (&::callsheet::__private::Extract::<#owned>(::core::marker::PhantomData)));
        match &self.form {
            Form::Owned => quote!(#extract.owned(&mut #inputs)?),
            Form::Reference => quote!(#extract.shared(&mut #inputs)?),
            Form::View => {
                quote!(#inputs.viewable(::callsheet::__private::Extract::<#owned>(::core::marker::PhantomData))?)
            }
            Form::References(item) => quote!(#inputs.shared_items::<#item>()?),
        }
    }

    fn pass(&self, taken: &Ident) -> TokenStream {
        match self.form {
            Form::Owned => quote!(#taken),
            Form::Reference => quote!(&#taken),
            Form::View => quote!(#taken.view()),
            Form::References(_) => quote! {
                #taken.iter().map(|__item| ::core::borrow::Borrow::borrow(&**__item)).collect::<::std::vec::Vec<_>>()
            },
        }
    }
}

/// `AppResult<T>` is taken for an alias, and `FitResult` for a type of the user's own.
fn is_result(segment: &PathSegment) -> bool {
    segment.ident == "Result" || (segment.ident.to_string().ends_with("Result") && first_argument(segment).is_some())
}

/// A local name that the user's own cannot clash with.
pub fn hygienic(name: &str) -> Ident {
    Ident::new(name, Span::mixed_site())
}

fn owner_of(borrowed: &Type) -> Type {
    match ungrouped(borrowed) {
        Type::Slice(syn::TypeSlice { elem, .. }) => parse_quote!(::std::vec::Vec<#elem>),
        Type::Path(path) if path.path.is_ident("str") => parse_quote!(::std::string::String),
        other => other.clone(),
    }
}

/// A type that came through `macro_rules!` is wrapped in an invisible group.
fn ungrouped(written: &Type) -> &Type {
    if let Type::Group(group) = written { ungrouped(&group.elem) } else { written }
}

pub fn last_segment(written: &Type) -> Option<&PathSegment> {
    if let Type::Path(path) = ungrouped(written) { path.path.segments.last() } else { None }
}

fn first_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else { return None };
    arguments
        .args
        .iter()
        .find_map(|argument| if let GenericArgument::Type(found) = argument { Some(found) } else { None })
}
