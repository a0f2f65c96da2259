//! A set's conditions, folded from where each of its clusters stands.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::binding::ResourceBinding;
use super::intent::{PlannedSource, ResourceSetPlan};
use super::plan;
use super::serving::{Layout, ResourceSetKinds};
use super::set::{ResourceSetMode, StoredResourceSet};
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::cluster_api::resource_set::{RESOURCES_APPLIED, ResourceSetStatus};
use crate::api::condition::{self, Condition};
use crate::sources::Unavailable;
use crate::targets::Target;
use crate::telemetry::text;

const PAUSED: &str = "Paused";
/// How many sources, and how many clusters, a message names.
const NAMED: usize = 3;
const MAX_MESSAGE_BYTES: usize = 4096;

/// Where a selected cluster stands, and why. A stored state counts only if it is about what the set wants now.
pub fn standing(
    intent: &ResourceSetPlan,
    cluster: &Target,
    binding: Option<&ResourceBinding>,
) -> (ApplyState, String) {
    if cluster.paused {
        return (ApplyState::Paused, String::new());
    }
    let current = binding.and_then(|binding| {
        let stored = binding.state.sets.get(intent.name())?;
        let holds = stored.state != ApplyState::Applied
            || (binding.state.cluster_uid.as_ref() == Some(&cluster.uid)
                && intent
                    .parts
                    .iter()
                    .all(|part| plan::is_settled(intent, part, binding)));
        (holds && stored.digest == plan::wanted_digest(intent, binding)).then_some(stored)
    });
    current.map_or((ApplyState::Pending, String::new()), |stored| {
        (stored.state, stored.cause.clone())
    })
}

/// A set's clusters by state. Updating and reading it cost the same in a fleet of any size.
#[derive(Default)]
pub struct Tally(BTreeMap<ApplyState, BTreeMap<String, String>>);

impl Tally {
    /// `None` if the set does not select the cluster. Says whether that is news.
    pub fn put(&mut self, cluster: &str, standing: Option<(ApplyState, String)>) -> bool {
        let old = self
            .0
            .iter_mut()
            .find_map(|(state, clusters)| Some((*state, clusters.remove(cluster)?)));
        let changed = old != standing;
        if let Some((state, cause)) = standing {
            self.0
                .entry(state)
                .or_default()
                .insert(cluster.into(), cause);
        }
        changed
    }

    pub fn total(&self) -> usize {
        self.0.values().map(BTreeMap::len).sum()
    }

    pub fn count(&self, state: ApplyState) -> usize {
        self.0.get(&state).map_or(0, BTreeMap::len)
    }

    pub fn clusters(&self, state: ApplyState) -> impl Iterator<Item = (&String, &String)> {
        self.0.get(&state).into_iter().flatten()
    }

    /// For example `Applied to 1 of 4 clusters (2 unreachable, 1 paused)`.
    pub fn summary(&self) -> String {
        let labels = [
            (ApplyState::Failed, "failed"),
            (ApplyState::Unreachable, "unreachable"),
            (ApplyState::Pending, "pending"),
            (ApplyState::Paused, "paused"),
        ];
        let present = labels
            .into_iter()
            .filter(|(state, _)| self.count(*state) > 0);
        let rest: Vec<_> = present
            .map(|(state, label)| format!("{} {label}", self.count(state)))
            .collect();
        let rest = if rest.is_empty() {
            String::new()
        } else {
            format!(" ({})", rest.join(", "))
        };
        let noun = if self.total() == 1 {
            "cluster"
        } else {
            "clusters"
        };
        format!(
            "Applied to {} of {} {noun}{rest}",
            self.count(ApplyState::Applied),
            self.total()
        )
    }
}

/// The word for a set's state, in conditions and Events alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum AppliedReason {
    ClusterMatchFailed,
    NoClusters,
    WrongSecretType,
    RetrievingResourceFailed,
    ApplyFailed,
    RemoteClusterClientFailed,
    Progressing,
    Applied,
}

