//! Markdown tables, printed a row at a time.

/// A table whose header has been printed.
pub struct Table {
    widths: Vec<usize>,
}

impl Table {
    /// Prints the title and the header. Pad a heading to widen its column.
    #[must_use]
    pub fn new(title: &str, header: &[&str]) -> Self {
        let table = Self { widths: header.iter().map(|heading| heading.chars().count()).collect() };
        println!("\n{title}\n");
        table.row(header);
        table.row(&table.widths.iter().map(|width| "-".repeat(*width)).collect::<Vec<_>>());
        table
    }

    /// Prints a row.
    pub fn row(&self, cells: &[impl AsRef<str>]) {
        for (cell, width) in cells.iter().zip(&self.widths) {
            print!("| {:<width$} ", cell.as_ref());
        }
        println!("|");
    }
}
