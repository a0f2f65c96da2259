//! Revisions in Secrets, so that a cluster can keep or return to content that the sources no longer
//! have.
//!
//! This is a stored format. The Secrets `<set>.rev-<id>-<n>` count from 0. Each has a piece of one
//! gzip stream under `content`, and the number of pieces under `pieces`. The stream is a line of
//! JSON that names each source with its keys and their lengths, followed by the values.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use regex::Regex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{FetchedSource, PARSERS, Revision, RevisionError, RevisionPart, SourceContent};
use crate::api::outfitter::addon_set::{self, API_VERSION, KIND};
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::source::SourceKind;
use crate::api::{Key, builtin};
use crate::client::{Client, Request, RequestError};
use crate::payload::{MAX_SET_BYTES, Values, digest, gzip};
use crate::runtime::{Hub, ObjectVersion, Priority};

const SECRET_TYPE: &str = "outfitter.dev/revision";
const PIECE_BYTES: usize = 900 << 10;
/// A source's keys, and data that compresses badly, come on top of what a revision may unpack to.
const MAX_STREAM_BYTES: usize = 4 * MAX_SET_BYTES;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ArchiveError {
    /// The hub has failed a request, which says nothing about the revision.
    #[error(transparent)]
    Hub(#[from] RequestError),
    #[error(transparent)]
    Revision(#[from] RevisionError),
}

/// What the stream's first line says of one source.
#[derive(Serialize, Deserialize)]
struct Heading {
    resource: SourceSpec,
    lengths: BTreeMap<String, usize>,
}

/// Stores the revision in Secrets that the set owns, unless they are all there.
pub async fn store(
    hub: &Hub,
    set: &Key,
    uid: &str,
    revision: &Revision,
) -> Result<(), ArchiveError> {
    let parts = revision.parts.clone();
    let packed = PARSERS
        .run(move || encode(&parts))
        .await
        .map_err(|_| RevisionError::Crashed)?;
    let count = packed.len().div_ceil(PIECE_BYTES);
    let keys: Vec<_> = (0..count)
        .map(|index| piece_key(set, &revision.id, index))
        .collect();

    // The garbage collector is about to delete what an earlier set of this name owns.
    let secrets = hub.versions(SourceKind::Secret);
    let is_owned = |key: &Key| {
        secrets
            .get(key)
            .is_some_and(|secret| secret.owners.iter().any(|owner| owner.uid == uid))
    };
    if keys.iter().all(is_owned) {
        return Ok(());
    }

    let owner = owner_reference(set, uid);
    for (key, content) in keys.iter().zip(packed.chunks(PIECE_BYTES)) {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {"name": key.name, "ownerReferences": [owner]},
            "data": {
                "content": BASE64_STANDARD.encode(content),
                "pieces": BASE64_STANDARD.encode(count.to_string()),
            },
        });
        let request = Request::apply(&builtin::SECRET, key, secret.to_string().into());
        secrets.write(hub.client(Priority::Urgent), request).await?;
    }
    Ok(())
}

pub async fn load(hub: &Client, set: &Key, id: &str) -> Result<Revision, ArchiveError> {
    let lost = |index| RevisionError::Lost {
        id: id.into(),
        secret: piece_key(set, id, index).name,
    };
    let mut packed = Vec::new();
    for index in 0..=MAX_STREAM_BYTES / PIECE_BYTES {
        let request = Request::get(&builtin::SECRET, &piece_key(set, id, index));
        let secret: Option<Secret> = hub.fetch(request).await?;
        let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
        let content = data.remove("content").ok_or_else(|| lost(index))?;
        let count = data.remove("pieces").ok_or_else(|| lost(index))?;
        packed.extend(content.0);
        if count.0 == (index + 1).to_string().as_bytes() {
            break;
        }
    }

    let damaged = lost(0);
    let set = set.clone();
    let id = id.to_owned();
    let parse = move || match decode(&packed) {
        Some(parts) if Revision::id(&parts) == id => Revision::parse(&set, parts),
        _ => Err(damaged),
    };
    Ok(PARSERS
        .run(parse)
        .await
        .map_err(|_| RevisionError::Crashed)??)
}

pub fn has(hub: &Hub, set: &Key, id: &str) -> bool {
    let secrets = hub.versions(SourceKind::Secret);
    secrets.get(&piece_key(set, id, 0)).is_some()
}

/// Whether the revision is stored and has no owner, by a live read.
pub async fn is_disowned(hub: &Hub, set: &Key, id: &str) -> Result<bool, RequestError> {
    let request = Request::get(&builtin::SECRET, &piece_key(set, id, 0)).metadata_only();
    let Some(secret) = hub.client(Priority::Urgent).find(request).await? else {
        return Ok(false);
    };
    Ok(secret
        .metadata()?
        .owner_references
        .unwrap_or_default()
        .is_empty())
}

