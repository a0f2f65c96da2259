//! Rows as text for people. The summary's length does not grow with the fleet.

use std::collections::BTreeMap;

use anstyle::{AnsiColor, Style};
use jiff::Timestamp;

use super::rows::{RowState, StatusRow};
use crate::api::provider_kubernetes::object;
use crate::cli::some_of;
use crate::cli::table::{self, TableCell};

const COLUMNS: [RowState; 6] = [
    RowState::Applied,
    RowState::Pending,
    RowState::Outdated,
    RowState::Failed,
    RowState::Unreachable,
    RowState::Paused,
];
const MAX_PROBLEMS: usize = 15;
/// How many of the clusters that share a problem are named.
const MAX_NAMED_CLUSTERS: usize = 3;

/// How rows are printed.
pub struct StatusTable {
    pub colour: bool,
    /// Whether each name has its namespace in front.
    pub shows_namespaces: bool,
    /// The time from which ages are counted back.
    pub now: Timestamp,
}

/// How many clusters of one set, or how many Objects, are in each state.
struct StateTotals {
    name: String,
    counts: BTreeMap<RowState, usize>,
}

/// For example `2 failed, 998 applied`. The states must be sorted.
pub fn counts(states: impl Iterator<Item = RowState>) -> String {
    let states: Vec<_> = states.collect();
    let groups = states.chunk_by(|one, other| one == other);
    groups
        .map(|group| format!("{} {:?}", group.len(), group[0]).to_lowercase())
        .collect::<Vec<_>>()
        .join(", ")
}

/// In its largest unit that gives at least 2, such as `90s` or `5d`.
pub fn age(since: Option<Timestamp>, now: Timestamp) -> String {
    let Some(seconds) = since.map(|since| now.duration_since(since).as_secs().max(0)) else {
        return "-".into();
    };
    let mut units = [(86_400, 'd'), (3600, 'h'), (60, 'm')].into_iter();
    let (length, unit) = units
        .find(|(length, _)| seconds >= 2 * length)
        .unwrap_or((1, 's'));
    format!("{}{unit}", seconds / length)
}

impl StatusTable {
    /// Every row.
    pub fn list(&self, rows: &[StatusRow]) -> String {
        let lines = rows
            .iter()
            .map(|row| self.line(row, &row.cluster, row.since));
        table::aligned(
            &["STATE", "NAME", "CLUSTER", "AGE", "MESSAGE"],
            lines.collect(),
        )
    }

    /// The problems, and then each set's counts.
    pub fn summary(&self, rows: &[StatusRow]) -> String {
        match self.problems(rows) {
            Some(problems) => format!("{problems}\n{}", self.totals(rows)),
            None => self.totals(rows),
        }
    }

