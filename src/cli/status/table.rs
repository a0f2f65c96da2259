//! Rows as text for people. The summary's length does not grow with the fleet.

use std::collections::BTreeMap;

use anstyle::AnsiColor;

use super::rows::{Row, State};
use crate::api::outfitter::addon_set;
use crate::cli::{some_of, table};

const COLUMNS: [State; 6] = [
    State::Applied,
    State::Pending,
    State::Outdated,
    State::Failed,
    State::Unreachable,
    State::Paused,
];
const MAX_PROBLEMS: usize = 15;
/// How many of the clusters that share a problem are named.
const NAMED: usize = 3;

type Cell = (String, Option<State>);

pub struct Style {
    pub colour: bool,
    pub namespaces: bool,
}

/// For example `2 failed, 998 applied`.
pub fn counts(rows: &[Row]) -> String {
    let groups = rows.chunk_by(|one, other| one.state == other.state);
    groups
        .map(|group| format!("{} {:?}", group.len(), group[0].state).to_lowercase())
        .collect::<Vec<_>>()
        .join(", ")
}

impl Style {
    /// Every row.
    pub fn list(&self, rows: &[Row]) -> String {
        self.problems(rows.iter().map(|row| (row, row.cluster.clone())), "CLUSTER")
    }

    /// The problems, each once with the clusters that share it, and then each set's counts.
    pub fn summary(&self, rows: &[Row]) -> String {
        let mut shared: BTreeMap<_, Vec<&Row>> = BTreeMap::new();
        for row in rows.iter().filter(|row| !row.state.is_final()) {
            shared
                .entry((row.state, self.name(row), &row.message))
                .or_default()
                .push(row);
        }
        let clusters = |rows: &[&Row]| {
            some_of(
                &rows.iter().map(|row| &row.cluster).collect::<Vec<_>>(),
                NAMED,
            )
        };
        let mut sections = Vec::new();
        if !shared.is_empty() {
            let shown = self.problems(
                shared
                    .values()
                    .take(MAX_PROBLEMS)
                    .map(|rows| (rows[0], clusters(rows))),
                "CLUSTERS",
            );
            sections.push(match shared.len().saturating_sub(MAX_PROBLEMS) {
                0 => shown,
                more => format!("{shown}... and {more} more; -o wide shows all\n"),
            });
        }
        sections.push(self.totals(rows));
        sections.join("\n")
    }

    fn problems<'r>(
        &self,
        rows: impl Iterator<Item = (&'r Row, String)>,
        clusters: &str,
    ) -> String {
        let line = |(row, clusters): (&Row, String)| {
            let clusters = if clusters.is_empty() {
                "-".into()
            } else {
                clusters
            };
            vec![
                (format!("{:?}", row.state), Some(row.state)),
                (self.name(row), None),
                (clusters, None),
                (row.message.clone(), None),
            ]
        };
        self.table(
            &["STATE", "NAME", clusters, "MESSAGE"].map(String::from),
            rows.map(line).collect(),
        )
    }

    /// A line for each set, and one for all Objects.
    fn totals(&self, rows: &[Row]) -> String {
        // The rows are sorted by state, so the lines that come up first have the worst.
        let mut lines: Vec<(String, BTreeMap<State, usize>)> = Vec::new();
        let mut places = BTreeMap::new();
        for row in rows {
            let name = if row.set.is_empty() {
                "(Objects)".into()
            } else {
                self.name(row)
            };
            let place = *places.entry(name.clone()).or_insert_with(|| {
                lines.push((name, BTreeMap::new()));
                lines.len() - 1
            });
            *lines[place].1.entry(row.state).or_default() += usize::from(!row.cluster.is_empty());
        }
        let line = |(name, counts): (String, BTreeMap<State, usize>)| {
            let cell = |state| {
                counts
                    .get(&state)
                    .filter(|count| **count > 0)
                    .map_or(("-".into(), None), |count| (count.to_string(), Some(state)))
            };
            [
                (name, None),
                (counts.values().sum::<usize>().to_string(), None),
            ]
            .into_iter()
            .chain(COLUMNS.map(cell))
            .collect()
        };
        let header = ["NAME".into(), "TOTAL".into()]
            .into_iter()
            .chain(COLUMNS.map(|state| format!("{state:?}").to_uppercase()));
        self.table(
            &header.collect::<Vec<_>>(),
            lines.into_iter().map(line).collect(),
        )
    }

    fn name(&self, row: &Row) -> String {
        let namespace = if self.namespaces && !row.namespace.is_empty() {
            format!("{}/", row.namespace)
        } else {
            String::new()
        };
        match row.kind {
            _ if row.set.is_empty() => format!("{namespace}object/{}", row.object),
            addon_set::KIND => format!("{namespace}addonset/{}", row.set),
            _ => format!("{namespace}{}", row.set),
        }
    }

    fn table(&self, header: &[String], lines: Vec<Vec<Cell>>) -> String {
        let painted = |line: Vec<Cell>| {
            line.into_iter()
                .map(|(text, state)| (text, self.paint(state)))
                .collect()
        };
        table::aligned(header, lines.into_iter().map(painted).collect())
    }

    fn paint(&self, state: Option<State>) -> anstyle::Style {
        match state.filter(|_| self.colour) {
            Some(State::Failed | State::Unreachable) => AnsiColor::Red.on_default(),
            Some(State::Outdated | State::Pending) => AnsiColor::Yellow.on_default(),
            Some(State::Applied) => AnsiColor::Green.on_default(),
            Some(State::Paused | State::NotSelected) | None => anstyle::Style::new(),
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
                0..40 => (State::Unreachable, "silent".into()),
                40..70 => (State::Outdated, format!("its own\x1b[2Jcause {number}")),
                _ => (State::Applied, String::new()),
            };
            Row {
                kind: "ClusterResourceSet",
                state,
                namespace: "a".into(),
                set: "cni".into(),
                object: String::new(),
                cluster: format!("c{number:03}"),
                message,
            }
        };
        let text = Style {
            colour: false,
            namespaces: true,
        }
        .summary(&(0..1000).map(row).collect::<Vec<_>>());
        let lines: Vec<_> = text
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            lines[1],
            "Unreachable a/cni c000, c001, c002 and 37 more silent"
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
