//! The values of `ttl`, `stale_if_error` and `stale_while_revalidate`.

use std::time::Duration;

use syn::{Error, Expr, LitStr, Result};

pub(crate) enum Ttl {
    After(Length),
    Never,
}

/// A length of time, as the user wrote it.
pub(crate) enum Length {
    Literal(Duration),
    /// A constant expression. Only the compiler can check its type and value.
    Constant(Box<Expr>),
}

/// Reads a literal. An error suggests the `examples`.
pub(crate) fn parse(literal: &LitStr, examples: &str) -> Result<Duration> {
    let text = literal.value();
    let text = text.trim();
    let message = match humantime::parse_duration(text) {
        Ok(duration) if !duration.is_zero() => return Ok(duration),
        Err(_) if lacks_unit(text) => {
            format!(r#"the unit is missing; write "{text}s" for seconds or "{text}m" for minutes"#)
        }
        _ => format!("expected a duration above zero; write {examples}"),
    };
    Err(Error::new(literal.span(), message))
}

/// Whether `text` ends in a number, and would be a duration with a unit after it.
fn lacks_unit(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit())
        && humantime::parse_duration(&format!("{text}s")).is_ok()
}
