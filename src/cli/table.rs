//! Tables, aligned as kubectl does it.

use std::fmt::Write;

use anstyle::Style;

/// The spaces between two columns.
const GAP: usize = 3;

pub struct TableCell {
    pub text: String,
    pub style: Style,
}

impl TableCell {
    pub fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            style: Style::new(),
        }
    }

    fn width(&self) -> usize {
        self.text.chars().count()
    }
}

/// The text without control characters, so that a message from a cluster cannot send escape
/// sequences to the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The rows under their header. The last column is not padded, since it may be long.
pub fn aligned(header: &[impl AsRef<str>], mut rows: Vec<Vec<TableCell>>) -> String {
    let titles = header.iter().map(|title| TableCell::plain(title.as_ref()));
    rows.insert(0, titles.collect());
    let mut widths = Vec::new();
    for column in 0..header.len() - 1 {
        let widest = rows.iter().map(|row| row[column].width()).max();
        widths.push(widest.unwrap_or_default() + GAP);
    }
    widths.push(0);

    let mut table = String::new();
    for row in &rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            let style = cell.style;
            let padding = " ".repeat(width.saturating_sub(cell.width()));
            // Writing to a String cannot fail.
            write!(line, "{style}{}{style:#}{padding}", harmless(&cell.text)).ok();
        }
        table.push_str(line.trim_end());
        table.push('\n');
    }
    table
}
