//! Revisions in Secrets, so that a cluster can keep or return to content that the sources no longer have.
//!
//! This is a stored format. The Secrets `<set>.rev-<id>-<n>` count from 0. Each has a piece of one gzip stream under
//! `content`, and the number of pieces under `pieces`. The stream is a line of JSON that names each source with its
//! keys and their lengths, followed by the values.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::revision::{self, Revision, RevisionPart, SourceContent};
use super::stored::StoredAddonSet;
use crate::api::outfitter::addon_set::{self, API_VERSION, KIND, SourceSpec};
use crate::api::source::SourceKind;
use crate::api::{Key, builtin};
use crate::client::{Request, RequestError};
use crate::payload::{digest, gzip};
use crate::runtime::{Hub, ObjectVersion, Priority};
use crate::sources::Content;

const SECRET_TYPE: &str = "outfitter.dev/revision";
const PIECE_BYTES: usize = 900 << 10;
/// A source's keys, and data that was compressed badly, come on top of what a revision may unpack to.
const MAX_STREAM_BYTES: usize = 4 * revision::MAX_BYTES;

#[derive(Serialize, Deserialize)]
struct Heading {
    resource: SourceSpec,
    lengths: BTreeMap<String, usize>,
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
    let mut stream =
        format!("{}\n", json!(parts.iter().map(heading).collect::<Vec<_>>())).into_bytes();
    stream.extend(
        parts
            .iter()
            .flat_map(|part| part.source.values.values())
            .flatten(),
    );
    gzip::pack(&stream)
}

fn decode(packed: &[u8]) -> Option<Vec<RevisionPart>> {
    let stream = gzip::unpack(packed, MAX_STREAM_BYTES).ok()?;
    let (line, mut rest) = stream.split_at(stream.iter().position(|byte| *byte == b'\n')? + 1);
    let part = |Heading { resource, lengths }| {
        let values = lengths
            .into_iter()
            .map(|(key, length)| Some((key, rest.split_off(..length)?.to_vec())));
        let content = Content {
            values: values.collect::<Option<_>>()?,
            ..Content::default()
        };
        Some(RevisionPart {
            resource,
            source: SourceContent::new(content).into(),
        })
    };
    serde_json::from_slice::<Vec<Heading>>(line)
        .ok()?
        .into_iter()
        .map(part)
        .collect()
}

fn prefix(set: &Key, id: &str) -> String {
    format!("{}.rev-{id}-", digest::shortened(&set.name, 200))
}

fn piece(set: &Key, id: &str, index: usize) -> Key {
    set.sibling(format!("{}{index}", prefix(set, id)))
}

/// The names of the sets that own a Secret.
pub fn owners(stamp: &ObjectVersion) -> impl Iterator<Item = &str> {
    stamp
        .owners
        .iter()
        .filter(|owner| addon_set::is_owner(owner))
        .map(|owner| owner.name.as_str())
}

/// Stores the revision, unless all its pieces are there.
pub async fn store(
    hub: &Hub,
    set: &StoredAddonSet,
    revision: &Revision,
) -> Result<(), RequestError> {
    let (parts, stamps) = (revision.parts.clone(), hub.versions(SourceKind::Secret));
    let packed = tokio::task::spawn_blocking(move || encode(&parts)).await;
    let packed = packed.map_err(|error| RequestError::Unusable(error.to_string()))?;
    let keys: Vec<_> = (0..packed.len().div_ceil(PIECE_BYTES))
        .map(|index| piece(&set.key(), &revision.id, index))
        .collect();
    // The garbage collector is about to take what an earlier set of this name owns.
    let is_there = |key: &Key| {
        stamps
            .get(key)
            .is_some_and(|it| it.owners.iter().any(|owner| owner.uid == set.uid()))
    };
    if keys.iter().all(is_there) {
        return Ok(());
    }
    let owner = json!({"apiVersion": API_VERSION, "kind": KIND, "name": set.metadata.name, "uid": set.uid()});
    for (key, content) in keys.iter().zip(packed.chunks(PIECE_BYTES)) {
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": SECRET_TYPE,
            "metadata": {"name": key.name, "ownerReferences": [owner]},
            "data": {"content": BASE64_STANDARD.encode(content), "pieces": BASE64_STANDARD.encode(keys.len().to_string())},
        });
        let request = Request::apply(&builtin::SECRET, key, secret.to_string().into());
        stamps.write(hub.client(Priority::Urgent), request).await?;
    }
    Ok(())
}

/// The outer `Err` is the hub's, and the inner says what is wrong with the Secrets.
pub async fn load(
    hub: &Hub,
    set: &Key,
    id: &str,
) -> Result<Result<Revision, String>, RequestError> {
    let lost = |index: usize| {
        format!(
            "revision {id}: its Secret {} is gone or damaged",
            piece(set, id, index).name
        )
    };
    let mut packed = Vec::new();
    for index in 0..=MAX_STREAM_BYTES / PIECE_BYTES {
        let request = Request::get(&builtin::SECRET, &piece(set, id, index));
        let secret: Option<Secret> = hub.client(Priority::Urgent).fetch(request).await?;
        let mut data = secret.and_then(|secret| secret.data).unwrap_or_default();
        let Some((content, pieces)) = data.remove("content").zip(data.remove("pieces")) else {
            return Ok(Err(lost(index)));
        };
        packed.extend(content.0);
        if pieces.0 == (index + 1).to_string().as_bytes() {
            break;
        }
    }
    let (set, id, damaged) = (set.clone(), id.to_owned(), lost(0));
    let parse = move || {
        Revision::parse(
            &set,
            decode(&packed)
                .filter(|parts| Revision::id(parts) == id)
                .ok_or(damaged)?,
        )
    };
    tokio::task::spawn_blocking(parse)
        .await
        .map_err(|error| RequestError::Unusable(error.to_string()))
}

/// Deletes the Secrets of every revision but these.
pub async fn keep_only(hub: &Hub, set: &Key, ids: &[String]) -> Result<(), RequestError> {
    let (stamps, any) = (hub.versions(SourceKind::Secret), prefix(set, ""));
    for (key, stamp) in stamps.select(&set.namespace, |stamp| {
        owners(stamp).any(|name| name == set.name)
    }) {
        let is_revision = key.name.starts_with(any.trim_end_matches('-'));
        if is_revision && !ids.iter().any(|id| key.name.starts_with(&prefix(set, id))) {
            stamps
                .delete(
                    hub.client(Priority::Normal),
                    &key,
                    &stamp.uid,
                    &stamp.version,
                )
                .await?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::super::revision::tests::part;
    use super::*;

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
