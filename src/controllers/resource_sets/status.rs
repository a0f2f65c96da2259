//! A set's conditions, folded from where each of its clusters stands.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use super::binding::Binding;
use super::intent::{Intent, Part};
use super::plan;
use super::serving::{Layout, Serving};
use super::set::{Role, Set};
use crate::api::binding_state::State;
use crate::api::condition::{self, Condition};
use crate::api::resource_set::{RESOURCES_APPLIED, SetStatus};
use crate::controllers::sources::Unavailable;
use crate::controllers::targets::Cluster;
use crate::telemetry::redact;

const PAUSED: &str = "Paused";
/// How many sources, and how many clusters, a message names.
const NAMED: usize = 3;
const MAX_MESSAGE_BYTES: usize = 4096;

/// Where a selected cluster stands, and why. A stored state counts only if it is about what the set wants now.
pub fn standing(intent: &Intent, cluster: &Cluster, binding: Option<&Binding>) -> (State, String) {
    if cluster.paused {
        return (State::Paused, String::new());
    }
    let current = binding.and_then(|binding| {
        let stored = binding.state.sets.get(intent.name())?;
        let holds = stored.state != State::Applied
            || (binding.state.cluster_uid.as_ref() == Some(&cluster.uid)
                && intent
                    .parts
                    .iter()
                    .all(|part| plan::is_settled(intent, part, binding)));
        (holds && stored.digest == plan::wanted_digest(intent, binding)).then_some(stored)
    });
    current.map_or((State::Pending, String::new()), |stored| {
        (stored.state, stored.cause.clone())
    })
}

/// A set's clusters by state. Updating and reading it cost the same in a fleet of any size.
#[derive(Default)]
pub struct Tally(BTreeMap<State, BTreeMap<String, String>>);

impl Tally {
    /// `None` if the set does not select the cluster. Says whether that is news.
    pub fn put(&mut self, cluster: &str, standing: Option<(State, String)>) -> bool {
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

    pub fn count(&self, state: State) -> usize {
        self.0.get(&state).map_or(0, BTreeMap::len)
    }

    pub fn clusters(&self, state: State) -> impl Iterator<Item = (&String, &String)> {
        self.0.get(&state).into_iter().flatten()
    }

    /// For example `Applied to 1 of 4 clusters (2 unreachable, 1 paused)`.
    pub fn summary(&self) -> String {
        let labels = [
            (State::Failed, "failed"),
            (State::Unreachable, "unreachable"),
            (State::Pending, "pending"),
            (State::Paused, "paused"),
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
            self.count(State::Applied),
            self.total()
        )
    }
}

/// The word for a set's state, in conditions and Events alike.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    ClusterMatchFailed,
    NoClusters,
    WrongSecretType,
    RetrievingResourceFailed,
    ApplyFailed,
    RemoteClusterClientFailed,
    Progressing,
    Applied,
}

impl Reason {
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

