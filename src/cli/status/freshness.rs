//! What `--wait` checks last: that the daemon has read the sets' Secrets and ConfigMaps as they are.

use std::collections::HashMap;

use super::read::StatusSnapshot;
use super::rows::{RowState, StatusRow};
use crate::api::outfitter::addon_set::KIND;
use crate::api::outfitter::addon_source::SourceSpec;
use crate::cli::reader::HubReader;
use crate::controllers::sets::addon_sets::StoredAddonSet;
use crate::sources::{FetchedSource, SourceContent, Unavailable, digest_of_contents};

/// A row for each AddonSet among `rows` whose status is not about its sources as they are now.
pub async fn unseen_edits(
    reader: &HubReader,
    snapshot: &mut StatusSnapshot,
    rows: &[StatusRow],
) -> Vec<StatusRow> {
    let mut unseen = Vec::new();
    for set in &snapshot.addon_sets {
        let key = set.key();
        let is_about_it = |row: &StatusRow| {
            row.kind == KIND && row.namespace == key.namespace && row.set == key.name
        };
        let observed = set.status.observed_sources.as_ref();
        if set.spec.suspend || observed.is_none() || !rows.iter().any(is_about_it) {
            continue;
        }
        let verdict = match present_digest(reader, set).await {
            Ok(present) if present.as_ref() == observed => continue,
            Ok(_) => RowState::Outdated
                .because("the daemon has not processed an edit of its sources yet"),
            Err(Unavailable::Unreadable(error)) if error.code() == Some(403) => {
                snapshot.unread_sources.push(key);
                continue;
            }
            Err(error) => RowState::Pending.because(format!("one of its sources: {error}")),
        };
        unseen.push(StatusRow::of_set(KIND, &key, "", verdict));
    }
    unseen
}

async fn present_digest(
    reader: &HubReader,
    set: &StoredAddonSet,
) -> Result<Option<String>, Unavailable> {
    let mut contents = HashMap::new();
    for source in set.spec.resources.iter().flat_map(SourceSpec::hub_inputs) {
        let key = set.key().sibling(&source.name);
        let content = match FetchedSource::fetch(&reader.client, source.kind, &key).await {
            Err(error @ Unavailable::Unreadable(_)) => return Err(error),
            fetched => fetched.map(|it| SourceContent::new(it).into()),
        };
        contents.insert(source, content);
    }
    Ok(digest_of_contents(&contents))
}
