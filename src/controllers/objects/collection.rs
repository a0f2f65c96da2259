//! The pass for one ObservedObjectCollection: list the cluster, and keep an observe-only Object for each match.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Controller;
use super::config::Reach;
use super::object::{Object, annotation, slim};
use crate::api::cluster_api::cluster::WATCH_FILTER_LABEL;
use crate::api::condition::{self, Condition};
use crate::api::provider_kubernetes::collection::{
    CollectionSpec, CollectionStatus, MANAGER, MEMBER_LABEL, Observed,
};
use crate::api::provider_kubernetes::object::{ManagementAction, PAUSED_ANNOTATION, READY, SYNCED};
use crate::api::{Key, Kind, Propagation};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Request, RequestError, Session};
use crate::runtime::{Backoff, Mirrored, Next, Priority};

const MAX_MEMBERS: usize = 10_000;

#[derive(Debug, PartialEq, Deserialize)]
pub struct Collection {
    pub metadata: ObjectMeta,
    pub spec: CollectionSpec,
    status: Option<CollectionStatus>,
}

impl Mirrored for Collection {
    type Stored = Self;

    fn shrink(collection: Self) -> Self {
        Self {
            metadata: slim(collection.metadata),
            ..collection
        }
    }
}

pub async fn run(controller: Arc<Controller>, key: Key) -> Next {
    let mirror = controller.collections.of(&key);
    let is_live = |it: &Arc<Collection>| {
        controller.serves(&key, &it.metadata) && it.metadata.deletion_timestamp.is_none()
    };
    let Some(collection) = mirror.get(&key).filter(is_live) else {
        return Next::Done;
    };
    let paused = annotation(&collection.metadata, PAUSED_ANNOTATION) == Some("true");
    let result = match controller.reach(&key, &collection.spec.provider_config_ref) {
        _ if paused => Ok(()),
        Reach::Pending => return Next::Done,
        Reach::Closed(cause) => Err(format!("connect failed: {cause}")),
        Reach::Open(_, session) => sync(&controller, &key, &collection, &session).await,
    };

    let (old, now) = (
        collection.status.clone().unwrap_or_default(),
        condition::now(),
    );
    let mut status = old.clone();
    let (reason, message, next) = match &result {
        Ok(()) if paused => ("ReconcilePaused", "", Next::Done),
        Ok(()) => (
            "ReconcileSuccess",
            "",
            Next::After(controller.options.next_poll(None, true)),
        ),
        Err(cause) => (
            "ReconcileError",
            cause.as_str(),
            Next::Retry(Backoff::Object),
        ),
    };
    let synced = result.is_ok() && !paused;
    condition::set(
        &mut status.conditions,
        Condition::terse(
            SYNCED,
            synced,
            reason,
            message,
            collection.metadata.generation,
        ),
        &now,
    );
    if synced {
        condition::set(
            &mut status.conditions,
            Condition::terse(READY, true, "Available", "", None),
            &now,
        );
        status.membership_label = [(MEMBER_LABEL.into(), key.name.clone())].into();
    }
    if status == old {
        return next;
    }
    let patch = json!({"metadata": {"resourceVersion": collection.metadata.resource_version}, "status": status});
    let request = Request::merge(&mirror.kind, &key, &patch).status();
    mirror
        .write(controller.shared.hub.client(Priority::Normal), request)
        .await
        .map_or(Next::Retry(Backoff::Object), |_| next)
}