/// Deletes the Secrets of every revision of the set but these. Those that stay get the set as their
/// owner if they have none, as after a restore.
pub async fn keep_only(
    hub: &Hub,
    set: &Key,
    uid: &str,
    ids: &BTreeSet<String>,
) -> Result<(), RequestError> {
    static PIECE: LazyLock<Regex> = crate::pattern!("^([0-9a-f]{12})-[0-9]+$");
    let secrets = hub.versions(SourceKind::Secret);
    let client = hub.client(Priority::Normal);
    let may_be_ours = |secret: &ObjectVersion| {
        secret.owners.is_empty() || owners(secret).any(|name| name == set.name)
    };
    let prefix = name_prefix(set);
    for (key, secret) in secrets.select(&set.namespace, may_be_ours) {
        let Some(piece) = key
            .name
            .strip_prefix(&prefix)
            .and_then(|rest| PIECE.captures(rest))
        else {
            continue;
        };
        if !ids.contains(&piece[1]) {
            secrets
                .delete(client, &key, &secret.uid, &secret.version)
                .await?;
        } else if secret.owners.is_empty() {
            let metadata =
                json!({"uid": secret.uid, "ownerReferences": [owner_reference(set, uid)]});
            let request =
                Request::strategic_merge(&builtin::SECRET, &key, &json!({"metadata": metadata}));
            secrets.write(client, request).await?;
        }
    }
    Ok(())
}

fn owner_reference(set: &Key, uid: &str) -> Value {
    json!({"apiVersion": API_VERSION, "kind": KIND, "name": set.name, "uid": uid})
}

/// The names of the AddonSets that own a Secret.
pub fn owners(secret: &ObjectVersion) -> impl Iterator<Item = &str> {
    let sets = secret
        .owners
        .iter()
        .filter(|owner| addon_set::is_owner(owner));
    sets.map(|owner| owner.name.as_str())
}

fn name_prefix(set: &Key) -> String {
    format!("{}.rev-", digest::shortened(&set.name, 200))
}

fn piece_key(set: &Key, id: &str, index: usize) -> Key {
    set.sibling(format!("{}{id}-{index}", name_prefix(set)))
}

fn encode(parts: &[RevisionPart]) -> Vec<u8> {
    let heading = |part: &RevisionPart| Heading {
        resource: part.resource.clone(),
        lengths: part
            .source
            .values
            .iter()
            .map(|(key, value)| (key.clone(), value.len()))
            .collect(),
    };
    let headings: Vec<_> = parts.iter().map(heading).collect();
    let mut stream = format!("{}\n", json!(headings)).into_bytes();
    stream.extend(
        parts
            .iter()
            .flat_map(|part| part.source.values.values())
            .flatten(),
    );
    gzip::pack(&stream)
}

/// `None` if the stream is damaged.
fn decode(packed: &[u8]) -> Option<Vec<RevisionPart>> {
    let stream = gzip::unpack(packed, MAX_STREAM_BYTES).ok()?;
    let line_end = stream.iter().position(|byte| *byte == b'\n')?;
    let (line, mut rest) = stream.split_at(line_end + 1);
    let mut parts = Vec::new();
    for Heading { resource, lengths } in serde_json::from_slice::<Vec<Heading>>(line).ok()? {
        let mut values = Values::new();
        for (key, length) in lengths {
            values.insert(key, rest.split_off(..length)?.to_vec());
        }
        let source = SourceContent::new(FetchedSource::of_values(values)).into();
        parts.push(RevisionPart { resource, source });
    }
    Some(parts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sources::part;

    const STREAM: &str = concat!(
        r#"[{"lengths":{"k":3},"resource":{"kind":"ConfigMap","name":"a","template":true}},"#,
        r#"{"lengths":{"l":2},"resource":{"kind":"ConfigMap","name":"b"}}]"#,
        "\nx\nyzz"
    );

    #[test]
    fn a_stored_revision_opens_whole_and_keeps_its_id() {
        let parts = [part("a", true, "k", b"x\ny"), part("b", false, "l", b"zz")];
        assert_eq!(
            gzip::unpack(&encode(&parts), 1000).unwrap(),
            STREAM.as_bytes()
        );
        assert_eq!(
            Revision::id(&decode(&gzip::pack(STREAM.as_bytes())).unwrap()),
            "17f33e96f314"
        );
        assert_eq!(Revision::id(&parts), "17f33e96f314");
        assert!(decode(&gzip::pack(&STREAM.as_bytes()[..STREAM.len() - 1])).is_none());
    }
}
