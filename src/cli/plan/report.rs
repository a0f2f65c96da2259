//! The plan for the whole fleet. Its size grows with what differs, and not with the number of
//! clusters.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::diff;
use super::forecast::{ClusterForecast, Effect, ForecastResult, SetForecast};
use super::namespace::{PlannedNamespace, PlannedSet};
use crate::api::outfitter::addon_set::OnLeave;
use crate::api::{Key, TargetId};
use crate::cli::counted;
use crate::controllers::sets::addon_sets::{dependencies, is_over_half};
use crate::controllers::sets::kind_name;

pub type ClusterNames = BTreeSet<String>;

/// In the order in which they are shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PlannedAction {
    Error,
    Delete,
    Recreate,
    Change,
    Create,
    /// A hook.
    Run,
    /// This is no change, and is listed apart from those.
    Spare,
}

impl PlannedAction {
    pub fn word(self) -> &'static str {
        match self {
            Self::Error => "error",
            Self::Delete => "delete",
            Self::Recreate => "recreate",
            Self::Change => "change",
            Self::Create => "create",
            Self::Run => "run",
            Self::Spare => "spare",
        }
    }
}

/// What would happen to one object, on any number of clusters alike.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct PlannedChange {
    pub action: PlannedAction,
    /// Empty if an error is about the whole set.
    pub kind: String,
    pub key: Key,
    /// The diff, or why the object fails or is spared.
    pub lines: Vec<String>,
}

#[derive(Default)]
pub struct PlanReport {
    /// By the set's key and kind.
    pub sets: BTreeMap<(Key, &'static str), SetReport>,
    /// The namespace of the changed sets. Empty if they have several.
    namespace: String,
    pub tried: usize,
    pub paused: ClusterNames,
    /// By cause.
    pub unreachable: BTreeMap<String, ClusterNames>,
    has_untried_changes: bool,
}

pub struct SetReport {
    pub revision: Option<String>,
    notes: Vec<String>,
    /// How many clusters may lose the set without an approval.
    max_removals: usize,
    withdrawals: usize,
    pub selected: usize,
    pub gained: ClusterNames,
    pub lost: ClusterNames,
    pub changes: BTreeMap<PlannedChange, ClusterNames>,
    pub spared: BTreeMap<PlannedChange, ClusterNames>,
}

impl PlanReport {
    pub fn new(namespaces: &[PlannedNamespace]) -> Self {
        let mut report = Self::default();
        for namespace in namespaces {
            for set in namespace.sets.iter().filter(|set| set.is_changed) {
                report
                    .sets
                    .insert(report_key(set), SetReport::new(namespace, set));
            }
        }
        if let ([_], Some((set, _))) = (namespaces, report.sets.keys().next()) {
            report.namespace = set.namespace.clone();
        }
        report
    }

    pub fn add(&mut self, forecast: ClusterForecast<'_>) {
        let target = &forecast.cluster.id;
        let name = match (self.namespace.as_str(), &target.key().namespace) {
            ("", own) => format!("{own}/{}", target.seen_from(own)),
            (of_sets, _) => target.seen_from(of_sets),
        };
        let untried = match forecast.result {
            ForecastResult::Paused => &mut self.paused,
            ForecastResult::Unreachable(cause) => {
                self.unreachable.entry(cause.to_string()).or_default()
            }
            ForecastResult::Tried(sets) => {
                self.tried += 1;
                for set in sets {
                    if let Some(report) = self.sets.get_mut(&report_key(set.set)) {
                        report.add(target, set);
                    }
                }
                return;
            }
        };
        untried.insert(name);
        self.has_untried_changes |= forecast.is_behind;
    }

    pub fn has_changes(&self) -> bool {
        let is_unchanged = |set: &SetReport| {
            set.changes.is_empty() && set.gained.is_empty() && set.lost.is_empty()
        };
        self.has_untried_changes || !self.sets.values().all(is_unchanged)
    }

    pub fn has_errors(&self) -> bool {
        self.count(PlannedAction::Error) > 0
    }

    /// An object counts once for each cluster.
    pub fn count(&self, action: PlannedAction) -> usize {
        self.sets.values().map(|set| set.count(action)).sum()
    }

