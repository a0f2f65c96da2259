//! Puts a pipeline's output in the composite's status. It makes no request.

use serde_json::Value;

use super::InstanceStatus;
use crate::api::condition::ConditionStatus;
use crate::api::provider_kubernetes::object::READY;
use crate::functions::pipeline::PipelineOutput;
use crate::functions::{
    FunctionCondition, PipelineState, RESERVED_CONDITIONS, ReportTarget, ResourceReadiness,
};

/// Of a pipeline that has failed, only the conditions count.
pub fn update_status(output: &PipelineOutput, status: &mut InstanceStatus) {
    for condition in &output.conditions {
        set_function_condition(condition, status);
    }
    if output.failure.is_some() {
        mark_unreported_unknown(&output.conditions, status);
        return;
    }
    let mut desired_status = output.desired.composite.object["status"].clone();
    drop_nulls(&mut desired_status);
    status.set_user_fields(&desired_status);
    set_ready(&output.desired, status);
}

fn set_function_condition(condition: &FunctionCondition, status: &mut InstanceStatus) {
    let type_ = &condition.type_;
    if is_reserved(type_) {
        return;
    }
    status.set(
        type_,
        condition.status,
        &condition.reason,
        &condition.message,
    );
    if condition.target == ReportTarget::CompositeAndClaim
        && !status.claim_condition_types.contains(type_)
    {
        status.claim_condition_types.push(type_.clone());
    }
}

/// A condition that an earlier run has set, and that the failed run did not get to, may no longer
/// be true.
fn mark_unreported_unknown(reported: &[FunctionCondition], status: &mut InstanceStatus) {
    let message = "A fatal error occurred before the status of this condition could be determined.";
    for stored in status.conditions.clone() {
        let is_reported = reported.iter().any(|new| new.type_ == stored.type_);
        if !is_reported && !is_reserved(&stored.type_) {
            status.set(
                &stored.type_,
                ConditionStatus::Unknown,
                "FatalError",
                message,
            );
        }
    }
}

fn is_reserved(type_: &str) -> bool {
    RESERVED_CONDITIONS.contains(&type_)
}

/// A composite is ready when all its resources are, unless a function has decided it explicitly.
fn set_ready(desired: &PipelineState, status: &mut InstanceStatus) {
    let unready: Vec<_> = desired
        .resources
        .iter()
        .filter(|(_, resource)| resource.ready != ResourceReadiness::True)
        .map(|(name, _)| name.as_str())
        .collect();
    let declared = desired.composite.ready;
    if declared != ResourceReadiness::True && !unready.is_empty() {
        let message = format!("Unready resources: {}", listed(&unready));
        status.set(READY, false, "Creating", &message);
    } else if declared == ResourceReadiness::False {
        let message = "Composite resource was explicitly marked as unready by the composer";
        status.set(READY, false, "Creating", message);
    } else {
        status.set(READY, true, "Available", "");
    }
}

/// A KCL program writes None for what it does not know yet. The API server would drop such a field.
fn drop_nulls(value: &mut Value) {
    if let Some(fields) = value.as_object_mut() {
        fields.retain(|_, field| !field.is_null());
        fields.values_mut().for_each(drop_nulls);
    } else if let Some(items) = value.as_array_mut() {
        items.iter_mut().for_each(drop_nulls);
    }
}

/// Up to three names, and how many more there are, in Crossplane's wording.
pub fn listed(names: &[&str]) -> String {
    match names {
        [a, b, c] => format!("{a}, {b}, and {c}"),
        [a, b, c, rest @ ..] => format!("{a}, {b}, {c}, and {} more", rest.len()),
        _ => names.join(", "),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_listed_as_crossplane_does_it() {
        let names = ["a", "b", "c", "d", "e"];
        assert_eq!(
            [2, 3, 5].map(|count| listed(&names[..count])),
            ["a, b", "a, b, and c", "a, b, c, and 2 more"]
        );
    }
}
