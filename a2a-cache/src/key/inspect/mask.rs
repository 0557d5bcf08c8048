//! Knows the texts that are written in place of a secret.

const MAX_BYTES: usize = 256;

/// These are masks on their own.
const WORDS: [&str; 3] = ["redacted", "masked", "censored"];
/// These are ordinary words too, and masks only in brackets. A `Mutex` that is held prints `<locked>`.
const BRACKETED: [&str; 10] = [
    "hidden",
    "secret",
    "sensitive",
    "filtered",
    "private",
    "protected",
    "omitted",
    "scrubbed",
    "locked",
    "borrowed",
];

/// Whether `text` is a mask with one word beside it at most, as in `Bearer ***`, and not a sentence.
pub(super) fn is_whole_mask(text: &str) -> bool {
    let is_word = |word: &&str| word.chars().all(char::is_alphabetic);
    is_mask(text) && text.split_whitespace().filter(is_word).count() <= 1
}

/// Whether `text` is or has something like `***`, `sk-****1234`, `xxxx`, `REDACTED` or `<hidden>`.
pub(super) fn is_mask(text: &str) -> bool {
    if text.len() > MAX_BYTES {
        return false;
    }
    let is_in = |list: &[&str], word: &str| list.iter().any(|mask| mask.eq_ignore_ascii_case(word));
    let brackets = text.split(['[', '<', '(']).skip(1);
    let mut bracketed = brackets.filter_map(|rest| rest.split(|c: char| !c.is_alphabetic()).next());
    let is_filler = |filler| text.len() >= 3 && text.chars().all(|c| c == filler);
    ['x', 'X', '#'].into_iter().any(is_filler)
        || ["***", "•••", "●●●"].iter().any(|run| text.contains(run))
        || is_in(&WORDS, text.trim_matches(|c: char| !c.is_alphanumeric()))
        || bracketed.any(|word| is_in(&WORDS, word) || is_in(&BRACKETED, word))
}
