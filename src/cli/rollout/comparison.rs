//! `outfitter history --diff`: what differs between two revisions, as their sources are written.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use anyhow::{Context, anyhow};
use serde_json::{Value, json};

use super::history::find;
use crate::api::outfitter::addon_ledger::RevisionRecord;
use crate::apply::Preview;
use crate::cli::plan::diff;
use crate::cli::reader::HubReader;
use crate::cli::table::harmless;
use crate::controllers::sets::addon_sets::StoredAddonSet;
use crate::payload::{self, Identity, Sensitivity, gzip};
use crate::sources::{RevisionPart, archive};

/// By what a line calls it: an object, or the settings of a source, and whether it is confidential.
type Contents = BTreeMap<String, (Value, bool)>;

pub async fn compare(
    reader: &HubReader,
    set: &StoredAddonSet,
    range: &str,
) -> anyhow::Result<String> {
    let (old, new) = range
        .split_once("..")
        .context("--diff takes two revisions, such as 3..4")?;
    let ledger = set.ledger();
    let (old, new) = (find(set, &ledger, old)?, find(set, &ledger, new)?);
    let mut before = contents(reader, set, old).await?;
    let mut after = contents(reader, set, new).await?;

    let mut changes = String::new();
    for name in before
        .keys()
        .chain(after.keys())
        .cloned()
        .collect::<BTreeSet<_>>()
    {
        let [before, after] =
            [&mut before, &mut after].map(|it| it.remove(&name).unwrap_or_default());
        let verb = match (&before.0, &after.0) {
            (old, new) if old == new => continue,
            (Value::Null, _) => "add",
            (_, Value::Null) => "remove",
            _ => "change",
        };
        writeln!(changes, "\n  {verb} {}", harmless(&name))?;
        if !after.0.is_null() {
            let sensitivity = Sensitivity::confidential_if(before.1 || after.1);
            for line in diff::lines(Preview {
                before: before.0,
                after: after.0,
                sensitivity,
            }) {
                writeln!(changes, "    {}", harmless(&line))?;
            }
        }
    }
    if changes.is_empty() {
        changes.push_str("Nothing differs in their objects or settings.\n");
    }
    Ok(format!(
        "From {}\nTo   {}\n{changes}",
        describe(old),
        describe(new)
    ))
}

fn describe(record: &RevisionRecord) -> String {
    let mut words = vec![format!("revision {}", record.id)];
    words.extend(record.sources.iter().map(ToString::to_string));
    harmless(&words.join(", "))
}

async fn contents(
    reader: &HubReader,
    set: &StoredAddonSet,
    record: &RevisionRecord,
) -> anyhow::Result<Contents> {
    let revision = archive::load(&reader.client, &set.key(), &record.id).await;
    let revision = revision.with_context(|| format!("cannot read revision {}", record.id))?;
    let mut contents = Contents::new();
    for part in &revision.parts {
        let is_confidential = part.sensitivity().is_confidential();
        if part.resource.is_chart() || !part.resource.patches.is_empty() {
            let name = format!("the settings of {}", part.resource);
            contents.insert(name, (settings(part)?, is_confidential));
        }
        if part.resource.is_chart() {
            continue;
        }
        let values = gzip::unpack_values(&part.source.values)?;
        for object in payload::parse_with(&values, Ok)? {
            let identity = Identity::as_written(&object);
            let is_secret = is_confidential || identity.kind == "Secret";
            contents.insert(identity.to_string(), (object, is_secret));
        }
    }
    Ok(contents)
}

/// A chart is not rendered, since that differs for each cluster.
fn settings(part: &RevisionPart) -> anyhow::Result<Value> {
    let files: Result<Vec<_>, _> = part.values_files().map(payload::read_maps).collect();
    let files = files.map_err(|_| anyhow!("the values of {} cannot be read", part.resource))?;
    let archive = part
        .archive()
        .map(|bytes| payload::digest::of::<12>([bytes]));
    let resource = &part.resource;
    Ok(
        json!({"archive": archive, "valuesFrom": files, "release": resource.release, "patches": resource.patches}),
    )
}
