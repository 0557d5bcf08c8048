//! Text in columns.

/// The lines of a table. Its first `text_columns` are aligned left, and the others right.
pub fn lines(rows: &[Vec<String>], text_columns: usize) -> impl Iterator<Item = String> {
    let width = |at: usize| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    rows.iter().map(move |row| {
        let cells = row.iter().zip(&widths).enumerate().map(|(at, (cell, width))| {
            let padding = " ".repeat(width - cell.chars().count());
            if at < text_columns { cell.clone() + &padding } else { padding + cell }
        });
        cells.collect::<Vec<_>>().join("  ")
    })
}
