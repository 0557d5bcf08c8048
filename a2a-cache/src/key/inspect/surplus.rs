//! Matches what `Debug` and `Hash` show of a value against what its `Serialize` wrote.
//!
//! Each string, number and name that they show uses up one that was written. Whatever finds no match
//! is a surplus. This is an estimate, since serde's attributes change names and forms.

use std::collections::{HashMap, HashSet};
use std::hash::{Hash, Hasher};

use super::Outline;
use super::debug_text::{Token, tokens};
use super::mask::is_mask;
use super::outline::A2A_PART;
use super::plain::paths;
use super::traits::{HashFn, HashSink};

/// Longer texts are neither an enum's tag nor something that `Debug` prints without quotes.
const MAX_NAME_BYTES: usize = 64;
const JSON_VARIANTS: [&str; 6] = ["Null", "Bool", "Number", "String", "Array", "Object"];
/// What `skip_serializing_if` usually leaves out.
const DEFAULTS: [&str; 5] = ["None", "\"\"", "0", "0.0", "false"];

/// A multiset.
struct Bag<T>(HashMap<T, usize>);

impl<T: Hash + Eq> Bag<T> {
    fn of(items: impl IntoIterator<Item = T>) -> Self {
        let mut counts = HashMap::new();
        items.into_iter().for_each(|item| *counts.entry(item).or_default() += 1);
        Self(counts)
    }

    fn take<Q: Hash + Eq + ?Sized>(&mut self, item: &Q) -> bool
    where
        T: std::borrow::Borrow<Q>,
    {
        self.0.get_mut(item).is_some_and(take_one)
    }

    fn len(&self) -> usize {
        self.0.values().sum()
    }
}

fn take_one(count: &mut usize) -> bool {
    count.checked_sub(1).map(|left| *count = left).is_some()
}

/// What `Debug` prints beyond what was written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Printed {
    /// A value or a variant.
    pub more: bool,
    /// A mask, for something that was not written either.
    pub mask: bool,
    /// The `..` of `finish_non_exhaustive`, for something that was not written either.
    pub ellipsis: bool,
    /// Whether it seems to leave out some of a field that was not written.
    pub omission: Option<Omission>,
}

/// How a `Debug` leaves out something that was not written either.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Omission {
    /// It prints only a name, such as `Token`, for a field that may hold more.
    BareName,
    /// It prints too little to explain a struct's size.
    Bytes,
    /// It lacks a field with `skip_serializing_if`, so it is hand-written, and sizes can't check it.
    Field,
}

/// A name without what `rename_all` changes.
fn fold(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// The names that `Debug` may print for what was written.
fn names(outline: &Outline) -> HashSet<String> {
    let types = outline.types.iter().flat_map(|name| paths(name));
    let mut names: Vec<_> = types.filter_map(|path| path.rsplit("::").next()).collect();
    if names.contains(&"Value") {
        names.extend(JSON_VARIANTS);
    }
    names.extend(outline.structs.iter().chain(&outline.variants).chain(&["Some"]));
    // A tag is written as a text, which may have a prefix: `User` is `"ROLE_USER"`.
    for text in outline.texts.iter().filter(|text| text.len() <= MAX_NAME_BYTES) {
        names.push(text);
        names.extend(text.match_indices('_').map(|(start, _)| &text[start..]));
    }
    names.into_iter().map(fold).collect()
}

/// `text` without the insides of each `a2a::Part`, which the outline leaves out too.
fn without_parts(outline: &Outline, text: &str) -> String {
    let types = outline.types.iter().flat_map(|name| paths(name));
    let parts: HashSet<_> = types.filter(|path| path.ends_with("::Part")).collect();
    if parts != HashSet::from([A2A_PART]) {
        return text.to_owned();
    }
    let (mut kept, mut depth, mut before) = (String::new(), 0, text);
    for (token, rest) in tokens(text) {
        match token {
            Token::Punctuation(b'{') if depth > 0 => depth += 1,
            Token::Punctuation(b'}') if depth > 0 => depth -= 1,
            Token::Punctuation(b'{')
                if kept.ends_with("Part ") && rest.starts_with(" content: ") =>
            {
                depth = 1;
            }
            _ if depth == 0 => kept.push_str(&before[..before.len() - rest.len()]),
            _ => {}
        }
        before = rest;
    }
    kept
}

/// A value or a name in the text.
struct Word<'a> {
    text: &'a str,
    /// The name of the last field before it.
    field: Option<&'a str>,
    /// Whether no contents follow it in brackets.
    is_bare: bool,
}

