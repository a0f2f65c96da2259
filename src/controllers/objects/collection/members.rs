//! Creating, repairing and deleting the member Objects of a collection.

use std::collections::BTreeMap;

use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{COLLISION_REASON, CollectionError, StoredCollection};
use crate::api::cluster_api::cluster::WATCH_FILTER_LABEL;
use crate::api::condition;
use crate::api::provider_kubernetes::collection::{MANAGER, MEMBER_LABEL, Observed};
use crate::api::provider_kubernetes::object::{ManagementAction, SYNCED};
use crate::api::{Key, Kind, Propagation};
use crate::client::watch::{Detail, RawObject};
use crate::client::{Request, Session};
use crate::controllers::objects::ObjectController;
use crate::controllers::objects::object::{StoredObject, identity};
use crate::runtime::Priority;

const MAX_MEMBERS: usize = 10_000;
const APPLIES_IN_FLIGHT: usize = 16;

/// Resources that would have members of the same name, which has only 28 bits of a hash.
#[derive(Debug, thiserror::Error)]
#[error(
    "{} would share the member {member}, so only one of them is observed; select the other with \
     another collection (members that are shared: {count})",
    targets.join(" and ")
)]
pub(super) struct Collision {
    /// The first such member.
    member: String,
    targets: Vec<String>,
    count: usize,
}

impl Collision {
    fn among(members: &BTreeMap<Key, Vec<Key>>) -> Option<Self> {
        let mut shared = members.iter().filter(|(_, targets)| targets.len() > 1);
        let (member, targets) = shared.next()?;
        Some(Self {
            member: member.name.clone(),
            targets: targets.iter().map(Key::to_string).collect(),
            count: 1 + shared.count(),
        })
    }
}

/// Gives the collection one member for each resource that it selects, and no others. A collision
/// holds up no other member.
pub(super) async fn sync(
    controller: &ObjectController,
    key: &Key,
    collection: &StoredCollection,
    session: &Session,
) -> Result<Option<Collision>, CollectionError> {
    if controller.serving.objects.of(key).is_none() {
        return Err(CollectionError::NoObjectCrd);
    }
    let objects = controller.objects.of(key);
    if !objects.is_synced() {
        return Err(CollectionError::ObjectsNotListed);
    }
    let owner_kind = &controller.collections.of(key).kind;
    let client = controller.shared.hub.client(Priority::Normal);
    let observed = &collection.spec.observe_objects;

    // The keys of the resources, by the key of their member.
    let mut to_apply: BTreeMap<Key, Vec<Key>> = BTreeMap::new();
    for target in list(session, observed).await? {
        let member = key.sibling(member_name(&key.name, observed, &target));
        to_apply.entry(member).or_default().push(target);
    }
    let collision = Collision::among(&to_apply);

    let is_unedited = is_generation_synced(collection);
    let existing = objects.select(&key.namespace, |object| {
        is_member(object, owner_kind, &key.name)
    });
    for (member, object) in existing {
        if !to_apply.contains_key(&member) && !object.is_deleting() {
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
            if let Err(error) = client.find(request).await {
                return Err(CollectionError::DeleteMember {
                    name: member.name,
                    error,
                });
            }
        } else if is_unedited
            && is_intact(&object, collection)
            && to_apply
                .get(&member)
                .is_some_and(|targets| observes_one_of(&object, targets))
        {
            to_apply.remove(&member);
        }
    }

    let apply = |(member, target): (Key, Key)| async move {
        let body = manifest(&objects.kind, owner_kind, collection, &member, &target).to_string();
        let request = Request::apply(&objects.kind, &member, body.into()).manager(MANAGER);
        match objects.write(client, request).await {
            Ok(_) => Ok(()),
            Err(error) => Err(CollectionError::ApplyMember {
                name: member.name,
                error,
            }),
        }
    };
    let members: Vec<_> = to_apply
        .into_iter()
        .filter_map(|(member, mut targets)| Some((member, targets.pop()?)))
        .collect();
    futures::stream::iter(members)
        .map(apply)
        .buffered(APPLIES_IN_FLIGHT)
        .try_collect::<()>()
        .await?;
    Ok(collision)
}

