//! `#[derive(KeyPart)]`: a match with an arm for each variant, which writes its name and its fields.

mod attr;
mod bounds;

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::visit_mut::VisitMut;
use syn::{Attribute, Data, DeriveInput, Error, Fields, Path, Result, WherePredicate, parse_quote};

use self::attr::Treatment;
use crate::expand::{error_span, private_ident};

pub(crate) fn derive(item: TokenStream) -> TokenStream {
    let input: DeriveInput = match syn::parse2(item) {
        Ok(input) => input,
        Err(error) => return error.into_compile_error(),
    };
    let krate = attr::of_type(&input.attrs);
    let fallback = parse_quote!(::a2a_cache);
    let mut derive =
        Derive { krate: krate.as_ref().unwrap_or(&fallback), input: &input, bounds: Vec::new() };
    // The impl stays when an attribute is wrong, so that the type's users add no errors.
    let body = krate.clone().and_then(|_| derive.body()).unwrap_or_else(Error::into_compile_error);
    derive.implementation(&body)
}

struct Derive<'a> {
    input: &'a DeriveInput,
    krate: &'a Path,
    bounds: Vec<WherePredicate>,
}

impl Derive<'_> {
    fn implementation(self, body: &TokenStream) -> TokenStream {
        let (name, krate, encoder) = (&self.input.ident, self.krate, private_ident("__encoder"));
        let mut generics = self.input.generics.clone();
        generics.make_where_clause().predicates.extend(self.bounds);
        let (parameters, arguments, where_clause) = generics.split_for_impl();
        quote! {
            #[automatically_derived]
            impl #parameters #krate::KeyPart for #name #arguments #where_clause {
                #[inline]
                fn encode_key(&self, #encoder: #krate::KeyEncoder<'_>) -> #krate::Encoded {
                    #body
                }
            }
        }
    }

    fn body(&mut self) -> Result<TokenStream> {
        let (krate, name, encoder) = (self.krate, self.name(), private_ident("__encoder"));
        let arms = match &self.input.data {
            Data::Struct(data) => {
                let start = quote!(#krate::__private::Fields::of_struct(#encoder, #name));
                self.arm(&quote!(Self), &start, &data.fields)?
            }
            Data::Enum(data) => {
                let arms = data.variants.iter().map(|variant| {
                    attr::of_variant(&variant.attrs)?;
                    let (ident, text) = (&variant.ident, variant.ident.unraw().to_string());
                    let start =
                        quote!(#krate::__private::Fields::of_variant(#encoder, #name, #text));
                    self.arm(&quote!(Self::#ident), &start, &variant.fields)
                });
                arms.collect::<Result<_>>()?
            }
            Data::Union(data) => {
                let message =
                    "a union can't tell which field it holds; implement `KeyPart` by hand";
                return Err(Error::new_spanned(data.union_token, message));
            }
        };
        Ok(quote!(match *self { #arms }))
    }

    /// The type's name in keys. A stored key may have come from its `Serialize`. Serde's attributes can
    /// give one value the form that another has here, so such a type gets a name that no `Serialize` wrote.
    fn name(&self) -> String {
        struct Search(bool);

        impl VisitMut for Search {
            fn visit_attribute_mut(&mut self, attr: &mut Attribute) {
                self.0 |= attr.path().is_ident("serde");
            }
        }

        let mut search = Search(false);
        search.visit_derive_input_mut(&mut self.input.clone());
        format!("{}{}", self.input.ident.unraw(), if search.0 { "*" } else { "" })
    }

    /// `start` is an expression of type `Fields`.
    fn arm(
        &mut self,
        path: &TokenStream,
        start: &TokenStream,
        fields: &Fields,
    ) -> Result<TokenStream> {
        let (krate, mut bindings, mut writes) = (self.krate, Vec::new(), Vec::new());
        let is_newtype = matches!(fields, Fields::Unnamed(_)) && fields.len() == 1;
        for (at, (field, member)) in fields.iter().zip(fields.members()).enumerate() {
            let (ty, span) = (&field.ty, error_span(&field.ty));
            let binding = format_ident!("__field{at}", span = Span::mixed_site().located_at(span));
            let parameters = bounds::parameters_in(ty, &self.input.generics).into_iter();
            let value = match attr::of_field(&field.attrs)? {
                Treatment::Skip => continue,
                Treatment::With(path) => quote_spanned!(error_span(&path)=> &#path(#binding)),
                Treatment::BySerde => {
                    let bound = |it| parse_quote!(#it: #krate::__private::Serialize);
                    self.bounds.extend::<Vec<_>>(parameters.map(bound).collect());
                    quote_spanned!(span=> &#krate::BySerde(#binding))
                }
                Treatment::Whole => {
                    let bound = |it| parse_quote!(#it: #krate::KeyPart);
                    self.bounds.extend::<Vec<_>>(parameters.map(bound).collect());
                    quote!(#binding)
                }
            };
            bindings.push(quote!(#member: ref #binding));
            writes.push(match field.ident.as_ref().map(|name| name.unraw().to_string()) {
                Some(name) => quote_spanned!(span=> .field(#name, #value)),
                None if is_newtype => quote_spanned!(span=> .newtype(#value)),
                None => quote_spanned!(span=> .item(#value)),
            });
        }
        let rest = match fields {
            Fields::Unit => quote!(.unit()),
            Fields::Named(_) => quote!(.named() #(#writes)* .close()),
            Fields::Unnamed(_) if is_newtype && !writes.is_empty() => quote!(#(#writes)*),
            Fields::Unnamed(_) => quote!(.unnamed() #(#writes)* .close()),
        };
        Ok(quote!(#path { #(#bindings,)* .. } => #start #rest,))
    }
}
