//! Tables, aligned as kubectl does it.

use anstyle::Style;

/// A cluster's words must not steer the terminal.
pub fn harmless(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// The last column is free, since it may be long.
pub fn aligned(header: &[impl AsRef<str>], mut lines: Vec<Vec<(String, Style)>>) -> String {
    lines.insert(
        0,
        header
            .iter()
            .map(|title| (title.as_ref().into(), Style::new()))
            .collect(),
    );
    let width = |column: usize| {
        lines
            .iter()
            .map(|line| line[column].0.chars().count())
            .max()
            .unwrap_or_default()
            + 3
    };
    let widths: Vec<_> = (0..header.len() - 1).map(width).chain([0]).collect();
    let cell = |((text, style), width): (&(String, Style), &usize)| {
        format!(
            "{style}{}{style:#}{}",
            harmless(text),
            " ".repeat(width.saturating_sub(text.chars().count()))
        )
    };
    lines
        .iter()
        .map(|line| {
            line.iter()
                .zip(&widths)
                .map(cell)
                .collect::<String>()
                .trim_end()
                .to_owned()
                + "\n"
        })
        .collect()
}