async fn list(session: &Session, observed: &Observed) -> Result<Vec<Key>, CollectionError> {
    let failed = |error| CollectionError::List {
        kind: observed.kind.clone(),
        error,
    };
    let kind = session
        .served(&observed.api_version, &observed.kind)
        .await
        .map_err(failed)?;
    let selector = observed
        .selector
        .query()
        .map_err(|error| CollectionError::Selector {
            kind: observed.kind.clone(),
            error,
        })?;
    let items = session
        .client
        .list(
            &kind,
            &observed.namespace,
            &selector,
            Detail::Metadata,
            MAX_MEMBERS,
        )
        .await
        .map_err(failed)?;
    Ok(items.iter().map(RawObject::key).collect())
}

/// Whether the last pass applied every member, and the spec has not been edited since.
fn is_generation_synced(collection: &StoredCollection) -> bool {
    let Some(status) = &collection.status else {
        return false;
    };
    condition::find(&status.conditions, SYNCED).is_some_and(|synced| {
        (synced.is_true() || synced.reason.as_deref() == Some(COLLISION_REASON))
            && synced.observed_generation == collection.metadata.generation
    })
}

/// A member has both the label and an owner reference. If the label were enough, anyone who labels
/// an Object could have it and its target deleted.
fn is_member(object: &StoredObject, owner_kind: &Kind, collection: &str) -> bool {
    let labels = object.metadata.labels.as_ref();
    let label = labels.and_then(|labels| labels.get(MEMBER_LABEL));
    let mut owners = object.metadata.owner_references.iter().flatten();
    label.is_some_and(|label| label == collection)
        && owners.any(|owner| owner.kind == owner_kind.name && owner.name == collection)
}

/// Whether a member still only observes, and is owned by this collection and not by an earlier one
/// of the same name.
fn is_intact(member: &StoredObject, collection: &StoredCollection) -> bool {
    let mut owners = member.metadata.owner_references.iter().flatten();
    member.spec.management_policies == [ManagementAction::Observe]
        && owners.any(|owner| Some(&owner.uid) == collection.metadata.uid.as_ref())
}

/// After a collision, a member may observe a resource that has since gone.
fn observes_one_of(member: &StoredObject, targets: &[Key]) -> bool {
    (member.manifest()).is_ok_and(|manifest| targets.contains(&identity(&manifest).key()))
}

/// The name that provider-kubernetes gives the same member.
fn member_name(collection: &str, observed: &Observed, target: &Key) -> String {
    let api_version = &observed.api_version;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let hash = Sha256::digest(format!(
        "{group}/{version}, Kind={}/{}/{}",
        observed.kind, target.namespace, target.name
    ));
    format!("{collection}-{}", &hex::encode(hash)[..7])
}

fn manifest(
    kind: &Kind,
    owner_kind: &Kind,
    collection: &StoredCollection,
    member: &Key,
    target: &Key,
) -> Value {
    let StoredCollection { metadata, spec, .. } = collection;
    let template = spec
        .object_template
        .clone()
        .and_then(|template| template.metadata);
    let template = template.unwrap_or_default();

    // A daemon with a watch filter must see the members of a collection that it serves.
    let mut labels = metadata.labels.clone().unwrap_or_default();
    labels.retain(|key, _| key == WATCH_FILTER_LABEL);
    labels.extend(template.labels);
    labels.insert(MEMBER_LABEL.into(), collection.name().into());

    let mut target_manifest = json!({
        "apiVersion": spec.observe_objects.api_version,
        "kind": spec.observe_objects.kind,
        "metadata": {"name": target.name},
    });
    if !target.namespace.is_empty() {
        target_manifest["metadata"]["namespace"] = json!(target.namespace);
    }
    json!({
        "apiVersion": kind.api_version,
        "kind": kind.name,
        "metadata": {
            "name": member.name,
            "labels": labels,
            "annotations": template.annotations,
            "ownerReferences": [{
                "apiVersion": owner_kind.api_version,
                "kind": owner_kind.name,
                "name": metadata.name,
                "uid": metadata.uid,
            }],
        },
        "spec": {
            "managementPolicies": [ManagementAction::Observe],
            "providerConfigRef": spec.provider_config_ref,
            "forProvider": {"manifest": target_manifest},
        },
    })
}
