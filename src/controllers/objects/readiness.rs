//! When a target, or a resource that an Object waits for, is ready.

use serde_json::Value;

use crate::api::provider_kubernetes::object::{READY, Readiness, ReadinessPolicy};
use crate::apply::health::{condition_is_true, conditions, find_condition};
use crate::payload::query::{self, QueryError};

/// Whether a target counts as matching its manifest.
#[derive(Clone, Copy, PartialEq)]
pub enum TargetSync {
    UpToDate,
    Outdated,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TargetReadiness {
    Ready,
    NotReady,
    QueryFailed(QueryError),
    /// The Object's Ready condition stays as it is.
    Undecided,
}

/// Applies the Object's readiness policy. A CEL query blocks the thread.
pub fn of_target(readiness: &Readiness, target: &Value, sync: TargetSync) -> TargetReadiness {
    let is_ready = match readiness.policy {
        ReadinessPolicy::SuccessfulCreate => match sync {
            TargetSync::UpToDate => true,
            TargetSync::Outdated => return TargetReadiness::Undecided,
        },
        ReadinessPolicy::DeriveFromObject => condition_is_true(target, READY),
        ReadinessPolicy::AllTrue => {
            let all = conditions(target);
            !all.is_empty() && all.iter().all(|condition| condition["status"] == "True")
        }
        ReadinessPolicy::DeriveFromCelQuery => match query::holds(&readiness.cel_query, target) {
            Ok(result) => result,
            Err(error) => return TargetReadiness::QueryFailed(error),
        },
    };
    if is_ready {
        TargetReadiness::Ready
    } else {
        TargetReadiness::NotReady
    }
}

/// Why a resource that an Object depends on is not ready.
#[derive(Debug, thiserror::Error)]
pub enum UnreadyReferent {
    #[error("it has no Ready condition yet")]
    NoCondition,
    #[error("its {type_} condition is not True")]
    NotTrue { type_: &'static str },
    #[error("its {type_} condition is of an earlier generation")]
    Outdated { type_: &'static str },
}

/// Goes by the first of the conditions Ready, Available, Complete and Established that it has.
pub fn of_referent(resource: &Value) -> Result<(), UnreadyReferent> {
    for type_ in [READY, "Available", "Complete", "Established"] {
        let Some(condition) = find_condition(resource, type_) else {
            continue;
        };
        if condition["status"] != "True" {
            return Err(UnreadyReferent::NotTrue { type_ });
        }
        let observed = condition["observedGeneration"]
            .as_i64()
            .or(resource["status"]["observedGeneration"].as_i64());
        if let Some(observed) = observed
            && let Some(generation) = resource["metadata"]["generation"].as_i64()
            && observed < generation
        {
            return Err(UnreadyReferent::Outdated { type_ });
        }
        return Ok(());
    }
    // Plain data, such as a ConfigMap or a Service, never gets a condition.
    let is_data =
        resource["spec"].is_null() || (resource["apiVersion"] == "v1" && resource["kind"] != "Pod");
    if is_data {
        Ok(())
    } else {
        Err(UnreadyReferent::NoCondition)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::TargetReadiness::{NotReady, Ready, Undecided};
    use super::*;

    fn with(conditions: &[(&str, &str)]) -> Value {
        let conditions: Value = conditions
            .iter()
            .map(|(type_, status)| json!({"type": type_, "status": status}))
            .collect();
        json!({"metadata": {"generation": 2}, "spec": {}, "status": {"conditions": conditions}})
    }

    #[test]
    fn each_policy_reads_its_own_conditions() {
        let targets = [
            with(&[]),
            with(&[("Available", "True")]),
            with(&[("Ready", "True"), ("Synced", "False")]),
        ];
        let verdicts = |policy| {
            let readiness = Readiness {
                policy,
                ..Readiness::default()
            };
            targets
                .each_ref()
                .map(|target| of_target(&readiness, target, TargetSync::Outdated))
        };
        assert_eq!(
            verdicts(ReadinessPolicy::SuccessfulCreate),
            [Undecided, Undecided, Undecided]
        );
        assert_eq!(
            verdicts(ReadinessPolicy::DeriveFromObject),
            [NotReady, NotReady, Ready]
        );
        assert_eq!(
            verdicts(ReadinessPolicy::AllTrue),
            [NotReady, Ready, NotReady]
        );
    }

    #[test]
    fn a_referent_is_ready_by_its_main_condition_or_for_being_plain_data() {
        let mut outdated = with(&[("Available", "True")]);
        outdated["status"]["observedGeneration"] = 1.into();
        let service = json!({"apiVersion": "v1", "kind": "Service", "spec": {}});
        assert!(
            [
                with(&[("Available", "True")]),
                service,
                json!({"rules": []})
            ]
            .iter()
            .all(|resource| of_referent(resource).is_ok())
        );
        assert!(
            [
                with(&[]),
                with(&[("Available", "True"), ("Ready", "False")]),
                outdated
            ]
            .iter()
            .all(|resource| of_referent(resource).is_err())
        );
    }
}