/// The words in `text`, and the name of each field with the text that follows its token.
fn read(text: &str) -> (Vec<Word<'_>>, Vec<(&str, &str)>) {
    let (mut field, mut words, mut fields) = (None, Vec::new(), Vec::new());
    for (token, rest) in tokens(text) {
        match token {
            Token::Literal(text) => words.push(Word { text, field, is_bare: true }),
            Token::Punctuation(_) => {}
            Token::Bare(bare) => {
                let is_bare = !rest.starts_with(['(', '{']);
                for word in bare.split_whitespace() {
                    match word.strip_suffix(':') {
                        Some("") => {}
                        Some(name) if name.starts_with(|c: char| c.is_lowercase() || c == '_') => {
                            field = Some(name);
                            fields.push((name, rest));
                        }
                        key => words.push(Word { text: key.unwrap_or(word), field, is_bare }),
                    }
                }
            }
        }
    }
    (words, fields)
}

/// The most bytes of a struct that a value which prints as `word` is likely to take.
fn likely_size(word: &str) -> usize {
    match word {
        // An absent value can be of any type.
        "None" => 4096,
        "true" | "false" => 1,
        _ if word.parse::<f64>().is_ok() => size_of::<u64>(),
        _ => size_of::<String>(),
    }
}

/// The bytes that a field takes beyond its words, by the bracket that opens its value.
fn container_size(value: &str) -> usize {
    match value.bytes().next() {
        Some(b'(') => size_of::<usize>(),
        Some(b'[') => size_of::<Vec<u8>>(),
        Some(b'{') if !value.starts_with("{ ") => size_of::<HashMap<u8, u8>>(),
        _ => 0,
    }
}

/// Whether a word stands for a secret. It has lost any square brackets, which are punctuation.
fn is_mask_word(word: &str) -> bool {
    let is_type = word.starts_with(char::is_uppercase) && word.contains(char::is_lowercase);
    is_mask(word.trim_matches('"')) || (!is_type && is_mask(&format!("[{word}]")))
}

/// What was written, and has not been seen printed yet.
struct Unprinted<'a> {
    texts: Bag<String>,
    scalars: Bag<&'a str>,
    variants: Bag<String>,
}

impl<'a> Unprinted<'a> {
    fn new(outline: &'a Outline) -> Self {
        Self {
            texts: Bag::of(outline.texts.iter().map(|text| format!("{text:?}"))),
            scalars: Bag::of(outline.scalars.iter().map(String::as_str)),
            variants: Bag::of(outline.variants.iter().map(|variant| fold(variant))),
        }
    }

    fn take(&mut self, word: &str) -> bool {
        self.texts.take(word)
            || self.scalars.take(word)
            // Ids, dates and addresses are written as texts, and printed without quotes.
            || (!is_mask_word(word) && self.texts.take(&format!("\"{word}\"")))
            || (word.starts_with(char::is_uppercase) && self.variants.take(&fold(word)))
    }
}

/// Whether `word` looks like a mask, and is a variant whose tag was written as a text.
fn is_mask_like_tag(outline: &Outline, word: &str) -> bool {
    let is_value = |at| outline.values.binary_search(&at).is_ok();
    let mut texts = outline.texts.iter().enumerate();
    is_mask_word(word) && texts.any(|(at, text)| !is_value(at) && text.eq_ignore_ascii_case(word))
}

