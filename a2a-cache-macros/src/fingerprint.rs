//! A digest of a handler's code that changes with every edit, but not with its layout.

use std::fmt::Write;

use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use quote::{ToTokens, quote};
use syn::punctuated::Punctuated;
use syn::visit_mut::{self, VisitMut};
use syn::{Block, Expr, Item, ItemFn, Pat, Stmt, Token, Type, UseGroup};

use crate::attr::Options;

/// Hashes the signature, the body, and the options `skip`, `key`, `tags`, `cache_if` and `complete_if`. The result
/// is part of every key, so a change to how it is computed loses all stored answers.
pub(crate) fn of(item: &ItemFn, options: &Options) -> String {
    let (mut signature, mut body) = (item.sig.clone(), item.block.clone());
    Normalize.visit_signature_mut(&mut signature);
    Normalize.visit_block_mut(&mut body);
    let predicates: Vec<_> = options.cache_if.iter().chain(&options.complete_if).cloned().collect();
    let [key, tags, predicates] =
        [options.key.as_slice(), &options.tags, &predicates].map(|exprs| {
            let exprs = exprs.iter().cloned().map(|mut expr| {
                Normalize.visit_expr_mut(&mut expr);
                expr
            });
            quote!([#(#exprs),*])
        });
    let skip = &options.skip;
    let text = canonical_text(&quote!(#signature #body [#(#skip)*] #key #tags #predicates));
    format!("{:032x}", fnv1a(&text))
}

/// The 128-bit FNV-1a hash. Unlike the standard library's, it is the same in every release.
fn fnv1a(text: &str) -> u128 {
    text.bytes().fold(0x6c62_272e_07bb_0142_62b8_2175_6295_c58d, |hash, byte| {
        (hash ^ u128::from(byte)).wrapping_mul(0x0100_0000_0000_0000_0000_013b)
    })
}

/// Writes tokens one space apart, without doc comments or the commas that may close a list.
fn write_tokens(tokens: TokenStream, text: &mut String) {
    let tokens: Vec<_> = tokens.into_iter().collect();
    let mut rest = tokens.as_slice();
    while let [token, tail @ ..] = rest {
        rest = tail;
        match (token, tail) {
            (TokenTree::Punct(_), [attr, tail @ ..]) if is_punct(token, '#') && is_doc(attr) => {
                rest = tail;
            }
            (TokenTree::Punct(_), [bang, attr, tail @ ..])
                if is_punct(token, '#') && is_punct(bang, '!') && is_doc(attr) =>
            {
                rest = tail;
            }
            (TokenTree::Punct(_), [next, ..]) if is_punct(token, ',') && is_punct(next, '>') => {}
            // `a && b` and `a & &b` are the one pair of expressions that differ by spacing alone.
            (TokenTree::Punct(punct), [next, ..])
                if is_punct(token, '&')
                    && is_punct(next, '&')
                    && punct.spacing() == Spacing::Joint =>
            {
                text.push('&');
            }
            (TokenTree::Group(group), _) => {
                let mut inner: Vec<_> = group.stream().into_iter().collect();
                if group.delimiter() != Delimiter::Parenthesis {
                    inner.pop_if(|last| is_punct(last, ','));
                }
                let (open, close) = match group.delimiter() {
                    Delimiter::Parenthesis | Delimiter::None => ("( ", ") "),
                    Delimiter::Brace => ("{ ", "} "),
                    Delimiter::Bracket => ("[ ", "] "),
                };
                text.push_str(open);
                write_tokens(inner.into_iter().collect(), text);
                text.push_str(close);
            }
            _ => _ = write!(text, "{token} "),
        }
    }
}

fn is_punct(token: &TokenTree, symbol: char) -> bool {
    matches!(token, TokenTree::Punct(punct) if punct.as_char() == symbol)
}

fn is_doc(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Group(attr)
        if matches!(attr.stream().into_iter().next(), Some(TokenTree::Ident(name)) if name == "doc"))
}

/// Undoes the choices of `rustfmt` that change tokens and not only the space between them.
struct Normalize;

fn trim_comma<T, P>(list: &mut Punctuated<T, P>) {
    list.pop_punct();
}

/// Keeps the comma of `(a,)`, which would otherwise stop being a tuple.
fn trim_tuple_comma<T, P>(list: &mut Punctuated<T, P>) {
    if list.len() > 1 {
        trim_comma(list);
    }
}

/// Turns `{ expr }` into `expr`.
fn remove_braces(expr: &mut Expr) {
    while let Expr::Block(block) = expr
        && block.label.is_none()
        && block.attrs.is_empty()
    {
        *expr = match block.block.stmts.as_slice() {
            [Stmt::Expr(inner, None)] => inner.clone(),
            [Stmt::Macro(call)] if call.semi_token.is_none() => {
                Expr::Macro(syn::ExprMacro { attrs: call.attrs.clone(), mac: call.mac.clone() })
            }
            _ => return,
        };
    }
}

fn canonical_text(node: &impl ToTokens) -> String {
    let mut text = String::new();
    write_tokens(node.to_token_stream(), &mut text);
    text
}

impl VisitMut for Normalize {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        match expr {
            Expr::Call(call) => trim_comma(&mut call.args),
            Expr::MethodCall(call) => trim_comma(&mut call.args),
            Expr::Tuple(tuple) => trim_tuple_comma(&mut tuple.elems),
            Expr::Paren(outer) if matches!(*outer.expr, Expr::Paren(_)) => {
                *expr = (*outer.expr).clone();
            }
            Expr::Closure(closure) => {
                trim_comma(&mut closure.inputs);
                remove_braces(&mut closure.body);
            }
            Expr::Match(choice) => {
                for arm in &mut choice.arms {
                    remove_braces(&mut arm.body);
                    arm.comma = Some(<Token![,]>::default());
                }
            }
            _ => {}
        }
    }

    fn visit_pat_mut(&mut self, pattern: &mut Pat) {
        visit_mut::visit_pat_mut(self, pattern);
        match pattern {
            Pat::Or(alternatives) => alternatives.leading_vert = None,
            Pat::Tuple(tuple) => trim_tuple_comma(&mut tuple.elems),
            Pat::TupleStruct(tuple) => trim_comma(&mut tuple.elems),
            _ => {}
        }
    }

    fn visit_type_mut(&mut self, ty: &mut Type) {
        visit_mut::visit_type_mut(self, ty);
        if let Type::Tuple(tuple) = ty {
            trim_tuple_comma(&mut tuple.elems);
        }
    }

    fn visit_signature_mut(&mut self, signature: &mut syn::Signature) {
        visit_mut::visit_signature_mut(self, signature);
        trim_comma(&mut signature.inputs);
    }

    fn visit_fields_unnamed_mut(&mut self, fields: &mut syn::FieldsUnnamed) {
        visit_mut::visit_fields_unnamed_mut(self, fields);
        trim_comma(&mut fields.unnamed);
    }

    fn visit_where_clause_mut(&mut self, clause: &mut syn::WhereClause) {
        visit_mut::visit_where_clause_mut(self, clause);
        trim_comma(&mut clause.predicates);
    }

    fn visit_use_group_mut(&mut self, group: &mut UseGroup) {
        visit_mut::visit_use_group_mut(self, group);
        let mut names: Vec<_> = group.items.iter().cloned().collect();
        names.sort_by_cached_key(canonical_text);
        group.items = names.into_iter().collect();
    }

    fn visit_block_mut(&mut self, block: &mut Block) {
        visit_mut::visit_block_mut(self, block);
        let is_use = |stmt: &Stmt| matches!(stmt, Stmt::Item(Item::Use(_)));
        for imports in block.stmts.chunk_by_mut(|a, b| is_use(a) && is_use(b)) {
            imports.sort_by_cached_key(canonical_text);
        }
        if let Some(Stmt::Expr(Expr::Return(_) | Expr::Break(_) | Expr::Continue(_), semicolon)) =
            block.stmts.last_mut()
        {
            *semicolon = None;
        }
    }

    /// `rustfmt` treats a macro call as a function call where its input reads as one.
    fn visit_macro_mut(&mut self, call: &mut syn::Macro) {
        if let Ok(mut exprs) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        {
            exprs.iter_mut().for_each(|expr| self.visit_expr_mut(expr));
            trim_comma(&mut exprs);
            call.tokens = exprs.into_token_stream();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fingerprint(options: &str, function: &str) -> String {
        let options = Options::parse(options.parse().unwrap()).unwrap();
        of(&syn::parse_str(function).unwrap(), &options)
    }

    fn body(code: &str) -> String {
        fingerprint("", &format!("fn f() {{ {code} }}"))
    }

    #[test]
    fn the_hash_is_fnv1a() {
        assert_eq!(fnv1a("a"), 0xd228_cb69_6f1a_8caf_7891_2b70_4e4a_8964);
    }

    #[test]
    fn layout_and_comments_leave_the_fingerprint_alone() {
        for (before, after) in [
            ("let x=-1;", "let x = -1; // why\n /* and how */"),
            ("/// One.\nfn g() {}", "/// Two.\nfn g() { //! Three.\n }"),
            ("g(a); x.h(a, b)", "g(a,); x.h(a, b,)"),
            ("(a, b); [a]; S { a }", "(a, b,); [a,]; S { a, }"),
            ("let (S(a), b): (A, B<C>);", "let (S(a,), b,): (A, B<C,>,);"),
            ("g(|x| x + 1)", "g(|x,| { x + 1 })"),
            ("match x { A | B => m!(1), C => {}, }", "match x { | A | B => { m!(1) } C => {} }"),
            ("match x { A => return, }", "match x { A => { return; } }"),
            ("format!(\"{}\", g(|x| x))", "format!(\"{}\", g(|x| { x },),)"),
            ("json!({\"a\": [1]})", "json!({ \"a\": [1,], })"),
            ("use b::{y, x}; use a;", "use a; use b::{x, y};"),
            ("((a + b)) * c", "(a + b) * c"),
        ] {
            assert_eq!(body(before), body(after), "{before}");
        }
        assert_eq!(
            fingerprint("", "fn f<T>(a: T) where T: A {}"),
            fingerprint("", "fn f<T,>(a: T,) where T: A, {}")
        );
    }

    #[test]
    fn durations_leave_the_fingerprint_alone() {
        for options in
            [r#"ttl = "1m""#, "ttl = TTL", "stale_if_error = A, stale_while_revalidate = B"]
        {
            assert_eq!(fingerprint(options, "fn f() {}"), fingerprint("", "fn f() {}"));
        }
    }

    #[test]
    fn every_edit_changes_the_fingerprint() {
        for (before, after) in [
            ("1", "2"),
            ("\"a b\"", "\"a  b\""),
            ("(a,)", "(a)"),
            ("json!({\"a\": (1,)})", "json!({\"a\": (1)})"),
            ("a && b", "a & &b"),
            ("(a + b) * c", "a + b * c"),
            ("g(|| { a })", "g(|| { a; })"),
            ("a(); b();", "b(); a();"),
        ] {
            assert_ne!(body(before), body(after), "{before}");
        }
        assert_ne!(
            fingerprint("", "fn f(a: u8, b: u8) {}"),
            fingerprint("", "fn f(b: u8, a: u8) {}")
        );
        assert_ne!(fingerprint("key(a)", "fn f() {}"), fingerprint("key(b)", "fn f() {}"));
        assert_ne!(fingerprint("key(a)", "fn f() {}"), fingerprint("tags(a)", "fn f() {}"));
        assert_ne!(
            fingerprint("skip(a)", "fn f(a: u8, b: u8) {}"),
            fingerprint("skip(b)", "fn f(a: u8, b: u8) {}")
        );
    }
}
