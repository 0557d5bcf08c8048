//! The options inside `#[a2a_cached(…)]`.

use std::collections::BTreeMap;

use proc_macro2::{Span, TokenStream};
use syn::ext::IdentExt;
use syn::meta::ParseNestedMeta;
use syn::parse::{Parse, ParseStream, Parser};
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Ident, Lit, LitStr, Path, Result, Token, parenthesized, token};

use crate::duration::{self, Length, Ttl};

/// Every option, with the example that its error messages show.
const USAGE: [(&str, &str); 19] = [
    ("agent_id", r#"agent_id = "planner""#),
    ("ttl", r#"ttl = "10m""#),
    ("skip", "skip(self, llm)"),
    ("by_serde", "by_serde(request)"),
    ("key", "key(llm.model)"),
    ("tags", r#"tags("plans")"#),
    ("cache_if", "cache_if = |plan| !plan.is_empty()"),
    ("version", r#"version = "2""#),
    ("cache", "cache = self.cache"),
    ("stale_if_error", r#"stale_if_error = "1h""#),
    ("stale_while_revalidate", r#"stale_while_revalidate = "1m""#),
    ("detach", "detach"),
    ("refresh_ahead", r#"refresh_ahead = "1m""#),
    ("soft_timeout", r#"soft_timeout = "200ms""#),
    ("stream", "stream"),
    ("complete_if", "complete_if = |item| item.is_last()"),
    ("each", "each = texts"),
    ("chunk", "chunk = 100"),
    ("crate", "crate = path::to::a2a_cache"),
];

#[derive(Default)]
pub(crate) struct Options {
    pub agent_id: Option<Expr>,
    pub ttl: Option<Ttl>,
    pub skip: Vec<Ident>,
    pub by_serde: Vec<Ident>,
    pub key: Vec<Expr>,
    pub tags: Vec<Expr>,
    pub cache_if: Option<Expr>,
    pub version: Option<Expr>,
    pub cache: Option<Expr>,
    pub stale_if_error: Option<Length>,
    pub stale_while_revalidate: Option<Length>,
    pub detach: bool,
    pub refresh_ahead: Option<Length>,
    pub soft_timeout: Option<Length>,
    pub stream: bool,
    pub complete_if: Option<Expr>,
    pub each: Option<Ident>,
    pub chunk: Option<Expr>,
    /// Where each option that was given is written.
    pub spans: BTreeMap<&'static str, Span>,
    pub krate: Option<Path>,
}

impl Options {
    pub(crate) fn parse(tokens: TokenStream) -> Result<Self> {
        let mut options = Self::default();
        let parser = syn::meta::parser(|meta| {
            let Some(&(name, usage)) = USAGE.iter().find(|(name, _)| meta.path.is_ident(name))
            else {
                let names = USAGE.map(|(name, _)| format!("`{name}`")).join(", ");
                return Err(meta.error(format!("unknown option; write one of {names}")));
            };
            if options.spans.insert(name, meta.path.span()).is_some() {
                return Err(meta.error(format!("`{name}` is given twice; write it once")));
            }
            options.set(name, &Value { meta, usage })
        });
        parser.parse2(tokens)?;
        Ok(options)
    }

    fn set(&mut self, name: &str, value: &Value) -> Result<()> {
        match name {
            "agent_id" => self.agent_id = Some(value.string()?),
            "ttl" => self.ttl = Some(value.ttl()?),
            "skip" => self.skip = value.list(Ident::parse_any)?,
            "by_serde" => self.by_serde = value.list(Ident::parse_any)?,
            "key" => self.key = value.list(Expr::parse)?,
            "tags" => self.tags = value.list(Expr::parse)?,
            "cache_if" => self.cache_if = Some(value.non_literal()?),
            "version" => self.version = Some(value.string()?),
            "cache" => self.cache = Some(value.non_literal()?),
            "stale_if_error" => self.stale_if_error = Some(value.stale_window()?),
            "stale_while_revalidate" => self.stale_while_revalidate = Some(value.stale_window()?),
            "detach" => self.detach = value.flag()?,
            "refresh_ahead" => self.refresh_ahead = Some(value.stale_window()?),
            "soft_timeout" => self.soft_timeout = Some(value.stale_window()?),
            "complete_if" => self.complete_if = Some(value.non_literal()?),
            "chunk" => self.chunk = Some(value.expr()?),
            "stream" => self.stream = value.flag()?,
            "each" => self.each = Some(value.name()?),
            _ => self.krate = Some(value.path()?),
        }
        Ok(())
    }
}

/// The name that `expr` is, if it is only that.
pub(crate) fn bare_name(expr: &Expr) -> Option<&Ident> {
    match expr {
        Expr::Group(group) => bare_name(&group.expr),
        Expr::Path(expr) => expr.path.get_ident(),
        _ => None,
    }
}

/// What follows an option's name.
struct Value<'a> {
    meta: ParseNestedMeta<'a>,
    usage: &'static str,
}

impl Value<'_> {
    fn usage_error(&self, tokens: impl quote::ToTokens) -> Error {
        Error::new_spanned(tokens, format!("write this option like `{}`", self.usage))
    }

    fn flag(&self) -> Result<bool> {
        let is_alone = self.meta.input.is_empty() || self.meta.input.peek(Token![,]);
        is_alone.then_some(true).ok_or_else(|| self.usage_error(&self.meta.path))
    }

    fn expr(&self) -> Result<Expr> {
        self.meta.value().and_then(Expr::parse).map_err(|_| self.usage_error(&self.meta.path))
    }

    fn list<T>(&self, item: fn(ParseStream) -> Result<T>) -> Result<Vec<T>> {
        if !self.meta.input.peek(token::Paren) {
            return Err(self.usage_error(&self.meta.path));
        }
        let content;
        parenthesized!(content in self.meta.input);
        let items = content.parse_terminated(item, Token![,]).map_err(|error| {
            Error::new(error.span(), format!("write this option like `{}`", self.usage))
        })?;
        Ok(items.into_iter().collect())
    }

    /// A string literal that isn't empty, or a constant.
    fn string(&self) -> Result<Expr> {
        match self.expr()? {
            Expr::Lit(ExprLit { lit, .. }) if !matches!(&lit, Lit::Str(s) if !s.value().is_empty()) => {
                Err(self.usage_error(lit))
            }
            expr => Ok(expr),
        }
    }

    /// Any expression but a literal, so that code written in quotes gets a clear error.
    fn non_literal(&self) -> Result<Expr> {
        match self.expr()? {
            Expr::Lit(literal) => Err(self.usage_error(literal)),
            expr => Ok(expr),
        }
    }

    fn name(&self) -> Result<Ident> {
        let expr = self.expr()?;
        bare_name(&expr).cloned().ok_or_else(|| self.usage_error(&expr))
    }

    fn path(&self) -> Result<Path> {
        match ungroup(self.expr()?) {
            Expr::Path(expr) => Ok(expr.path),
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) => text.parse(),
            other => Err(self.usage_error(other)),
        }
    }

    fn ttl(&self) -> Result<Ttl> {
        match ungroup(self.expr()?) {
            Expr::Lit(ExprLit { lit: Lit::Str(text), .. }) if text.value() == "never" => {
                Ok(Ttl::Never)
            }
            other => self.length(other, r#""30s", "10m", "1h 30m" or "never""#).map(Ttl::After),
        }
    }

    fn stale_window(&self) -> Result<Length> {
        self.length(ungroup(self.expr()?), r#""30s", "10m" or "1h 30m""#)
    }

    fn length(&self, expr: Expr, examples: &str) -> Result<Length> {
        let Expr::Lit(ExprLit { lit, .. }) = expr else {
            return Ok(Length::Constant(Box::new(expr)));
        };
        // A bare number is read as text, so that `10` gets the same error as `"10"`.
        let text = match lit {
            Lit::Str(text) => text,
            Lit::Int(n) if n.suffix().is_empty() => LitStr::new(n.base10_digits(), n.span()),
            Lit::Float(n) if n.suffix().is_empty() => LitStr::new(n.base10_digits(), n.span()),
            other => return Err(self.usage_error(other)),
        };
        duration::parse(&text, examples).map(Length::Literal)
    }
}

/// Looks through the invisible brackets around a `macro_rules!` fragment.
pub(crate) fn ungroup(expr: Expr) -> Expr {
    match expr {
        Expr::Group(group) => ungroup(*group.expr),
        other => other,
    }
}