impl AppliedReason {
    pub fn word(self) -> &'static str {
        match self {
            Self::ClusterMatchFailed => "ClusterMatchFailed",
            Self::NoClusters => "NoClusters",
            Self::WrongSecretType => "WrongSecretType",
            Self::RetrievingResourceFailed => "RetrievingResourceFailed",
            Self::ApplyFailed => "ApplyFailed",
            Self::RemoteClusterClientFailed => "RemoteClusterClientFailed",
            Self::Progressing => "Progressing",
            Self::Applied => "Applied",
        }
    }

    pub fn is_failure(self) -> bool {
        !matches!(self, Self::NoClusters | Self::Progressing | Self::Applied)
    }

    fn of(part: &PlannedSource) -> Option<Self> {
        match &part.source {
            Ok(_) => (!part.is_sound()).then_some(Self::ApplyFailed),
            Err(Unavailable::WrongType) => Some(Self::WrongSecretType),
            Err(Unavailable::Missing | Unavailable::Unreadable(_)) => {
                Some(Self::RetrievingResourceFailed)
            }
        }
    }
}

/// The `ResourcesApplied` condition, in no particular style.
#[derive(Debug, PartialEq)]
pub struct AppliedCondition {
    pub reason: AppliedReason,
    pub message: String,
}

impl AppliedCondition {
    /// When several reasons hold, the first in [`AppliedReason`]'s order is given, and the message has them all.
    pub fn new(serving: &ResourceSetKinds, intent: &ResourceSetPlan, tally: &Tally) -> Self {
        let unmatchable = |message: String| Self {
            reason: AppliedReason::ClusterMatchFailed,
            message,
        };
        if let Err(problem) = &intent.selector {
            return unmatchable(format!("spec.clusterSelector: {problem}"));
        }
        if serving.bindings.is_none() {
            return unmatchable(
                "The binding CRD is not installed; `outfitter crds resource-sets` prints one"
                    .into(),
            );
        }
        if serving.clusters.is_none() {
            return unmatchable(
                "The Cluster CRD is not installed; `outfitter crds clusters` prints one".into(),
            );
        }
        let from_clusters = [
            (tally.total() == 0, AppliedReason::NoClusters),
            (
                tally.count(ApplyState::Failed) > 0,
                AppliedReason::ApplyFailed,
            ),
            (
                tally.count(ApplyState::Unreachable) > 0,
                AppliedReason::RemoteClusterClientFailed,
            ),
            (
                tally.count(ApplyState::Pending) > 0,
                AppliedReason::Progressing,
            ),
        ];
        let from_clusters = from_clusters
            .into_iter()
            .filter_map(|(holds, reason)| holds.then_some(reason));
        let reason = intent
            .parts
            .iter()
            .filter_map(AppliedReason::of)
            .chain(from_clusters)
            .min()
            .unwrap_or(AppliedReason::Applied);

        let mut sentences = match reason {
            AppliedReason::NoClusters => {
                vec![
                    "0 clusters matched: a set selects only among the Clusters of its namespace"
                        .into(),
                ]
            }
            AppliedReason::Applied if tally.count(ApplyState::Paused) == 0 => Vec::new(),
            _ => vec![tally.summary()],
        };
        let problems: Vec<_> = intent
            .parts
            .iter()
            .filter_map(PlannedSource::problem)
            .take(NAMED)
            .collect();
        // A source's problem is said once, not again for each cluster that it fails.
        let troubled = tally
            .clusters(ApplyState::Failed)
            .take(NAMED)
            .filter(|(_, cause)| !problems.contains(cause));
        let troubled = troubled
            .chain(tally.clusters(ApplyState::Unreachable))
            .take(NAMED);
        let troubled: Vec<_> = troubled
            .map(|(name, cause)| format!("Cluster {name}: {cause}"))
            .collect();
        let binary = intent.parts.iter().filter(|part| {
            part.source
                .as_ref()
                .is_ok_and(|source| source.has_binary_data)
        });
        let binary = binary.take(NAMED).map(|it| {
            format!(
                "{}: binaryData is ignored; put UTF-8 text in data",
                it.reference
            )
        });
        sentences.extend(problems.into_iter().chain(troubled).chain(binary));
        Self {
            reason,
            message: text::truncated(sentences.join(". "), MAX_MESSAGE_BYTES),
        }
    }

    fn standard(&self, generation: i64) -> Condition {
        let status = (self.reason != AppliedReason::NoClusters)
            .then_some(self.reason == AppliedReason::Applied);
        Condition::new(
            RESOURCES_APPLIED,
            status,
            self.reason.word(),
            &self.message,
            generation,
        )
    }

