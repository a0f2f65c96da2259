//! What `--watch` shows: a bar for each stage of each set, and then the problems by their cause.

use std::collections::BTreeMap;

use anstyle::Style;
use jiff::Timestamp;

use super::FleetStatus;
use super::rows::{RowState, StatusRow};
use super::table::{self, StatusTable};
use crate::cli::some_of;
use crate::cli::table::harmless;

/// The room that is kept for each problem, up to half of the screen.
const PROBLEM_LINES: usize = 8;
const BAR_WIDTH: usize = 20;
const MAX_STAGE_LETTERS: usize = 16;
const NAMED_CLUSTERS: usize = 3;

/// The head of an AddonSet's block.
pub struct SetHeading {
    pub namespace: String,
    pub name: String,
    /// Its revision and its reason.
    pub summary: String,
    /// The names of its stages, in order.
    pub stages: Vec<String>,
    pub open_stage: Option<String>,
}

pub struct Line {
    pub text: String,
    /// The line has been true since then.
    pub since: Option<Timestamp>,
    pub style: Style,
}

impl Line {
    fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            since: None,
            style: Style::new(),
        }
    }
}

/// One set or one problem: a line, and those that belong under it.
pub type Block = Vec<Line>;

pub struct Screen {
    pub warnings: Vec<String>,
    /// Those that are not done come first.
    pub sets: Vec<Block>,
    pub problems: Vec<Block>,
}

impl Screen {
    pub fn new(status: &FleetStatus, table: &StatusTable) -> Self {
        let mut groups: BTreeMap<_, Vec<&StatusRow>> = BTreeMap::new();
        for row in &status.rows {
            groups.entry(table.group(row)).or_default().push(row);
        }
        let mut groups = Vec::from_iter(groups);
        groups.sort_by_key(|(_, rows)| rows[0].state);
        let set_block = |(name, rows): &(String, Vec<&StatusRow>)| {
            let is_its = |it: &&SetHeading| {
                rows[0].is_of_addon_set()
                    && (&it.namespace, &it.name) == (&rows[0].namespace, &rows[0].set)
            };
            set_block(name, rows, status.headings.iter().find(is_its))
        };
        let problem_block = |alike: Vec<&StatusRow>| {
            let first = alike[0];
            let clusters: Vec<_> = alike.iter().map(|row| &row.cluster).collect();
            let place = match some_of(&clusters, NAMED_CLUSTERS) {
                none if none.is_empty() => none,
                names => format!(" on {names}"),
            };
            let head = Line {
                text: format!("{:?}: {}{place}", first.state, table.name(first)),
                since: alike.iter().filter_map(|row| row.since).min(),
                style: table.style(first.state),
            };
            vec![head, Line::plain(format!("  {}", first.message))]
        };
        Self {
            warnings: status.warnings.clone(),
            sets: groups.iter().map(set_block).collect(),
            problems: (table.by_cause(&status.rows).into_iter().map(problem_block)).collect(),
        }
    }

    /// At most `height` lines of at most `width` letters. Sets get half of them if there are problems.
    pub fn fitted(&self, width: usize, height: usize, now: Timestamp) -> Vec<String> {
        let warnings = self
            .warnings
            .iter()
            .map(|it| Line::plain(format!("warning: {it}")));
        let mut lines: Vec<_> = warnings.flat_map(|it| wrapped(&it, width, now)).collect();
        let problem_lines = self
            .problems
            .len()
            .saturating_mul(PROBLEM_LINES)
            .min(height / 2);
        for (blocks, limit) in [
            (&self.sets, height - problem_lines),
            (&self.problems, height),
        ] {
            for (index, block) in blocks.iter().enumerate() {
                let block: Vec<_> = block
                    .iter()
                    .flat_map(|it| wrapped(it, width, now))
                    .collect();
                // One line is kept for saying what is left out, and one for the gap.
                if lines.len() + block.len() + 2 > limit && index > 0 {
                    lines.push(format!("... and {} more", blocks.len() - index));
                    break;
                }
                lines.extend(block);
            }
            lines.push(String::new());
        }
        lines.truncate(height);
        lines
    }
}