    fn of(part: &Part) -> Option<Self> {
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
pub struct Verdict {
    pub reason: Reason,
    pub message: String,
}

impl Verdict {
    /// When several reasons hold, the first in [`Reason`]'s order is given, and the message has them all.
    pub fn new(serving: &Serving, intent: &Intent, tally: &Tally) -> Self {
        let unmatchable = |message: String| Self {
            reason: Reason::ClusterMatchFailed,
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
            (tally.total() == 0, Reason::NoClusters),
            (tally.count(State::Failed) > 0, Reason::ApplyFailed),
            (
                tally.count(State::Unreachable) > 0,
                Reason::RemoteClusterClientFailed,
            ),
            (tally.count(State::Pending) > 0, Reason::Progressing),
        ];
        let from_clusters = from_clusters
            .into_iter()
            .filter_map(|(holds, reason)| holds.then_some(reason));
        let reason = intent
            .parts
            .iter()
            .filter_map(Reason::of)
            .chain(from_clusters)
            .min()
            .unwrap_or(Reason::Applied);

        let mut sentences = match reason {
            Reason::NoClusters => {
                vec![
                    "0 clusters matched: a set selects only among the Clusters of its namespace"
                        .into(),
                ]
            }
            Reason::Applied if tally.count(State::Paused) == 0 => Vec::new(),
            _ => vec![tally.summary()],
        };
        let problems: Vec<_> = intent
            .parts
            .iter()
            .filter_map(Part::problem)
            .take(NAMED)
            .collect();
        // A source's problem is said once, not again for each cluster that it fails.
        let troubled = tally
            .clusters(State::Failed)
            .take(NAMED)
            .filter(|(_, cause)| !problems.contains(cause));
        let troubled = troubled
            .chain(tally.clusters(State::Unreachable))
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
            message: redact::bounded(sentences.join(". "), MAX_MESSAGE_BYTES),
        }
    }

    fn standard(&self, generation: i64) -> Condition {
        let status = (self.reason != Reason::NoClusters).then_some(self.reason == Reason::Applied);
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
            Reason::Applied | Reason::NoClusters => None,
            Reason::Progressing => Some("Info"),
            Reason::RemoteClusterClientFailed => Some("Error"),
            _ => Some("Warning"),
        };
        Condition {
            reason: (self.reason != Reason::Applied).then(|| self.reason.word().into()),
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
    set: &Set,
    intent: &Intent,
    verdict: Option<&Verdict>,
    now: &Time,
) -> SetStatus {
    let mut status = set.status.clone();
    let mut standard = Vec::from_iter(verdict.map(|verdict| verdict.standard(intent.generation)));
    // On a handed-over set, Cluster API enforces its own `Paused`.
    if !set.is_handed_over() {
        standard.push(match intent.role {
            Role::Paused(annotation) => {
                let message = format!("ClusterResourceSet has the {annotation} annotation");
                Condition::new(PAUSED, Some(true), "Paused", &message, intent.generation)
            }
            Role::Active | Role::Retired => {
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
    if matches!(verdict.reason, Reason::Applied | Reason::NoClusters) {
        status.observed_generation = Some(intent.generation);
    }
    status
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::*;
    use super::*;
    use crate::api::resource_set::Strategy;

    fn verdict(intent: &Intent, clusters: &[(State, usize)]) -> Verdict {
        let mut tally = Tally::default();
        for (state, count) in clusters {
            for number in 0..*count {
                tally.put(
                    &format!("{state:?}-{number:04}"),
                    Some((*state, "why".into())),
                );
            }
        }
        Verdict::new(&serving(), intent, &tally)
    }

    #[test]
    fn no_healthy_cluster_hides_a_failure_and_no_paused_one_holds_anything_up() {
        let intent = intent(Strategy::ApplyOnce, &[("a", Some("x=1"))]);
        for (other, reason) in [
            (State::Failed, Reason::ApplyFailed),
            (State::Unreachable, Reason::RemoteClusterClientFailed),
            (State::Pending, Reason::Progressing),
            (State::Paused, Reason::Applied),
        ] {
            assert_eq!(
                verdict(&intent, &[(other, 1), (State::Applied, 9)]).reason,
                reason
            );
        }
        assert_eq!(verdict(&intent, &[]).reason, Reason::NoClusters);
        assert_eq!(verdict(&intent, &[(State::Applied, 2)]).message, "");
    }

    #[test]
    fn the_message_does_not_grow_with_the_fleet() {
        let intent = intent(Strategy::ApplyOnce, &[("a", Some("x=1")), ("b", None)]);
        let Verdict { reason, message } = verdict(
            &intent,
            &[
                (State::Failed, 1),
                (State::Unreachable, 5000),
                (State::Paused, 2),
            ],
        );
        assert_eq!(reason, Reason::RetrievingResourceFailed);
        assert_eq!(
            message,
            "Applied to 0 of 5003 clusters (1 failed, 5000 unreachable, 2 paused). ConfigMap b: it does not exist. \
             Cluster Failed-0000: why. Cluster Unreachable-0000: why. Cluster Unreachable-0001: why"
        );
    }
}
