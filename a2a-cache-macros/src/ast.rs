//! The annotated function: whether it is async, its arguments and its output type.

use proc_macro2::TokenStream;
use syn::visit_mut::{self, VisitMut};
use syn::{
    Block, Error, Expr, ExprAsync, GenericArgument, ItemFn, PathArguments, PathSegment, Result,
    ReturnType, Signature, Stmt, Type, parse_quote,
};

use crate::argument::Argument;

pub(crate) struct Handler {
    /// The function, with its argument patterns ready for the expansion.
    pub item: ItemFn,
    pub style: Style,
    pub arguments: Vec<Argument>,
    /// The return type or, for an async handler, the output of its future.
    pub output: Type,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Style {
    Sync,
    Async,
    /// A plain function whose whole body is an async block, boxed or not, as `async_trait` writes.
    AsyncBlock,
}

pub(crate) fn parse(tokens: TokenStream) -> Result<ItemFn> {
    syn::parse2(tokens).map_err(|error| {
        Error::new(error.span(), "write `#[a2a_cached]` on a function or method that has a body")
    })
}

impl Handler {
    pub(crate) fn new(mut item: ItemFn) -> Self {
        let declared = declared_output(&item.sig);
        let (style, output) = if item.sig.asyncness.is_some() {
            (Style::Async, declared)
        } else if async_block(&mut item.block).is_some()
            && let Some(output) = future_output(declared.clone())
        {
            (Style::AsyncBlock, output)
        } else {
            (Style::Sync, declared)
        };
        let inputs = item.sig.inputs.iter_mut().enumerate();
        let arguments = inputs
            .map(|(position, input)| match style {
                Style::AsyncBlock => Argument::read(input, Some(&item.block)),
                Style::Sync | Style::Async => Argument::read_and_rewrite(position, input),
            })
            .collect();
        Self { item, style, arguments, output }
    }

    /// The output type as it can be written inside the body, where `impl Trait` is not allowed.
    pub(crate) fn nameable_output(&self) -> Type {
        struct Infer;

        impl VisitMut for Infer {
            fn visit_type_mut(&mut self, ty: &mut Type) {
                match ty {
                    Type::ImplTrait(_) => *ty = parse_quote!(_),
                    _ => visit_mut::visit_type_mut(self, ty),
                }
            }
        }

        let mut output = self.output.clone();
        Infer.visit_type_mut(&mut output);
        output
    }
}

/// The async block in a body of the form `async { … }`, `Box::pin(async { … })` or
/// `async { … }.boxed()`.
pub(crate) fn async_block(body: &mut Block) -> Option<&mut ExprAsync> {
    let [Stmt::Expr(expr, None)] = body.stmts.as_mut_slice() else { return None };
    let future = match expr {
        Expr::Call(call) => {
            let Expr::Path(function) = &*call.func else { return None };
            let is_pin = function.path.segments.last()?.ident == "pin";
            call.args.first_mut().filter(|_| is_pin)?
        }
        Expr::MethodCall(call) => {
            let is_boxing = call.method == "boxed" || call.method == "boxed_local";
            is_boxing.then_some(&mut *call.receiver)?
        }
        other => other,
    };
    match future {
        Expr::Async(block) => Some(block),
        _ => None,
    }
}

fn declared_output(signature: &Signature) -> Type {
    match &signature.output {
        ReturnType::Default => parse_quote!(()),
        ReturnType::Type(_, ty) => (**ty).clone(),
    }
}

/// The `T` of the first `Future<Output = T>` or `BoxFuture<'_, T>` in `ty`.
pub(crate) fn future_output(mut ty: Type) -> Option<Type> {
    struct Search(Option<Type>);

    impl VisitMut for Search {
        fn visit_path_segment_mut(&mut self, segment: &mut PathSegment) {
            if let PathArguments::AngleBracketed(generics) = &segment.arguments
                && ["Future", "BoxFuture", "LocalBoxFuture"].iter().any(|n| segment.ident == n)
            {
                self.0 = match generics.args.last() {
                    Some(GenericArgument::AssocType(output)) => Some(output.ty.clone()),
                    Some(GenericArgument::Type(output)) => Some(output.clone()),
                    _ => None,
                };
            } else {
                visit_mut::visit_path_segment_mut(self, segment);
            }
        }
    }

    let mut search = Search(None);
    search.visit_type_mut(&mut ty);
    search.0
}