    /// This is the output of `-o json`: fields may be added, and none may change.
    pub fn json(&self) -> Value {
        let sets: Vec<_> = self
            .sets
            .iter()
            .map(|((key, kind), set)| set.json(key, kind))
            .collect();
        let mut unreachable = Vec::new();
        for (cause, clusters) in &self.unreachable {
            unreachable.extend(
                clusters
                    .iter()
                    .map(|name| json!({"cluster": name, "message": cause})),
            );
        }
        json!({
            "changed": self.has_changes(),
            "sets": sets,
            "unreachable": unreachable,
            "paused": self.paused,
        })
    }
}

fn report_key(set: &PlannedSet) -> (Key, &'static str) {
    (set.key.clone(), kind_name(set.kind()))
}

impl SetReport {
    fn new(namespace: &PlannedNamespace, set: &PlannedSet) -> Self {
        let mut report = Self {
            revision: None,
            notes: Vec::new(),
            max_removals: usize::MAX,
            withdrawals: 0,
            selected: namespace
                .clusters
                .iter()
                .filter(|cluster| set.will_select(cluster))
                .count(),
            gained: ClusterNames::new(),
            lost: ClusterNames::new(),
            changes: BTreeMap::new(),
            spared: BTreeMap::new(),
        };
        for cluster in &namespace.clusters {
            match (set.selects_now(cluster), set.will_select(cluster)) {
                (false, true) => report.gained.extend([set.reach.name_of(&cluster.id)]),
                (true, false) => report.lost.extend([set.reach.name_of(&cluster.id)]),
                (true, true) | (false, false) => {}
            }
        }

        let Some(plan) = set.addon_plan() else {
            return report;
        };
        let spec = &plan.policy.spec;
        report.revision.clone_from(&plan.ledger.current);
        let pins = plan.ledger.newest().into_iter().flat_map(|it| &it.sources);
        (report.notes).extend(pins.map(|pin| format!("Source {pin}")));
        report.max_removals = if report.selected == 0 && !set.is_deleted() {
            0
        } else {
            spec.max_removals as usize
        };
        let needs = dependencies::seen_from(&set.key.namespace, |key| {
            let mut plans = namespace.sets.iter().filter_map(PlannedSet::addon_plan);
            let policy = &plans.find(|plan| plan.key == *key)?.policy;
            Some((policy.reach.clone(), policy.spec.depends_on.clone()))
        });
        let dependency_error = dependencies::find_error(&set.key.name, needs);
        report
            .notes
            .extend(dependency_error.map(|error| error.to_string()));
        if set.is_deleted() && (spec.suspend || spec.on_leave == OnLeave::Keep) {
            let why = if spec.suspend {
                "it is suspended"
            } else {
                "onLeave is Keep"
            };
            report
                .notes
                .push(format!("its objects stay on the clusters, since {why}"));
        } else if spec.suspend {
            report
                .notes
                .push("the set is suspended, so nothing happens until it is resumed".into());
        }
        report
    }

    pub fn count(&self, action: PlannedAction) -> usize {
        let changes = self.changes.iter().filter(|(it, _)| it.action == action);
        changes.map(|(_, clusters)| clusters.len()).sum()
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = self.notes.clone();
        if self.withdrawals > self.max_removals {
            let clusters = counted(self.withdrawals, "cluster");
            notes.push(format!(
                "the withdrawal from {clusters} would wait for `outfitter approve NAME`"
            ));
        }
        notes
    }

    fn add(&mut self, target: &TargetId, forecast: SetForecast<'_>) {
        let cluster = forecast.set.reach.name_of(target);
        let effects = match forecast.effects {
            Ok(effects) => effects,
            Err(obstacle) => {
                let change = PlannedChange {
                    action: PlannedAction::Error,
                    kind: String::new(),
                    key: Key::default(),
                    lines: vec![obstacle.message],
                };
                self.changes.entry(change).or_default().insert(cluster);
                return;
            }
        };

        let deleted = effects
            .values()
            .filter(|effect| matches!(effect, Effect::Deleted))
            .count();
        if is_over_half(deleted, forecast.size) || (deleted > 0 && self.lost.contains(&cluster)) {
            self.withdrawals += 1;
        }
        for (object, effect) in effects {
            let (action, lines) = match effect {
                Effect::Written(preview) if preview.before.is_null() => {
                    (PlannedAction::Create, diff::lines(preview))
                }
                Effect::Written(preview) => (PlannedAction::Change, diff::lines(preview)),
                Effect::Recreated(preview) => (PlannedAction::Recreate, diff::lines(preview)),
                Effect::Deleted => (PlannedAction::Delete, Vec::new()),
                Effect::Spared(why) => (PlannedAction::Spare, vec![why.to_string()]),
                Effect::Run(phases) => {
                    let lines = phases.iter().map(|phase| format!("as a {phase} hook"));
                    (PlannedAction::Run, lines.collect())
                }
                Effect::Refused(cause) => (PlannedAction::Error, vec![cause]),
            };
            if action != PlannedAction::Change || !lines.is_empty() {
                let change = PlannedChange {
                    action,
                    kind: object.kind,
                    key: object.key,
                    lines,
                };
                let list = match action {
                    PlannedAction::Spare => &mut self.spared,
                    _ => &mut self.changes,
                };
                list.entry(change).or_default().insert(cluster.clone());
            }
        }
    }

    fn json(&self, key: &Key, kind: &str) -> Value {
        let change = |(change, clusters): (&PlannedChange, &ClusterNames)| {
            let detail = match change.action {
                PlannedAction::Error | PlannedAction::Spare | PlannedAction::Run => "message",
                _ => "diff",
            };
            json!({
                "action": change.action.word(),
                "kind": change.kind,
                "namespace": change.key.namespace,
                "name": change.key.name,
                detail: change.lines.join("\n"),
                "clusters": clusters,
            })
        };
        json!({
            "kind": kind,
            "namespace": key.namespace,
            "name": key.name,
            "revision": self.revision,
            "notes": self.notes(),
            "matched": self.selected,
            "gained": self.gained,
            "lost": self.lost,
            "changes": self.changes.iter().map(change).collect::<Vec<_>>(),
            "spared": self.spared.iter().map(change).collect::<Vec<_>>(),
        })
    }
}
