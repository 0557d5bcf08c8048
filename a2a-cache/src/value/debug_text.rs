//! Prints a value with its `Debug`, and reads the text.

use std::any::Any;
use std::fmt::{self, Write};
use std::ptr;

use super::traits::DebugFn;

/// A field that `Serialize` skips may lead back to its owner, and then `Debug` never returns.
const MAX_STACK_BYTES: usize = 256 << 10;

/// What `debug` prints, in `limit` bytes at most.
pub(super) fn print(value: &dyn Any, debug: DebugFn, limit: usize) -> Option<String> {
    let mut page = Page { text: String::new(), limit };
    write!(page, "{}", fmt::from_fn(|out| debug(value, out))).ok()?;
    Some(page.text)
}

struct Page {
    text: String,
    limit: usize,
}

impl Write for Page {
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        // The page lies in the frame of `print`, and `piece` in this one.
        let stack = ptr::from_ref(self).addr().abs_diff(ptr::from_ref(&piece).addr());
        if stack > MAX_STACK_BYTES || self.text.len() + piece.len() > self.limit {
            return Err(fmt::Error);
        }
        self.text.push_str(piece);
        Ok(())
    }
}

/// Whether `text` has the `..` with which `finish_non_exhaustive` says that it leaves out a field.
pub(super) fn omits_a_field(text: &str) -> bool {
    tokens(text).any(|(token, rest)| matches!(token, Token::Bare(" .. ")) && rest.starts_with('}'))
}

/// A piece of the text. Together they are all of it.
#[derive(Clone, Copy)]
enum Token<'a> {
    /// A string or a character, with its quotes.
    Literal(&'a str),
    /// One of `()[]{},`.
    Punctuation(u8),
    /// Whatever lies between the others, such as ` user: Some`.
    Bare(&'a str),
}

/// Each token, with the text that follows it.
fn tokens(mut text: &str) -> impl Iterator<Item = (Token<'_>, &str)> {
    let is_punctuation = |byte| matches!(byte, b'(' | b')' | b'[' | b']' | b'{' | b'}' | b',');
    std::iter::from_fn(move || {
        let first = text.bytes().next()?;
        let (token, length) = if is_punctuation(first) {
            (Token::Punctuation(first), 1)
        } else if let Some(length) = literal_length(text) {
            (Token::Literal(&text[..length]), length)
        } else {
            let ends = |byte| is_punctuation(byte) || matches!(byte, b'"' | b'\'');
            let length = text.bytes().skip(1).position(ends).map_or(text.len(), |end| end + 1);
            (Token::Bare(&text[..length]), length)
        };
        text = &text[length..];
        Some((token, text))
    })
}

fn literal_length(text: &str) -> Option<usize> {
    if let Some(rest) = text.strip_prefix('\'') {
        let first = rest.chars().next()?;
        let length = if first == '\\' { 2 + rest.get(2..)?.find('\'')? } else { first.len_utf8() };
        return rest[length..].starts_with('\'').then_some(length + 2);
    }
    let rest = text.strip_prefix('"')?;
    let is_escaped = |end| rest[..end].bytes().rev().take_while(|b| *b == b'\\').count() % 2 == 1;
    rest.match_indices('"').find(|(end, _)| !is_escaped(*end)).map(|(end, _)| end + 2)
}

/// `text` with the entries of each map and set in order, since equal ones print in any.
pub(super) fn sorted(text: &str) -> Vec<u8> {
    // A struct's brace is followed by a space.
    let opens_map = |rest: &str| !rest.starts_with([' ', '}']);
    let mut out = Vec::new();
    // For each open bracket: where its entries start in `out`, if it is a map's.
    let mut open: Vec<Option<Vec<usize>>> = Vec::new();
    for (token, rest) in tokens(text) {
        match token {
            Token::Literal(piece) | Token::Bare(piece) => out.extend_from_slice(piece.as_bytes()),
            Token::Punctuation(b',') => {
                out.push(b',');
                if let Some(Some(starts)) = open.last_mut() {
                    starts.push(out.len());
                }
            }
            Token::Punctuation(bracket @ (b'(' | b'[' | b'{')) => {
                out.push(bracket);
                open.push((bracket == b'{' && opens_map(rest)).then(|| vec![out.len()]));
            }
            Token::Punctuation(bracket) => {
                if let Some(Some(starts)) = open.pop() {
                    sort_entries(&mut out, &starts);
                }
                out.push(bracket);
            }
        }
    }
    out
}

/// The entries lie at the end of `out`, with a comma before all but the first.
fn sort_entries(out: &mut Vec<u8>, starts: &[usize]) {
    let ends = starts[1..].iter().map(|next| next - 1).chain([out.len()]);
    let mut entries: Vec<_> =
        starts.iter().zip(ends).map(|(start, end)| out[*start..end].trim_ascii_start()).collect();
    entries.sort_unstable();
    let sorted = entries.join(&b',');
    out.truncate(starts[0]);
    out.extend(sorted);
}