async fn sync(
    controller: &Controller,
    key: &Key,
    collection: &Collection,
    session: &Session,
) -> Result<(), String> {
    let objects = controller.objects.of(key);
    let client = controller.shared.hub.client(Priority::Normal);
    controller
        .serving
        .objects
        .of(key)
        .as_ref()
        .ok_or("the Object CRD is not installed")?;
    let observed = &collection.spec.observe_objects;
    let matches = list(session, observed)
        .await
        .map_err(|error| format!("cannot list {}: {error}", observed.kind))?;
    let mut wanted: BTreeMap<_, _> = matches
        .into_iter()
        .map(|found| (key.sibling(member_name(&key.name, observed, &found)), found))
        .collect();

    let synced = condition::find(
        collection.status.as_ref().map_or(&[], |it| &it.conditions),
        SYNCED,
    );
    let is_unedited = synced
        .is_some_and(|it| it.is_true() && it.observed_generation == collection.metadata.generation);
    let owner = &controller.collections.of(key).kind;
    for (member, object) in
        objects.select(&key.namespace, |object| is_member(object, owner, &key.name))
    {
        let is_intact = object.spec.management_policies == [ManagementAction::Observe]
            && object
                .metadata
                .owner_references
                .iter()
                .flatten()
                .any(|it| Some(&it.uid) == collection.metadata.uid.as_ref());
        if !wanted.contains_key(&member) && object.metadata.deletion_timestamp.is_none() {
            let version = object
                .metadata
                .resource_version
                .as_deref()
                .unwrap_or_default();
            let request = Request::delete(
                &objects.kind,
                &member,
                object.uid(),
                Some(version),
                Propagation::Background,
            );
            client
                .find(request)
                .await
                .map_err(|error| format!("cannot delete the member {}: {error}", member.name))?;
        } else if is_unedited && is_intact {
            wanted.remove(&member);
        }
    }
    let apply = |(member, found): (Key, Key)| async move {
        let body = manifest(&objects.kind, owner, collection, &member, &found).to_string();
        let written = objects
            .write(
                client,
                Request::apply(&objects.kind, &member, body.into()).manager(MANAGER),
            )
            .await;
        written
            .map(drop)
            .map_err(|error| format!("cannot apply the member {}: {error}", member.name))
    };
    futures::stream::iter(wanted)
        .map(apply)
        .buffered(16)
        .try_collect()
        .await
}

async fn list(session: &Session, observed: &Observed) -> Result<Vec<Key>, RequestError> {
    let kind = session
        .served(&observed.api_version, &observed.kind)
        .await?;
    let selector = observed
        .selector
        .query()
        .map_err(|error| error.to_string())
        .map_err(RequestError::Unusable)?;
    let items = session
        .client
        .list(
            &kind,
            &observed.namespace,
            &selector,
            Detail::Metadata,
            MAX_MEMBERS,
        )
        .await?;
    Ok(items.iter().map(RawObject::key).collect())
}

/// A label alone does not make a member, or labelling an Object would get it and its target deleted.
fn is_member(object: &Object, owner: &Kind, collection: &str) -> bool {
    object
        .metadata
        .labels
        .as_ref()
        .and_then(|labels| labels.get(MEMBER_LABEL))
        .is_some_and(|it| it == collection)
        && object
            .metadata
            .owner_references
            .iter()
            .flatten()
            .any(|it| it.kind == owner.name && it.name == collection)
}

/// The name that provider-kubernetes gives the same member.
fn member_name(collection: &str, observed: &Observed, found: &Key) -> String {
    let (group, version) = observed
        .api_version
        .split_once('/')
        .unwrap_or(("", &observed.api_version));
    let hash = Sha256::digest(format!(
        "{group}/{version}, Kind={}/{}/{}",
        observed.kind, found.namespace, found.name
    ));
    format!("{collection}-{}", &hex::encode(hash)[..7])
}

fn manifest(
    kind: &Kind,
    owner: &Kind,
    collection: &Collection,
    member: &Key,
    found: &Key,
) -> Value {
    let Collection { metadata, spec, .. } = collection;
    let template = spec
        .object_template
        .clone()
        .and_then(|it| it.metadata)
        .unwrap_or_default();
    // A daemon with a watch filter must see the members of a collection that it serves.
    let mut labels: BTreeMap<_, _> = metadata
        .labels
        .clone()
        .into_iter()
        .flatten()
        .filter(|(key, _)| key == WATCH_FILTER_LABEL)
        .collect();
    labels.extend(template.labels);
    labels.insert(
        MEMBER_LABEL.into(),
        metadata.name.clone().unwrap_or_default(),
    );
    let owner = json!({"apiVersion": owner.api_version, "kind": owner.name, "name": metadata.name, "uid": metadata.uid});
    let namespace = Some(found.namespace.clone()).filter(|namespace| !namespace.is_empty());
    let target = ObjectMeta {
        name: Some(found.name.clone()),
        namespace,
        ..ObjectMeta::default()
    };
    let target = json!({"apiVersion": spec.observe_objects.api_version, "kind": spec.observe_objects.kind, "metadata": target});
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {"name": member.name, "labels": labels, "annotations": template.annotations, "ownerReferences": [owner]},
        "spec": {
            "managementPolicies": [ManagementAction::Observe],
            "providerConfigRef": spec.provider_config_ref,
            "forProvider": {"manifest": target},
        },
    })
}
