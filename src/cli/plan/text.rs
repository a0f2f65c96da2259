//! The plan as text, for people.

use anstyle::{AnsiColor, Style};

use super::report::{ClusterNames, PlanReport, PlannedAction, PlannedChange, SetReport};
use crate::api::Key;
use crate::cli::{counted, some_of, table};

/// How many clusters an abridged list names.
const NAMED_CLUSTERS: usize = 10;
/// How many lines an abridged diff has.
const DIFF_LINES: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// No object and no cluster is named.
    Counts,
    Abridged,
    Full,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Palette {
    Plain,
    Coloured,
}

pub fn render(report: &PlanReport, length: Length, palette: Palette) -> String {
    let mut page = PlanText {
        lines: Vec::new(),
        length,
        palette,
    };
    for ((key, kind), set) in &report.sets {
        page.add_set(key, kind, set);
    }
    for (cause, clusters) in &report.unreachable {
        let line = format!(
            "Unreachable, so not tried: {} ({cause})",
            page.names(clusters)
        );
        page.lines
            .push(page.paint(&line, AnsiColor::Yellow.on_default()));
    }
    if !report.paused.is_empty() {
        page.lines.push(format!(
            "Paused, so not tried: {}",
            page.names(&report.paused)
        ));
    }
    page.lines.push(summary(report));
    page.lines.join("\n") + "\n"
}

struct PlanText {
    lines: Vec<String>,
    length: Length,
    palette: Palette,
}

impl PlanText {
    fn add_set(&mut self, key: &Key, kind: &str, set: &SetReport) {
        let revision = set
            .revision
            .as_ref()
            .map(|id| format!(", revision {id}"))
            .unwrap_or_default();
        let heading = format!(
            "{kind} {key}: {}{revision}",
            counted(set.selected, "cluster")
        );
        self.lines.push(self.paint(&heading, Style::new().bold()));
        for (verb, clusters) in [("gains", &set.gained), ("loses", &set.lost)] {
            if !clusters.is_empty() {
                self.lines
                    .push(format!("  {verb} {}", self.names(clusters)));
            }
        }
        self.lines
            .extend(set.notes().iter().map(|note| format!("  note: {note}")));
        if self.length == Length::Counts {
            self.lines
                .push(format!("  {}", counts(|action| set.count(action))));
        } else {
            for (change, clusters) in set.changes.iter().chain(&set.spared) {
                self.add_change(change, clusters);
            }
        }
        self.lines.push(String::new());
    }

    fn add_change(&mut self, change: &PlannedChange, clusters: &ClusterNames) {
        let subject = format!("{} {} {}", change.action.word(), change.kind, change.key);
        let heading = format!("  {} on {}", subject.trim_end(), self.names(clusters));
        self.lines.push(String::new());
        self.lines.push(self.paint(&heading, Style::new().bold()));

        let shown = self.limit(DIFF_LINES);
        for line in change.lines.iter().take(shown) {
            let style = match line.get(..2) {
                Some("+ ") => AnsiColor::Green.on_default(),
                Some("- ") => AnsiColor::Red.on_default(),
                _ => Style::new(),
            };
            self.lines.push(format!("    {}", self.paint(line, style)));
        }
        if let hidden @ 1.. = change.lines.len().saturating_sub(shown) {
            self.lines.push(format!(
                "    ... and {hidden} more lines; -o wide shows all"
            ));
        }
    }

    fn limit(&self, abridged: usize) -> usize {
        match self.length {
            Length::Counts | Length::Abridged => abridged,
            Length::Full => usize::MAX,
        }
    }

    fn names(&self, clusters: &ClusterNames) -> String {
        if self.length == Length::Counts {
            return counted(clusters.len(), "cluster");
        }
        some_of(&Vec::from_iter(clusters), self.limit(NAMED_CLUSTERS))
    }

    fn paint(&self, text: &str, style: Style) -> String {
        let style = if self.palette == Palette::Coloured {
            style
        } else {
            Style::new()
        };
        format!("{style}{}{style:#}", table::harmless(text))
    }
}

fn summary(report: &PlanReport) -> String {
    let tried = counted(report.tried, "cluster");
    if !report.has_changes() {
        return format!("No changes on {tried}.");
    }
    format!("On {tried}: {}.", counts(|action| report.count(action)))
}

fn counts(count: impl Fn(PlannedAction) -> usize) -> String {
    let errors = match count(PlannedAction::Error) {
        0 => String::new(),
        count => format!(", {}", counted(count, "error")),
    };
    format!(
        "{} to create, {} to change, {} to recreate, {} to delete{errors}",
        count(PlannedAction::Create),
        count(PlannedAction::Change),
        count(PlannedAction::Recreate),
        count(PlannedAction::Delete),
    )
}
