//! A handler's arguments: the names that they bind, and how they move into the body.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote};
use syn::visit_mut::{self, VisitMut};
use syn::{Attribute, Block, Expr, FnArg, Ident, Local, Pat, Stmt, Type, parse_quote};

pub(crate) struct Argument {
    /// The `#[cfg]`s that decide whether the argument exists.
    pub cfg: Vec<Attribute>,
    /// The names that the user gave to the argument or its parts. These make up the key.
    pub names: Vec<Ident>,
    /// Whether it is written `name: &T` or `&self`. The key then looks at `T`, not at the reference.
    pub is_borrowed: bool,
    /// Brings `names` into scope where `async_trait` took them out of the signature.
    pub unpack: Option<TokenStream>,
    /// The variables to drop with the body, in the order in which Rust would declare them.
    pub owned: Vec<Variable>,
}

pub(crate) struct Variable {
    pub name: Ident,
    pub mutable: bool,
}

impl Argument {
    /// Reads an argument of a `fn` or `async fn`. Its variables are declared again inside the body,
    /// so its pattern is rewritten by [`MakeMovable`].
    pub(crate) fn read_and_rewrite(position: usize, input: &mut FnArg) -> Self {
        let mut argument = Self::read(input, None);
        if let FnArg::Typed(typed) = input
            && !is_reference(&typed.ty)
        {
            let mut rewrite = MakeMovable { position, is_immovable: false, wildcards: Vec::new() };
            rewrite.visit_pat_mut(&mut typed.pat);
            // Rust drops the `_` parts of a pattern after its variables, so they are declared first.
            argument.owned.splice(..0, rewrite.wildcards);
        }
        argument
    }

    /// Reads an argument without changing it. Pass `body` if `async_trait` may have moved the
    /// argument's pattern there.
    pub(crate) fn read(input: &FnArg, body: Option<&Block>) -> Self {
        let typed = match input {
            FnArg::Typed(typed) => typed,
            FnArg::Receiver(receiver) => {
                let name = Ident::new("self", receiver.self_token.span);
                let by_reference = matches!(receiver.kind, syn::ReceiverKind::Reference(..));
                let owned =
                    (!by_reference).then(|| Variable { name: name.clone(), mutable: false });
                let cfg = cfg_attributes(&receiver.attrs);
                return Self {
                    cfg,
                    names: vec![name],
                    is_borrowed: by_reference,
                    unpack: None,
                    owned: Vec::from_iter(owned),
                };
            }
        };
        let (_, mut owned) = bindings(&typed.pat);
        let mut names: Vec<_> = owned.iter().map(|variable| variable.name.clone()).collect();
        let mut unpack = None;
        if let (Some(body), [name]) = (body, names.as_slice())
            && let Some(original) = original_pattern(name, body)
        {
            let (pattern, variables) = bindings(&original);
            unpack = Some(quote!(#[allow(unused_variables)] let #pattern = &#name;));
            names = variables.into_iter().map(|variable| variable.name).collect();
        }
        if is_reference(&typed.ty) {
            owned.clear();
        }
        let is_named = matches!(&*typed.pat, Pat::Ident(binding) if binding.subpat.is_none());
        let is_borrowed = is_reference(&typed.ty) && is_named && unpack.is_none();
        Self { cfg: cfg_attributes(&typed.attrs), names, is_borrowed, unpack, owned }
    }
}

fn cfg_attributes(attrs: &[Attribute]) -> Vec<Attribute> {
    attrs.iter().filter(|attr| attr.path().is_ident("cfg")).cloned().collect()
}

fn is_reference(ty: &Type) -> bool {
    matches!(ungrouped(ty), Type::Reference(_))
}

/// The variables that `pattern` binds, and a pattern that binds them all through a reference.
fn bindings(pattern: &Pat) -> (Pat, Vec<Variable>) {
    struct Collect(Vec<Variable>);

    impl VisitMut for Collect {
        fn visit_pat_mut(&mut self, pattern: &mut Pat) {
            while let Pat::Reference(reference) = pattern {
                *pattern = (*reference.pat).clone();
            }
            if let Pat::Ident(binding) = pattern {
                let by_value = binding.by_ref.take().is_none();
                let mutable = binding.mutability.take().is_some() && by_value;
                // The alternatives of an or-pattern repeat their names.
                if self.0.iter().all(|known| known.name != binding.ident) {
                    self.0.push(Variable { name: binding.ident.clone(), mutable });
                }
            }
            visit_mut::visit_pat_mut(self, pattern);
        }
    }

    let (mut pattern, mut found) = (pattern.clone(), Collect(Vec::new()));
    found.visit_pat_mut(&mut pattern);
    (pattern, found.0)
}

/// Takes `mut` off a pattern's variables, and names each `_` that is free to move into the body.
struct MakeMovable {
    position: usize,
    /// Whether the current pattern is inside one that a value may not be moved out of, such as a
    /// reference or a struct that implements `Drop`.
    is_immovable: bool,
    wildcards: Vec<Variable>,
}

impl VisitMut for MakeMovable {
    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        let outer = self.is_immovable;
        self.is_immovable |= !matches!(pattern, Pat::Wild(_) | Pat::Tuple(_) | Pat::Paren(_));
        match pattern {
            Pat::Wild(_) if !self.is_immovable => {
                let (position, part) = (self.position, self.wildcards.len());
                let name = format_ident!("__arg{position}_{part}", span = Span::mixed_site());
                // The parentheses keep `#[tracing::instrument]` from recording the new name.
                *pattern = parse_quote!((#name));
                self.wildcards.insert(0, Variable { name, mutable: false });
            }
            Pat::Ident(binding) if binding.by_ref.is_none() => binding.mutability = None,
            _ => visit_mut::visit_pat_mut(self, pattern),
        }
        self.is_immovable = outer;
    }
}

/// The pattern that `async_trait` replaced with `name` and moved into the body, as either
/// `let PATTERN = { …; name };` or, for `_`, `let name = name;`.
fn original_pattern(name: &Ident, body: &Block) -> Option<Pat> {
    struct Search<'a>(&'a Ident, Option<Pat>);

    impl VisitMut for Search<'_> {
        fn visit_local_mut(&mut self, local: &mut Local) {
            let is_name = |expr: &Expr| matches!(expr, Expr::Path(e) if e.path.is_ident(self.0));
            match local.init.as_ref().map(|init| &*init.expr) {
                _ if self.1.is_some() => {}
                Some(Expr::Block(init)) if matches!(init.block.stmts.last(), Some(Stmt::Expr(e, None)) if is_name(e)) =>
                {
                    self.1 = Some(local.pat.clone());
                }
                Some(init) if is_name(init) => self.1 = Some(parse_quote!(_)),
                _ => visit_mut::visit_local_mut(self, local),
            }
        }
    }

    let mut search = Search(name, None);
    if name.to_string().starts_with("__arg") {
        search.visit_block_mut(&mut body.clone());
    }
    search.1
}

/// Looks through parentheses, and the invisible brackets around a `macro_rules!` fragment.
pub(crate) fn ungrouped(ty: &Type) -> &Type {
    match ty {
        Type::Group(group) => ungrouped(&group.elem),
        Type::Paren(paren) => ungrouped(&paren.elem),
        other => other,
    }
}
