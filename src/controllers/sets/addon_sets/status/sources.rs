//! `status.sources` and the `Fetched` condition.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::condition::{self, Condition};
use crate::api::outfitter::addon_status::{AddonSetStatus, FETCHED, SourceStatus};
use crate::controllers::sets::addon_sets::SetPlan;
use crate::controllers::sets::addon_sets::rollout::{FetchState, NAMED_SOURCES};
use crate::telemetry::text;

const FETCHING: &str = "Fetching";
const MAX_MESSAGE_BYTES: usize = 1024;

/// Fills them in. While a pinned source is checked, as after a restart, what `old` says of it stands.
pub fn report(plan: &SetPlan, old: &AddonSetStatus, status: &mut AddonSetStatus, now: &Time) {
    status.sources = sources(plan, old);
    match fetched(plan, old) {
        Some(fetched) => condition::set(&mut status.conditions, fetched, now),
        None => status.conditions.retain(|it| it.type_ != FETCHED),
    }
}

fn sources(plan: &SetPlan, old: &AddonSetStatus) -> Vec<SourceStatus> {
    let pins = plan
        .ledger
        .newest()
        .map_or(&[][..], |record| &record.sources);
    let resources = plan.policy.spec.resources.iter();
    let versioned = resources.filter(|it| it.is_chart() || it.on_hub().is_none());
    let statuses = versioned.map(|resource| {
        let name = &resource.name;
        let fetch = plan.fetches.iter().find(|fetch| fetch.name == *name);
        let message = match fetch.map(|fetch| &fetch.state) {
            Some(FetchState::Failed(error)) => {
                Some(text::truncated(error.to_string(), MAX_MESSAGE_BYTES))
            }
            Some(FetchState::Checking) => {
                let before = old.sources.iter().find(|source| source.name == *name);
                before.and_then(|source| source.message.clone())
            }
            Some(FetchState::Fetching | FetchState::Fetched) | None => None,
        };
        let pin = pins.iter().find(|pin| pin.name == *name);
        SourceStatus {
            name: name.clone(),
            found: pin.map(|pin| pin.found.clone()).unwrap_or_default(),
            message,
        }
    });
    statuses.collect()
}

/// `None` for a set that fetches nothing.
fn fetched(plan: &SetPlan, old: &AddonSetStatus) -> Option<Condition> {
    let condition = |holds, reason, message: String| {
        let message = text::truncated(message, NAMED_SOURCES * MAX_MESSAGE_BYTES);
        Condition::new(FETCHED, Some(holds), reason, &message, plan.generation)
    };
    let failures: Vec<_> = plan.failed_fetches().take(NAMED_SOURCES).collect();
    if let Some((_, first)) = failures.first() {
        let sentences = failures
            .iter()
            .map(|(fetch, error)| format!("{fetch}: {error}"));
        let message = sentences.collect::<Vec<_>>().join(". ");
        return Some(condition(false, first.reason().word(), message));
    }
    let in_state = |state| plan.fetches.iter().find(move |fetch| fetch.state == state);
    if let Some(fetch) = in_state(FetchState::Fetching) {
        return Some(condition(
            false,
            FETCHING,
            format!("{fetch} is being fetched"),
        ));
    }
    let before = condition::find(&old.conditions, FETCHED);
    if in_state(FetchState::Checking).is_some()
        && let Some(before) = before.filter(|before| before.reason.as_deref() != Some(FETCHING))
    {
        return Some(Condition {
            observed_generation: Some(plan.generation),
            ..before.clone()
        });
    }
    let message = "Every source has been fetched".into();
    (!plan.fetches.is_empty()).then(|| condition(true, FETCHED, message))
}

/// The reason of the `Fetched` condition, for the metrics. `None` for a set that fetches nothing.
pub fn fetch_reason(plan: &SetPlan) -> Option<String> {
    fetched(plan, &AddonSetStatus::default())?.reason
}
