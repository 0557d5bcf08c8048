//! Tables for people and JSON for scripts. No stored text reaches a terminal as a control character.

use std::fmt::Write as _;
use std::io::{self, BufWriter, Write as _};

use a2a_cache::command::util::table_lines;
use serde::Serialize;

use super::Failure;

/// Escapes controls, and what changes the direction of text, as JSON does. So JSON stays valid.
pub(super) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control()
            || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            _ = write!(safe, "\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Asks on stderr, and fails unless the next line of the input says yes.
pub(super) fn confirm(question: &str) -> Result<(), Failure> {
    eprint!("{} [y/N] ", printable(question));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    let is_yes = matches!(answer.trim().to_ascii_lowercase().as_str(), "y" | "yes");
    is_yes.then_some(()).ok_or(Failure::Declined)
}

pub(super) fn print(lines: impl IntoIterator<Item = String>) -> io::Result<()> {
    let mut stdout = BufWriter::new(io::stdout().lock());
    for line in lines {
        writeln!(stdout, "{}", printable(&line).trim_end())?;
    }
    stdout.flush()
}

#[derive(Clone, Copy)]
pub(super) struct Output {
    pub json: bool,
}

impl Output {
    pub(super) fn one(
        self,
        item: &impl Serialize,
        lines: impl IntoIterator<Item = String>,
    ) -> io::Result<()> {
        if self.json { print([serde_json::to_string(item)?]) } else { print(lines) }
    }

    pub(super) fn table<T: Serialize, const N: usize>(
        self,
        columns: [&str; N],
        items: &[T],
        cells: impl Fn(&T) -> [String; N],
    ) -> io::Result<()> {
        if self.json {
            return print(items.iter().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?);
        }
        let body =
            items.iter().map(|item| cells(item).iter().map(|cell| printable(cell)).collect());
        let rows: Vec<Vec<_>> =
            std::iter::once(columns.map(String::from).into()).chain(body).collect();
        print(table_lines(&rows, N))
    }
}
