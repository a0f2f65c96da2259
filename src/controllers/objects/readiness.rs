//! When a target, or a resource that an Object waits for, is ready.

use serde_json::Value;

use crate::api::provider_kubernetes::object::{READY, Readiness, ReadinessPolicy};
use crate::payload::query;

/// Whether the Object is ready, or why that cannot be told. `None` leaves its condition as it is.
///
/// A CEL query blocks.
pub fn of_target(
    readiness: &Readiness,
    target: &Value,
    up_to_date: bool,
) -> Option<Result<bool, String>> {
    let holds = |condition: &Value| condition["status"] == "True";
    match readiness.policy {
        ReadinessPolicy::SuccessfulCreate => up_to_date.then_some(Ok(true)),
        ReadinessPolicy::DeriveFromObject => Some(Ok(condition(target, READY).is_some_and(holds))),
        ReadinessPolicy::AllTrue => Some(Ok(
            !conditions(target).is_empty() && conditions(target).iter().all(holds)
        )),
        ReadinessPolicy::DeriveFromCelQuery => {
            Some(query::holds(&readiness.cel_query, target).map_err(|error| error.to_string()))
        }
    }
}

/// `Err` says what the resource lacks.
pub fn of_referent(resource: &Value) -> Result<(), String> {
    let Some(found) = [READY, "Available", "Complete", "Established"]
        .iter()
        .find_map(|type_| condition(resource, type_))
    else {
        // Plain data, such as a ConfigMap or a Service, has nothing to become.
        let is_data = resource["spec"].is_null()
            || (resource["apiVersion"] == "v1" && resource["kind"] != "Pod");
        return if is_data {
            Ok(())
        } else {
            Err("it has no Ready condition yet".into())
        };
    };
    let seen = found["observedGeneration"]
        .as_i64()
        .or(resource["status"]["observedGeneration"].as_i64());
    let type_ = found["type"].as_str().unwrap_or_default();
    if found["status"] != "True" {
        Err(format!("its {type_} condition is not True"))
    } else if seen
        .zip(resource["metadata"]["generation"].as_i64())
        .is_some_and(|(seen, present)| seen < present)
    {
        Err(format!("its {type_} condition is of an earlier generation"))
    } else {
        Ok(())
    }
}

fn conditions(object: &Value) -> &[Value] {
    object["status"]["conditions"]
        .as_array()
        .map_or(&[], Vec::as_slice)
}

fn condition<'v>(object: &'v Value, type_: &str) -> Option<&'v Value> {
    conditions(object)
        .iter()
        .find(|condition| condition["type"] == type_)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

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
                .map(|target| of_target(&readiness, target, false).map(Result::unwrap))
        };
        assert_eq!(verdicts(ReadinessPolicy::SuccessfulCreate), [None; 3]);
        assert_eq!(
            verdicts(ReadinessPolicy::DeriveFromObject),
            [false, false, true].map(Some)
        );
        assert_eq!(
            verdicts(ReadinessPolicy::AllTrue),
            [false, true, false].map(Some)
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
            .all(|it| of_referent(it).is_ok())
        );
        assert!(
            [
                with(&[]),
                with(&[("Available", "True"), ("Ready", "False")]),
                outdated
            ]
            .iter()
            .all(|it| of_referent(it).is_err())
        );
    }
}
