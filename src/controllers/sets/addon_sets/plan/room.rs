//! Whether a cluster's binding has room for a set's inventory.
//!
//! All sets of a cluster share one binding. If the hub refused it as too large, none of them could
//! record anything, and so none could repair anything.

use super::entry::EntryDraft;
use crate::api::outfitter::addon_binding::InventoryItem;
use crate::controllers::sets::addon_sets::policy::Policy;
use crate::sources::Desired;

/// Just under the 1.5 MiB that etcd takes in one request by default.
const LIMIT_BYTES: usize = 1_500_000;
/// What other sets leave free beside a fleet set, so that they cannot keep it from growing.
pub const FLEET_RESERVE_BYTES: usize = 250_000;
/// For an entry's revision, state and message, and again for each of its charts.
const ENTRY_BYTES: usize = 1024;
/// An item without its names, once it has landed. Any object may turn out to be adopted.
const ITEM: &str = concat!(
    r#"{"apiVersion":"","kind":"","namespace":"","name":"","#,
    r#""sent":"000000000000","fields":"000000000000","adopted":true},"#,
);
const CONFIDENTIAL: &str = r#","confidential":true"#;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error(
    "its {objects} objects need {} kB in the cluster's AddonSetBinding, where other sets have {} \
     kB, and the limit is {} kB; nothing of this revision is sent",
    .needed / 1000, .taken / 1000, LIMIT_BYTES / 1000
)]
pub struct NoRoom {
    objects: usize,
    needed: usize,
    taken: usize,
}

/// The bytes that the entry takes in the binding once all its objects have landed.
pub fn size(draft: &EntryDraft) -> usize {
    let item_size = |item: &InventoryItem| {
        let names = [&item.api_version, &item.kind, &item.namespace, &item.name];
        let flag = usize::from(item.confidential) * CONFIDENTIAL.len();
        ITEM.len() + flag + names.into_iter().map(String::len).sum::<usize>()
    };
    let sources = draft.entry.spent_sources.iter().map(String::len);
    (1 + draft.entry.releases.len()) * ENTRY_BYTES
        + sources.sum::<usize>()
        + draft.inventory.values().map(item_size).sum::<usize>()
}

/// Fails if listing the `desired` objects would take the binding past its limit, when other sets
/// have `taken` so many bytes of it. An inventory that does not grow always has room.
pub fn check(
    draft: &EntryDraft,
    desired: &Desired,
    policy: &Policy,
    taken: usize,
) -> Result<(), NoRoom> {
    if (desired.identities()).all(|object| draft.inventory.contains_key(object)) {
        return Ok(());
    }
    let mut grown = draft.clone();
    grown.track(desired, policy);
    for manifest in desired.objects.iter().map(|object| &object.manifest) {
        if let Some(item) = grown.inventory.get_mut(&manifest.identity) {
            item.confidential |= manifest.confidential;
        }
    }
    let objects = grown.inventory.len();
    let needed = size(&grown);
    if objects == draft.inventory.len() || taken + needed <= LIMIT_BYTES {
        return Ok(());
    }
    Err(NoRoom {
        objects,
        needed,
        taken,
    })
}
