//! The `ResourcesApplied` condition.

use super::Tally;
use crate::api::cluster_api::binding_state::ApplyState;
use crate::api::cluster_api::resource_set::RESOURCES_APPLIED;
use crate::api::condition::Condition;
use crate::controllers::sets::resource_sets::ResourceSetKinds;
use crate::controllers::sets::resource_sets::set_plan::{ResourceSetPlan, SourceProblem};
use crate::sources::Unavailable;
use crate::telemetry::text;

/// How many sources, and how many clusters, a message names.
const NAMED: usize = 3;
const MAX_MESSAGE_BYTES: usize = 4096;

/// When several reasons hold, the first is given, and the message tells of them all.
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

    fn of_source(problem: &SourceProblem) -> Self {
        match problem {
            SourceProblem::Unparsable(..) => Self::ApplyFailed,
            SourceProblem::Unavailable(_, Unavailable::WrongType) => Self::WrongSecretType,
            SourceProblem::Unavailable(..) => Self::RetrievingResourceFailed,
        }
    }

    fn of_clusters(tally: &Tally) -> Self {
        if tally.total() == 0 {
            Self::NoClusters
        } else if tally.count(ApplyState::Failed) > 0 {
            Self::ApplyFailed
        } else if tally.count(ApplyState::Unreachable) > 0 {
            Self::RemoteClusterClientFailed
        } else if tally.count(ApplyState::Pending) > 0 {
            Self::Progressing
        } else {
            Self::Applied
        }
    }
}

/// What the condition says, in neither of Cluster API's two styles.
#[derive(Debug, PartialEq)]
pub struct AppliedCondition {
    pub reason: AppliedReason,
    pub message: String,
}

impl AppliedCondition {
    pub fn new(kinds: &ResourceSetKinds, plan: &ResourceSetPlan, tally: &Tally) -> Self {
        if let Some(message) = why_nothing_can_match(kinds, plan) {
            return Self {
                reason: AppliedReason::ClusterMatchFailed,
                message,
            };
        }
        let of_sources = plan
            .problems()
            .map(|problem| AppliedReason::of_source(&problem));
        let reason = of_sources.fold(AppliedReason::of_clusters(tally), Ord::min);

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
        let problems: Vec<_> = plan
            .problems()
            .take(NAMED)
            .map(|problem| problem.to_string())
            .collect();
        sentences.extend_from_slice(&problems);
        // A source's problem is said once, and not again for each cluster that it fails.
        let failed = tally.clusters(ApplyState::Failed).take(NAMED);
        let failed = failed.filter(|(_, cause)| !problems.contains(cause));
        for (cluster, cause) in failed
            .chain(tally.clusters(ApplyState::Unreachable))
            .take(NAMED)
        {
            sentences.push(format!("Cluster {}: {cause}", cluster.key().name));
        }
        let sources = plan.sources.iter();
        let binary = sources.filter(|source| {
            source
                .content
                .as_ref()
                .is_ok_and(|content| content.has_binary_data)
        });
        for source in binary.take(NAMED) {
            sentences.push(format!(
                "{}: binaryData is ignored; put UTF-8 text in data",
                source.reference
            ));
        }
        Self {
            reason,
            message: text::truncated(sentences.join(". "), MAX_MESSAGE_BYTES),
        }
    }

    pub fn standard(&self, generation: i64) -> Condition {
        let status = match self.reason {
            AppliedReason::NoClusters => None,
            reason => Some(reason == AppliedReason::Applied),
        };
        Condition::new(
            RESOURCES_APPLIED,
            status,
            self.reason.word(),
            &self.message,
            generation,
        )
    }

    pub fn old_style(&self) -> Condition {
        let severity = match self.reason {
            AppliedReason::Applied | AppliedReason::NoClusters => None,
            AppliedReason::Progressing => Some("Info"),
            AppliedReason::RemoteClusterClientFailed => Some("Error"),
            _ => Some("Warning"),
        };
        let mut condition = self.standard(0);
        condition.observed_generation = None;
        condition.severity = severity.map(Into::into);
        if self.reason == AppliedReason::Applied {
            condition.reason = None;
        }
        if self.message.is_empty() {
            condition.message = None;
        }
        condition
    }
}

fn why_nothing_can_match(kinds: &ResourceSetKinds, plan: &ResourceSetPlan) -> Option<String> {
    if let Err(problem) = &plan.selector {
        Some(format!("spec.clusterSelector: {problem}"))
    } else if kinds.bindings.is_none() {
        Some("The binding CRD is not installed; `outfitter crds resource-sets` prints one".into())
    } else if kinds.clusters.is_none() {
        Some("The Cluster CRD is not installed; `outfitter crds clusters` prints one".into())
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::super::ClusterStanding;
    use super::*;
    use crate::api::cluster_api::resource_set::ResourceSetStrategy;
    use crate::api::{Key, TargetId};
    use crate::controllers::sets::resource_sets::fixtures::*;

    fn condition(plan: &ResourceSetPlan, clusters: &[(ApplyState, usize)]) -> AppliedCondition {
        let mut tally = Tally::default();
        for (state, count) in clusters {
            for number in 0..*count {
                let cluster = TargetId::Cluster(Key::new("n", format!("{state:?}-{number:04}")));
                tally.put(
                    &cluster,
                    Some(ClusterStanding {
                        state: *state,
                        cause: "why".into(),
                    }),
                );
            }
        }
        AppliedCondition::new(&kinds(), plan, &tally)
    }

    #[test]
    fn no_healthy_cluster_hides_a_failure_and_no_paused_one_holds_anything_up() {
        let plan = set_plan(ResourceSetStrategy::ApplyOnce, &[("a", Some("x=1"))]);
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
                condition(&plan, &[(other, 1), (ApplyState::Applied, 9)]).reason,
                reason
            );
        }
        assert_eq!(condition(&plan, &[]).reason, AppliedReason::NoClusters);
        assert_eq!(condition(&plan, &[(ApplyState::Applied, 2)]).message, "");
    }

    #[test]
    fn the_message_does_not_grow_with_the_fleet() {
        let plan = set_plan(
            ResourceSetStrategy::ApplyOnce,
            &[("a", Some("x=1")), ("b", None)],
        );
        let AppliedCondition { reason, message } = condition(
            &plan,
            &[
                (ApplyState::Failed, 1),
                (ApplyState::Unreachable, 5000),
                (ApplyState::Paused, 2),
            ],
        );
        assert_eq!(reason, AppliedReason::RetrievingResourceFailed);
        assert_eq!(
            message,
            "Applied to 0 of 5003 clusters (1 failed, 5000 unreachable, 2 paused). \
             ConfigMap b: it does not exist. \
             Cluster Failed-0000: why. \
             Cluster Unreachable-0000: why. Cluster Unreachable-0001: why"
        );
    }
}
