//! The plan for the whole fleet. Its length grows with what differs, and not with the number of clusters.

use std::collections::{BTreeMap, BTreeSet};

use anstyle::{AnsiColor, Style};
use serde::Serialize;
use serde_json::{Value, json};

use super::diff;
use super::forecast::{Effects, Forecast, Outcome};
use super::world::{Draft, Set, World};
use crate::api::{Key, TargetId};
use crate::apply::Effect;
use crate::cli::{counted, some_of, table};
use crate::controllers::sets::addon_sets::{dependencies, is_over_half, short_name};

/// How much is shown without `-o wide`.
const NAMED: usize = 10;
const DIFF_LINES: usize = 40;

type Clusters = BTreeSet<String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Action {
    Error,
    Delete,
    Recreate,
    Change,
    Create,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Change {
    action: Action,
    /// Empty if an error is about the whole set.
    kind: String,
    key: Key,
    /// The diff, or the cause of an error.
    lines: Vec<String>,
}

struct SetReport {
    revision: Option<String>,
    notes: Vec<String>,
    /// How many clusters may lose the set without an approval.
    max_removals: usize,
    withdrawals: usize,
    selected: usize,
    gained: Clusters,
    lost: Clusters,
    changes: BTreeMap<Change, Clusters>,
}

#[derive(Default)]
pub struct Report {
    sets: BTreeMap<(Key, &'static str), SetReport>,
    has_namespaces: bool,
    tried: usize,
    paused: Clusters,
    /// By cause.
    unreachable: BTreeMap<String, Clusters>,
    has_untried_changes: bool,
}

impl Report {
    pub fn new(worlds: &[World]) -> Self {
        let planned = worlds.iter().flat_map(|world| {
            world
                .sets
                .iter()
                .filter(|set| set.is_planned)
                .map(move |set| (world, set))
        });
        let sets = planned
            .map(|(world, set)| ((set.key.clone(), set.kind()), SetReport::new(world, set)))
            .collect();
        Self {
            sets,
            has_namespaces: worlds.len() > 1,
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        Forecast {
            place: (target, _),
            outcome,
            is_behind,
        }: Forecast<'_>,
    ) {
        let prefix = if self.has_namespaces {
            format!("{}/", target.key().namespace)
        } else {
            String::new()
        };
        let name = prefix + &short_name(target);
        match outcome {
            Outcome::Tried(sets) => {
                self.tried += 1;
                for (set, had, effects) in sets {
                    self.sets
                        .entry((set.key.clone(), set.kind()))
                        .and_modify(|report| report.add(target, had, effects));
                }
                return;
            }
            Outcome::Paused => self.paused.insert(name),
            Outcome::Unreachable(cause) => self.unreachable.entry(cause).or_default().insert(name),
        };
        self.has_untried_changes |= is_behind;
    }

    pub fn has_changes(&self) -> bool {
        self.has_untried_changes
            || self
                .sets
                .values()
                .any(|it| !(it.changes.is_empty() && it.gained.is_empty() && it.lost.is_empty()))
    }

    /// Why the plan is no answer.
    pub fn problem(&self) -> Option<&'static str> {
        if self.count(Action::Error) > 0 {
            Some("not everything could be applied")
        } else {
            (self.tried == 0 && !self.unreachable.is_empty()).then_some("no cluster could be asked")
        }
    }

    fn count(&self, action: Action) -> usize {
        let changes = self.sets.values().flat_map(|set| &set.changes);
        changes
            .filter(|(change, _)| change.action == action)
            .map(|(_, clusters)| clusters.len())
            .sum()
    }

    /// This is the output of `-o json`: fields may be added, and none may change.
    pub fn json(&self) -> Value {
        let change = |(
            Change {
                action,
                kind,
                key,
                lines,
            },
            clusters,
        ): (&Change, &Clusters)| {
            let detail = if *action == Action::Error {
                "message"
            } else {
                "diff"
            };
            json!({"action": action, "kind": kind, "namespace": key.namespace, "name": key.name, detail: lines.join("\n"), "clusters": clusters})
        };
        let set = |((key, kind), it): (&(Key, &str), &SetReport)| {
            json!({
                "kind": kind, "namespace": key.namespace, "name": key.name, "revision": it.revision, "notes": it.notes(),
                "matched": it.selected, "gained": it.gained, "lost": it.lost, "changes": it.changes.iter().map(change).collect::<Vec<_>>(),
            })
        };
        let unreachable = self.unreachable.iter().flat_map(|(cause, names)| {
            names
                .iter()
                .map(move |it| json!({"cluster": it, "message": cause}))
        });
        json!({
            "changed": self.has_changes(), "sets": self.sets.iter().map(set).collect::<Vec<_>>(),
            "unreachable": unreachable.collect::<Vec<_>>(), "paused": self.paused,
        })
    }

    pub fn text(&self, is_wide: bool, colour: bool) -> String {
        let names = |clusters: &Clusters| {
            some_of(
                &Vec::from_iter(clusters),
                if is_wide { usize::MAX } else { NAMED },
            )
        };
        let paint = |text: &str, style: Style| {
            let style = if colour { style } else { Style::new() };
            format!("{style}{}{style:#}", table::harmless(text))
        };
        let mut out = Vec::new();
        for ((key, kind), set) in &self.sets {
            let revision = set
                .revision
                .as_ref()
                .map(|id| format!(", revision {id}"))
                .unwrap_or_default();
            out.push(paint(
                &format!(
                    "{kind} {key}: {}{revision}",
                    counted(set.selected, "cluster")
                ),
                Style::new().bold(),
            ));
            let moves = [("gains", &set.gained), ("loses", &set.lost)]
                .into_iter()
                .filter(|(_, it)| !it.is_empty());
            out.extend(moves.map(|(verb, clusters)| format!("  {verb} {}", names(clusters))));
            out.extend(set.notes().iter().map(|note| format!("  note: {note}")));
            for (
                Change {
                    action,
                    kind,
                    key,
                    lines,
                },
                clusters,
            ) in &set.changes
            {
                let heading = format!("{} {kind} {key}", format!("{action:?}").to_lowercase());
                out.extend([
                    String::new(),
                    paint(
                        &format!("  {} on {}", heading.trim_end(), names(clusters)),
                        Style::new().bold(),
                    ),
                ]);
                let shown = if is_wide {
                    lines.len()
                } else {
                    lines.len().min(DIFF_LINES)
                };
                out.extend(
                    lines[..shown]
                        .iter()
                        .map(|line| format!("    {}", paint(line, style_of(line)))),
                );
                out.extend((shown < lines.len()).then(|| {
                    format!(
                        "    ... and {} more lines; -o wide shows all",
                        lines.len() - shown
                    )
                }));
            }
            out.push(String::new());
        }
        for (cause, clusters) in &self.unreachable {
            out.push(paint(
                &format!("Unreachable, so not tried: {} ({cause})", names(clusters)),
                AnsiColor::Yellow.on_default(),
            ));
        }
        out.extend(
            (!self.paused.is_empty())
                .then(|| format!("Paused, so not tried: {}", names(&self.paused))),
        );
        out.push(self.summary());
        out.join("\n") + "\n"
    }

    fn summary(&self) -> String {
        let [create, change, recreate, delete, errors] = [
            Action::Create,
            Action::Change,
            Action::Recreate,
            Action::Delete,
            Action::Error,
        ]
        .map(|action| self.count(action));
        let tried = counted(self.tried, "cluster");
        if !self.has_changes() {
            return format!("No changes on {tried}.");
        }
        let errors = if errors > 0 {
            format!(", {}", counted(errors, "error"))
        } else {
            String::new()
        };
        format!(
            "On {tried}: {create} to create, {change} to change, {recreate} to recreate, {delete} to delete{errors}."
        )
    }
}

fn style_of(line: &str) -> Style {
    match line.get(..2) {
        Some("+ ") => AnsiColor::Green.on_default(),
        Some("- ") => AnsiColor::Red.on_default(),
        _ => Style::new(),
    }
}

impl SetReport {
    fn new(world: &World, set: &Set) -> Self {
        let only = |before: bool| {
            let places = world
                .places
                .iter()
                .filter(|place| (set.selected(place), set.selects(place)) == (before, !before));
            places.map(|(target, _)| short_name(target)).collect()
        };
        let selected = world
            .places
            .iter()
            .filter(|place| set.selects(place))
            .count();
        let (mut revision, mut notes, mut max_removals) = (None, Vec::new(), usize::MAX);
        if let Draft::Addons(draft) = &set.draft {
            let spec = &draft.policy.spec;
            revision = Some(draft.revision().into());
            let needs = |name: &str| {
                world
                    .sets
                    .iter()
                    .filter(|it| it.key.name == name)
                    .find_map(|it| match &it.draft {
                        Draft::Addons(other) => Some(other.policy.spec.depends_on.clone()),
                        Draft::Resources(_) => None,
                    })
            };
            notes.extend(
                dependencies::cycle(&set.key.name, needs)
                    .or_else(|| dependencies::missing(&set.key.name, needs)),
            );
            max_removals = if selected == 0 {
                0
            } else {
                spec.max_removals as usize
            };
            notes
                .extend(spec.suspend.then(|| {
                    "the set is suspended, so nothing happens until it is resumed".into()
                }));
        }
        Self {
            revision,
            notes,
            max_removals,
            withdrawals: 0,
            selected,
            gained: only(false),
            lost: only(true),
            changes: BTreeMap::new(),
        }
    }

    fn notes(&self) -> Vec<String> {
        let approval = format!(
            "the withdrawal from {} would wait for `outfitter approve`",
            counted(self.withdrawals, "cluster")
        );
        self.notes
            .iter()
            .cloned()
            .chain((self.withdrawals > self.max_removals).then_some(approval))
            .collect()
    }

    fn add(&mut self, target: &TargetId, had: usize, effects: Effects) {
        let deleted = effects
            .iter()
            .flatten()
            .filter(|(_, effect)| matches!(effect, Effect::Deleted))
            .count();
        self.withdrawals += usize::from(
            is_over_half(deleted, had) || (deleted > 0 && self.lost.contains(&short_name(target))),
        );
        let mut note = |change| {
            self.changes
                .entry(change)
                .or_default()
                .insert(short_name(target))
        };
        let effects = effects.unwrap_or_else(|cause| {
            note(Change {
                action: Action::Error,
                kind: String::new(),
                key: Key::default(),
                lines: vec![cause],
            });
            Vec::new()
        });
        for (object, effect) in effects {
            let (action, lines) = match effect {
                Effect::Written(preview) if preview.before.is_null() => {
                    (Action::Create, diff::lines(preview))
                }
                Effect::Written(preview) => (Action::Change, diff::lines(preview)),
                Effect::Recreated(preview) => (Action::Recreate, diff::lines(preview)),
                Effect::Deleted => (Action::Delete, Vec::new()),
                Effect::Refused(cause) => (Action::Error, vec![cause]),
            };
            if action != Action::Change || !lines.is_empty() {
                note(Change {
                    action,
                    kind: object.kind,
                    key: object.key,
                    lines,
                });
            }
        }
    }
}
