//! The row of each claim or namespaced composite, from its conditions.

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::object_rows::by_conditions;
use super::read::StatusSnapshot;
use super::rows::{RowState, StatusRow};
use crate::api::Stored;
use crate::api::condition::Condition;
use crate::api::provider_kubernetes::object::PAUSED_ANNOTATION;

pub type ListedClaim = Stored<IgnoredAny, Option<ClaimStatus>>;

#[derive(Deserialize)]
pub struct ClaimStatus {
    #[serde(default)]
    conditions: Vec<Condition>,
}

pub fn rows(snapshot: &StatusSnapshot) -> impl Iterator<Item = StatusRow> {
    snapshot.claims.iter().map(|(kind, claim)| {
        let conditions = claim.status.as_ref().map_or(&[][..], |it| &it.conditions);
        let verdict = if claim.annotation(PAUSED_ANNOTATION) == Some("true") {
            RowState::Paused.because("the claim is paused")
        } else {
            by_conditions(
                conditions,
                claim.metadata.generation,
                "its composite is not ready",
            )
        };
        StatusRow::of_object(kind, claim.key(), "", verdict)
    })
}