pub(crate) fn printed(outline: &Outline, text: &str) -> Printed {
    let text = without_parts(outline, text);
    let (words, printed_fields) = read(&text);
    let names = names(outline);
    let fields: HashSet<_> = outline.fields.iter().map(|field| fold(field)).collect();
    let omitted: HashSet<_> = outline.omitted.iter().map(|field| fold(field)).collect();
    let is_unwritten =
        |field: &str| !fields.contains(&fold(field)) && !omitted.contains(&fold(field));
    let unwritten: Vec<_> = printed_fields.iter().filter(|(name, _)| is_unwritten(name)).collect();
    // Each omitted field that is not printed under its own name was renamed, or is left out.
    let shown: HashSet<_> = printed_fields.iter().map(|(name, _)| fold(name)).collect();
    let mut renamed = outline.omitted.iter().filter(|name| !shown.contains(&fold(name))).count();
    let lacks_field = renamed > unwritten.len();

    let has_other_form = |word: &str| {
        let is_duration = word.starts_with(char::is_numeric) && word.ends_with('s');
        (is_duration && names.contains("duration")) || outline.structs.contains(word)
    };
    let (mut unprinted, mut found) = (Unprinted::new(outline), Printed::default());
    let (mut unknown_names, mut masks, mut ellipses) = (0, 0, 0);
    let mut has_bare_name = false;
    let mut shown_bytes: usize = unwritten.iter().map(|(_, value)| container_size(value)).sum();
    for Word { text: word, field, is_bare } in words {
        let is_name = word.starts_with(char::is_uppercase) && word != "None";
        let is_default = DEFAULTS.contains(&word);
        let is_omitted = field.is_some_and(|field| omitted.contains(&fold(field)));
        let is_skipped = field.is_some_and(is_unwritten);
        if (is_omitted && is_default)
            || unprinted.take(word)
            || has_other_form(word)
            || (is_omitted && is_name && !is_mask_word(word))
            || (is_default && take_one(&mut renamed))
            || (is_name && !is_skipped && is_mask_like_tag(outline, word))
        {
            continue;
        }
        if is_mask_word(word) {
            masks += 1;
            found.mask |= field.is_some_and(|field| !fields.contains(&fold(field)));
        } else if matches!(word.trim_matches('"'), ".." | "..." | "_") {
            ellipses += 1;
        } else if !is_name {
            found.more = true;
            shown_bytes += likely_size(word);
        } else if !names.contains(&fold(word)) {
            unknown_names += 1;
            shown_bytes += 1;
            has_bare_name |= is_bare && is_skipped;
        }
    }
    // A variant that was written and not printed has been renamed.
    let has_unknown_name = unknown_names > unprinted.variants.len();
    // A skipped field may print no word at all, as an empty list does.
    found.more |= has_unknown_name || (outline.skipped_bytes > 0 && !unwritten.is_empty());
    let lacks_bytes = shown_bytes < outline.skipped_bytes;
    found.omission =
        if has_bare_name && has_unknown_name && (lacks_bytes || outline.has_unmeasured_struct) {
            Some(Omission::BareName)
        } else if lacks_bytes {
            Some(Omission::Bytes)
        } else {
            lacks_field.then_some(Omission::Field)
        };
    // A text that was written and not printed is taken to be the one behind a mask.
    let values = outline.values.iter().map(|at| format!("{:?}", outline.texts[*at]));
    let secrets = values.filter(|text| unprinted.texts.take(text)).count();
    found.mask |= masks > secrets;
    found.ellipsis = ellipses > secrets && !names.contains("mutex") && !names.contains("rwlock");
    found
}

/// What `Hash` writes beyond what was written.
#[derive(Clone, Copy, Default)]
pub(crate) struct Hashed {
    /// A value.
    pub more: bool,
    /// A variant, a length, or something that may be another form of a written text, as an id's bytes are.
    pub maybe_more: bool,
}

