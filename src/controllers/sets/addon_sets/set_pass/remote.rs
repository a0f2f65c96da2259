//! A set's sources from outside the hub: what the ledger pins, and what checks have found since.

use std::collections::HashMap;

use crate::api::outfitter::addon_set::REFRESH_ANNOTATION;
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::source::SourceKind;
use crate::controllers::sets::addon_sets::rollout::{FetchState, SourceFetch};
use crate::controllers::sets::addon_sets::{AddonSets, SetPlan, StoredAddonSet};
use crate::payload::digest;
use crate::sources::PinnedContent;
use crate::sources::origins::{self, FetchError, Findings, Origin, OriginError, Subscription};

/// By the source's name: its content, or why the last try failed. A source whose first try has not
/// ended is absent.
pub type RemoteContents = HashMap<String, Result<PinnedContent, FetchError>>;

/// The revisions that [`contents`] needs in the plan.
pub fn pinned_revisions(plan: &SetPlan) -> Vec<String> {
    let pinned = plan.policy.spec.resources.iter().filter_map(|resource| {
        let origin = Origin::of(resource)?.ok()?;
        let (id, _) = origin.pin_in(&resource.name, &plan.ledger)?;
        Some(id.to_owned())
    });
    pinned.collect()
}

/// Subscribes to the set's origins, and notes in the plan how their checks stand.
pub fn contents(
    controller: &AddonSets,
    set: &StoredAddonSet,
    plan: &mut SetPlan,
) -> RemoteContents {
    let token = (set.annotation(REFRESH_ANNOTATION)).map(|value| digest::of::<8>([value]));
    let resources = set.spec.resources.iter();
    let sources: Vec<_> = resources
        .filter_map(|resource| Some((resource, RemoteSource::new(resource, plan)?)))
        .collect();
    let valid = sources
        .iter()
        .filter_map(|(_, source)| source.as_ref().ok());
    let subscriptions = valid.map(|source| source.subscription(controller, plan, token.as_ref()));
    let all_findings = (controller.origins).subscribe(&plan.key, subscriptions.collect());

    let mut all_findings = all_findings.into_iter();
    let mut contents = RemoteContents::new();
    for (resource, source) in sources {
        let (content, state) = match source {
            Ok(source) => source.settle(all_findings.next().unwrap_or_default(), token.clone()),
            Err(error) => (None, FetchState::Failed(error.into())),
        };
        let content = match (content, &state) {
            (None, FetchState::Failed(error)) => Some(Err(error.clone())),
            (content, _) => content.map(Ok),
        };
        contents.extend(content.map(|content| (resource.name.clone(), content)));
        plan.fetches.push(SourceFetch {
            kind: resource.kind,
            name: resource.name.clone(),
            state,
        });
    }
    contents
}

struct RemoteSource {
    name: String,
    origin: Origin,
    interval: std::time::Duration,
    pinned: Option<PinnedContent>,
}

impl RemoteSource {
    /// `None` for a source on the hub.
    fn new(resource: &SourceSpec, plan: &SetPlan) -> Option<Result<Self, OriginError>> {
        Some(Origin::of(resource)?.and_then(|origin| {
            let pinned = origin.pin_in(&resource.name, &plan.ledger);
            Ok(Self {
                name: resource.name.clone(),
                interval: origins::interval(resource)?,
                pinned: pinned
                    .and_then(|(id, pin)| PinnedContent::stored(pin, plan.revision(id).ok()?)),
                origin,
            })
        }))
    }

    fn subscription(
        &self,
        controller: &AddonSets,
        plan: &SetPlan,
        token: Option<&String>,
    ) -> Subscription {
        let secrets = controller.shell.hub().versions(SourceKind::Secret);
        let credentials = self.origin.secret_name.as_ref();
        let credentials = credentials.and_then(|name| secrets.get(&plan.key.sibling(name)));
        let pinned = self.pinned.as_ref();
        Subscription {
            name: self.name.clone(),
            origin: self.origin.clone(),
            interval: self.interval,
            pinned: pinned.map(PinnedContent::fetched),
            is_stale: token.is_some()
                && pinned.is_some_and(|it| it.pin.refreshed.as_ref() != token),
            refresh_token: token.cloned(),
            credentials_version: credentials.map(|secret| secret.version.clone()),
        }
    }

    /// The newest content that there is, and how its checks stand.
    fn settle(
        self,
        findings: Findings,
        token: Option<String>,
    ) -> (Option<PinnedContent>, FetchState) {
        let newest = findings.newest.map(|fetched| PinnedContent {
            pin: self.origin.pin(&self.name, fetched.found, token),
            content: fetched.content,
        });
        let content = newest.or(self.pinned);
        let state = match findings.last_check {
            Some(Ok(())) => FetchState::Fetched,
            Some(Err(error)) => FetchState::Failed(error),
            None if content.is_some() => FetchState::Checking,
            None => FetchState::Fetching,
        };
        (content, state)
    }
}