    fn old_style(&self) -> Condition {
        let severity = match self.reason {
            AppliedReason::Applied | AppliedReason::NoClusters => None,
            AppliedReason::Progressing => Some("Info"),
            AppliedReason::RemoteClusterClientFailed => Some("Error"),
            _ => Some("Warning"),
        };
        Condition {
            reason: (self.reason != AppliedReason::Applied).then(|| self.reason.word().into()),
            message: Some(self.message.clone()).filter(|message| !message.is_empty()),
            severity: severity.map(Into::into),
            observed_generation: None,
            ..self.standard(0)
        }
    }
}

/// The set's status with our conditions in it. A paused set has no verdict, and keeps the one that it had.
pub fn next(
    layout: Layout,
    set: &StoredResourceSet,
    intent: &ResourceSetPlan,
    verdict: Option<&AppliedCondition>,
    now: &Time,
) -> ResourceSetStatus {
    let mut status = set.status.clone();
    let mut standard = Vec::from_iter(verdict.map(|verdict| verdict.standard(intent.generation)));
    // On a handed-over set, Cluster API enforces its own `Paused`.
    if !set.is_handed_over() {
        standard.push(match intent.role {
            ResourceSetMode::Paused(annotation) => {
                let message = format!("ClusterResourceSet has the {annotation} annotation");
                Condition::new(PAUSED, Some(true), "Paused", &message, intent.generation)
            }
            ResourceSetMode::Active | ResourceSetMode::Retired => {
                Condition::new(PAUSED, Some(false), "NotPaused", "", intent.generation)
            }
        });
    }
    for new in standard {
        match layout {
            Layout::OldOnly => {}
            Layout::OldFirst => condition::set(
                &mut status.v1beta2.get_or_insert_default().conditions,
                new,
                now,
            ),
            Layout::StandardFirst => condition::set(&mut status.conditions, new, now),
        }
    }
    let Some(verdict) = verdict else {
        return status;
    };
    let old_style = match layout {
        Layout::OldOnly | Layout::OldFirst => &mut status.conditions,
        Layout::StandardFirst => {
            &mut status
                .deprecated
                .get_or_insert_default()
                .v1beta1
                .get_or_insert_default()
                .conditions
        }
    };
    condition::set(old_style, verdict.old_style(), now);
    if matches!(
        verdict.reason,
        AppliedReason::Applied | AppliedReason::NoClusters
    ) {
        status.observed_generation = Some(intent.generation);
    }
    status
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::api::cluster_api::resource_set::ResourceSetStrategy;

    fn verdict(intent: &ResourceSetPlan, clusters: &[(ApplyState, usize)]) -> AppliedCondition {
        let mut tally = Tally::default();
        for (state, count) in clusters {
            for number in 0..*count {
                tally.put(
                    &format!("{state:?}-{number:04}"),
                    Some((*state, "why".into())),
                );
            }
        }
        AppliedCondition::new(&serving(), intent, &tally)
    }

    #[test]
    fn no_healthy_cluster_hides_a_failure_and_no_paused_one_holds_anything_up() {
        let intent = intent(ResourceSetStrategy::ApplyOnce, &[("a", Some("x=1"))]);
        for (other, reason) in [
            (ApplyState::Failed, AppliedReason::ApplyFailed),
            (
                ApplyState::Unreachable,
                AppliedReason::RemoteClusterClientFailed,
            ),
            (ApplyState::Pending, AppliedReason::Progressing),
            (ApplyState::Paused, AppliedReason::Applied),
        ] {
            assert_eq!(
                verdict(&intent, &[(other, 1), (ApplyState::Applied, 9)]).reason,
                reason
            );
        }
        assert_eq!(verdict(&intent, &[]).reason, AppliedReason::NoClusters);
        assert_eq!(verdict(&intent, &[(ApplyState::Applied, 2)]).message, "");
    }

    #[test]
    fn the_message_does_not_grow_with_the_fleet() {
        let intent = intent(
            ResourceSetStrategy::ApplyOnce,
            &[("a", Some("x=1")), ("b", None)],
        );
        let AppliedCondition { reason, message } = verdict(
            &intent,
            &[
                (ApplyState::Failed, 1),
                (ApplyState::Unreachable, 5000),
                (ApplyState::Paused, 2),
            ],
        );
        assert_eq!(reason, AppliedReason::RetrievingResourceFailed);
        assert_eq!(
            message,
            "Applied to 0 of 5003 clusters (1 failed, 5000 unreachable, 2 paused). ConfigMap b: it does not exist. \
             Cluster Failed-0000: why. Cluster Unreachable-0000: why. Cluster Unreachable-0001: why"
        );
    }
}