pub(crate) fn hashed<T: ?Sized>(outline: &Outline, value: &T, hash: HashFn<T>) -> Hashed {
    let mut matcher = Matcher::new(outline);
    hash(value, &mut matcher);
    let unhashed = outline.values.iter().map(|at| outline.texts[*at].as_bytes());
    let unhashed = unhashed.filter(|text| matcher.texts.take(*text));
    // A path is hashed one component at a time.
    let unhashed: usize = unhashed.map(|text| text.split(|b| b"/\\".contains(b)).count()).sum();
    Hashed {
        more: matcher.values > unhashed,
        maybe_more: matcher.values > 0 || matcher.has_other_tag,
    }
}

struct Matcher<'a> {
    texts: Bag<&'a [u8]>,
    integers: Bag<i128>,
    lengths: Bag<usize>,
    variants: usize,
    /// Whether the last write was of bytes, after which a `str` writes `0xFF`.
    after_bytes: bool,
    /// How many values found no match.
    values: usize,
    /// Whether a length or a discriminant found no match.
    has_other_tag: bool,
}

impl<'a> Matcher<'a> {
    fn new(outline: &'a Outline) -> Self {
        Self {
            texts: Bag::of(outline.texts.iter().map(String::as_bytes)),
            integers: Bag::of(outline.integers.iter().copied()),
            lengths: Bag::of(outline.lengths.iter().copied()),
            variants: outline.variants.len() + outline.options + outline.omitted.len(),
            after_bytes: false,
            values: 0,
            has_other_tag: false,
        }
    }

    fn integer(&mut self, value: i128) {
        self.after_bytes = false;
        self.values += usize::from(!self.integers.take(&value));
    }

    /// A slice of integers is hashed as its memory, which says neither their width nor their sign.
    fn take_integers(&mut self, bytes: &[u8]) -> bool {
        let mut widths =
            [8, 4, 2, 1].into_iter().filter(|width| bytes.len().is_multiple_of(*width));
        let has = |integer: &i128| self.integers.0.get(integer).is_some_and(|count| *count > 0);
        let found = widths.find_map(|width| {
            let read = |chunk: &[u8]| {
                let unsigned = chunk.iter().rev().fold(0, |sum, byte| sum << 8 | i128::from(*byte));
                [unsigned, unsigned - (1 << (8 * width))].into_iter().find(has)
            };
            bytes.chunks(width).map(read).collect::<Option<Vec<_>>>()
        });
        found.is_some_and(|integers| integers.iter().all(|integer| self.integers.take(integer)))
    }
}

macro_rules! integers {
    ($($method:ident $type:ty),*) => {$(
        fn $method(&mut self, value: $type) {
            self.integer(value.into());
        }
    )*};
}

impl HashSink for Matcher<'_> {}

impl Hasher for Matcher<'_> {
    integers!(write_i8 i8, write_i16 i16, write_i32 i32, write_i64 i64, write_i128 i128);
    integers!(write_u16 u16, write_u32 u32, write_u64 u64);

    fn write(&mut self, bytes: &[u8]) {
        self.after_bytes = true;
        self.values += usize::from(!self.texts.take(bytes) && !self.take_integers(bytes));
    }

    fn write_u8(&mut self, value: u8) {
        if !(std::mem::take(&mut self.after_bytes) && value == 0xFF) {
            self.integer(value.into());
        }
    }

    fn write_u128(&mut self, value: u128) {
        self.integer(value.cast_signed());
    }

    /// A length, or a number.
    fn write_usize(&mut self, value: usize) {
        if !self.lengths.take(&value) && !self.integers.take(&(value as i128)) {
            self.has_other_tag = true;
        }
    }

    /// A discriminant, or a number.
    fn write_isize(&mut self, value: isize) {
        if !take_one(&mut self.variants) && !self.integers.take(&(value as i128)) {
            self.has_other_tag = true;
        }
    }

    fn finish(&self) -> u64 {
        0
    }
}