fn set_block(name: &str, rows: &[&StatusRow], heading: Option<&SetHeading>) -> Block {
    let summary = heading.map_or("", |heading| &heading.summary);
    let mut lines = vec![Line::plain(format!("{name}  {summary}"))];
    let all = [String::new()];
    let stages = heading.map_or(&all[..], |heading| &heading.stages);
    let width = stages
        .iter()
        .map(|it| it.chars().count())
        .max()
        .unwrap_or_default();
    let width = width.min(MAX_STAGE_LETTERS);
    for stage in stages {
        let is_counted = |row: &&&StatusRow| row.stage == *stage && !row.is_about_a_whole_set();
        let members: Vec<_> = rows
            .iter()
            .filter(is_counted)
            .map(|row| row.state)
            .collect();
        let is_open = heading.is_some_and(|it| it.open_stage.as_ref() == Some(stage));
        if !members.is_empty() || is_open {
            let mark = if is_open { '>' } else { ' ' };
            lines.push(Line::plain(format!(
                "{mark} {stage:width$.width$} {}",
                bar(&members)
            )));
        }
    }
    lines
}

/// For example `[=====!!!............] 2/8, 1 failed, 5 outdated`. The states must be sorted.
fn bar(states: &[RowState]) -> String {
    let count = |wanted: fn(RowState) -> bool| states.iter().filter(|it| wanted(**it)).count();
    let total = states.len().max(1);
    let done = count(|state| state == RowState::Applied);
    let filled = "=".repeat(done * BAR_WIDTH / total);
    // A single failure among thousands still shows.
    let broken =
        "!".repeat((count(|state| state <= RowState::Unreachable) * BAR_WIDTH).div_ceil(total));
    let others = table::counts(states.iter().copied().filter(|it| *it != RowState::Applied));
    let gap = if others.is_empty() { "" } else { ", " };
    format!(
        "[{:.<BAR_WIDTH$.BAR_WIDTH$}] {done}/{}{gap}{others}",
        filled + &broken,
        states.len()
    )
}

/// A long line goes on in a few more. What is still too long loses its middle, since a message begins
/// with the cause and ends with the remedy.
fn wrapped(line: &Line, width: usize, now: Timestamp) -> Vec<String> {
    const FIRST_LINES: usize = 3;
    const LAST_LINES: usize = 2;
    let age = line
        .since
        .map(|since| format!(", for {}", table::age(Some(since), now)));
    let text = harmless(&line.text) + &age.unwrap_or_default();
    let mut pieces = vec![String::new()];
    for word in text.split_inclusive(' ') {
        let last = pieces.len() - 1;
        let is_full = pieces[last].chars().count() + word.trim_end().chars().count() > width;
        if is_full && !pieces[last].trim().is_empty() {
            pieces.push(format!("  {word}"));
        } else {
            pieces[last].push_str(word);
        }
    }
    let middle = FIRST_LINES..pieces.len().saturating_sub(LAST_LINES);
    if middle.len() > 1 {
        pieces.splice(middle, ["  ...".into()]);
    }
    let style = line.style;
    let paint = |piece: &String| format!("{style}{:.width$}{style:#}", piece.trim_end());
    pieces.iter().map(paint).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;

    #[test]
    fn five_thousand_clusters_fit_a_small_terminal() {
        let row = |number: usize| {
            let verdict = match number {
                0..49 => RowState::Applied.because(""),
                49 => RowState::Failed.because("a long\x1b[2J cause ".repeat(40) + "; the remedy"),
                50..90 => RowState::Unreachable.because(format!("cause {number}")),
                _ => RowState::Outdated.because("it waits"),
            };
            let verdict = verdict.since(Some(Timestamp::UNIX_EPOCH));
            StatusRow {
                stage: if number < 50 { "canary" } else { "rest" }.into(),
                ..StatusRow::of_set(
                    "AddonSet",
                    &Key::new("n", "cni"),
                    &format!("c{number}"),
                    verdict,
                )
            }
        };
        let mut status = FleetStatus::default();
        status.rows.extend((0..5000).map(row));
        status.rows.sort();
        status.headings.push(SetHeading {
            namespace: "n".into(),
            name: "cni".into(),
            summary: "revision abc: Halted".into(),
            stages: vec!["canary".into(), "rest".into()],
            open_stage: Some("canary".into()),
        });
        let now = Timestamp::from_second(300).unwrap();
        let table = StatusTable {
            colour: false,
            shows_namespaces: false,
            now,
        };
        let lines = Screen::new(&status, &table).fitted(80, 24, now);
        assert_eq!(
            lines[..5],
            [
                "addonset/cni  revision abc: Halted",
                "> canary [===================!] 49/50, 1 failed",
                "  rest   [!...................] 0/4950, 40 unreachable, 4910 outdated",
                "",
                "Failed: addonset/cni on c49, for 5m",
            ]
        );
        assert!(lines[8] == "  ..." && lines[10].ends_with("remedy"));
        assert!(lines.len() <= 24 && lines.iter().any(|line| line.starts_with("... and")));
        assert!(
            lines
                .iter()
                .all(|it| it.len() <= 80 && !it.contains('\x1b'))
        );
    }
}