    /// The rows that are neither applied nor unselected, with those that share a cause together.
    pub fn by_cause<'a>(&self, rows: &'a [StatusRow]) -> Vec<Vec<&'a StatusRow>> {
        let mut problems: BTreeMap<_, Vec<&StatusRow>> = BTreeMap::new();
        for row in rows.iter().filter(|row| row.state <= RowState::Paused) {
            let problem = (
                row.state,
                self.name(row),
                !row.cluster.is_empty(),
                &row.message,
            );
            problems.entry(problem).or_default().push(row);
        }
        problems.into_values().collect()
    }

    /// Each problem once, with the clusters that share it. `None` if there is none.
    fn problems(&self, rows: &[StatusRow]) -> Option<String> {
        let problems = self.by_cause(rows);
        if problems.is_empty() {
            return None;
        }
        let mut lines = Vec::new();
        for alike in problems.iter().take(MAX_PROBLEMS) {
            let clusters: Vec<_> = alike.iter().map(|row| &row.cluster).collect();
            let oldest = alike.iter().filter_map(|row| row.since).min();
            lines.push(self.line(alike[0], &some_of(&clusters, MAX_NAMED_CLUSTERS), oldest));
        }
        let shown = table::aligned(&["STATE", "NAME", "CLUSTERS", "AGE", "MESSAGE"], lines);
        Some(match problems.len().saturating_sub(MAX_PROBLEMS) {
            0 => shown,
            more => format!("{shown}... and {more} more; -o wide shows all\n"),
        })
    }

    fn line(&self, row: &StatusRow, clusters: &str, since: Option<Timestamp>) -> Vec<TableCell> {
        vec![
            self.coloured(format!("{:?}", row.state), row.state),
            TableCell::plain(self.name(row)),
            TableCell::plain(if clusters.is_empty() { "-" } else { clusters }),
            TableCell::plain(age(since, self.now)),
            TableCell::plain(&row.message),
        ]
    }

    /// A line for each set, one for all Objects, and one for all claims.
    fn totals(&self, rows: &[StatusRow]) -> String {
        // The rows are sorted by state, so the sets that come up first have the worst.
        let mut totals: Vec<StateTotals> = Vec::new();
        let mut indices = BTreeMap::new();
        for row in rows {
            let name = self.group(row);
            let index = *indices.entry(name.clone()).or_insert(totals.len());
            if index == totals.len() {
                totals.push(StateTotals {
                    name,
                    counts: BTreeMap::new(),
                });
            }
            // A row about a set as a whole gives the set a line, but is no cluster to count.
            if !row.is_about_a_whole_set() {
                *totals[index].counts.entry(row.state).or_default() += 1;
            }
        }
        let mut header = vec!["NAME".to_owned(), "TOTAL".to_owned()];
        header.extend(COLUMNS.map(|state| format!("{state:?}").to_uppercase()));
        let lines = totals.iter().map(|totals| self.totals_line(totals));
        table::aligned(&header, lines.collect())
    }

    fn totals_line(&self, StateTotals { name, counts }: &StateTotals) -> Vec<TableCell> {
        let total: usize = counts.values().sum();
        let mut cells = vec![TableCell::plain(name), TableCell::plain(total.to_string())];
        for state in COLUMNS {
            cells.push(match counts.get(&state) {
                Some(count) => self.coloured(count.to_string(), state),
                None => TableCell::plain("-"),
            });
        }
        cells
    }

    /// What the row is counted under.
    pub fn group(&self, row: &StatusRow) -> String {
        match (row.set.is_empty(), row.kind == object::KIND) {
            (false, _) => self.name(row),
            (true, true) => "(Objects)".into(),
            (true, false) => "(Claims)".into(),
        }
    }

    pub fn name(&self, row: &StatusRow) -> String {
        let name = if row.set.is_empty() {
            format!("{}/{}", row.kind.to_lowercase(), row.object)
        } else if row.is_of_addon_set() {
            format!("addonset/{}", row.set)
        } else {
            row.set.clone()
        };
        if self.shows_namespaces && !row.namespace.is_empty() {
            format!("{}/{name}", row.namespace)
        } else {
            name
        }
    }

    fn coloured(&self, text: String, state: RowState) -> TableCell {
        let style = self.style(state);
        TableCell { text, style }
    }

    pub fn style(&self, state: RowState) -> Style {
        match state {
            _ if !self.colour => Style::new(),
            RowState::Failed | RowState::Unreachable => AnsiColor::Red.on_default(),
            RowState::Outdated | RowState::Pending => AnsiColor::Yellow.on_default(),
            RowState::Applied => AnsiColor::Green.on_default(),
            RowState::Paused | RowState::NotSelected => Style::new(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_clusters_fit_a_screen_with_their_problems_first() {
        let row = |number: usize| {
            let (state, message) = match number {
                0..40 => (RowState::Unreachable, "silent".into()),
                40..70 => (RowState::Outdated, format!("its own\x1b[2Jcause {number}")),
                _ => (RowState::Applied, String::new()),
            };
            let verdict = state.because(message).since(Some(Timestamp::UNIX_EPOCH));
            let set = crate::api::Key::new("a", "cni");
            StatusRow::of_set(
                "ClusterResourceSet",
                &set,
                &format!("c{number:03}"),
                verdict,
            )
        };
        let text = StatusTable {
            colour: false,
            shows_namespaces: true,
            now: Timestamp::from_second(7200).unwrap(),
        }
        .summary(&(0..1000).map(row).collect::<Vec<_>>());
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            lines[1],
            "Unreachable a/cni c000, c001, c002 and 37 more 2h silent"
        );
        assert_eq!(
            lines[16..],
            [
                "... and 16 more; -o wide shows all",
                "",
                &lines[18],
                "a/cni 1000 930 - 30 - 40 -"
            ]
        );
        assert!(!text.contains('\x1b'));
    }
}
