//! What an Object's references say about its manifest, given what was read of each referent.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{at_provider, readiness};
use crate::api::field_path::FieldPath;
use crate::api::provider_kubernetes::object::{
    ObjectSpec, PatchSource, Reference, ReferenceState, ReferenceStatus, Referent, is_object,
};

/// `None` for an entry with neither kind of reference, which is skipped.
fn referent(reference: &Reference) -> Option<&Referent> {
    reference
        .patches_from
        .as_ref()
        .map(|source| &source.referent)
        .or(reference.depends_on.as_ref())
}

pub fn listed(spec: &ObjectSpec) -> BTreeSet<&Referent> {
    spec.references.iter().filter_map(referent).collect()
}

/// A referent, or `None` if it does not exist, or why it cannot be read.
pub type Reading<'a> = Result<Option<&'a Value>, String>;

pub struct Resolution {
    /// The manifest with its patches. It is never stored.
    pub manifest: Value,
    /// The patched values that came out of Secrets, and where each went.
    pub secrets: Vec<(FieldPath, Value)>,
    pub statuses: Vec<ReferenceStatus>,
    /// A sentence for each reference that holds the Object up.
    pub blockers: Vec<String>,
}

impl Resolution {
    pub fn new<'a>(
        manifest: Value,
        references: &'a [Reference],
        read: impl Fn(&Referent) -> Reading<'a>,
        wait_for_ready: bool,
    ) -> Self {
        let mut resolution = Self {
            manifest,
            secrets: Vec::new(),
            statuses: Vec::new(),
            blockers: Vec::new(),
        };
        for (reference, referent) in references.iter().filter_map(|it| Some((it, referent(it)?))) {
            let (verb, outcome) = match (read(referent), &reference.patches_from) {
                (Err(cause), _) => ("cannot get", Err((ReferenceState::Unknown, cause))),
                (Ok(None), _) => (
                    "cannot get",
                    Err((ReferenceState::NotFound, "it does not exist".into())),
                ),
                (Ok(Some(resource)), Some(source)) => (
                    "cannot patch from",
                    resolution.patch(reference, source, resource),
                ),
                (Ok(Some(resource)), None) => (
                    "waiting for",
                    readiness::of_referent(resource)
                        .map_err(|lack| (ReferenceState::NotReady, lack)),
                ),
            };
            let (status, message) = outcome
                .err()
                .unwrap_or((ReferenceState::Ready, String::new()));
            let may_be_unready = reference.patches_from.is_none() && !wait_for_ready;
            if status != ReferenceState::Ready
                && !(status == ReferenceState::NotReady && may_be_unready)
            {
                resolution
                    .blockers
                    .push(format!("{verb} referenced resource: {referent}: {message}"));
            }
            resolution.statuses.push(ReferenceStatus {
                referent: referent.clone(),
                status,
                message,
            });
        }
        resolution
    }

    fn patch(
        &mut self,
        reference: &Reference,
        source: &PatchSource,
        resource: &Value,
    ) -> Result<(), (ReferenceState, String)> {
        let unusable = |cause: String| (ReferenceState::Unknown, cause);
        let from: FieldPath = source
            .field_path
            .parse::<FieldPath>()
            .map_err(|error| error.to_string())
            .map_err(unusable)?;
        let to_text = reference
            .to_field_path
            .as_deref()
            .filter(|it| !it.is_empty())
            .unwrap_or(&source.field_path);
        let to: FieldPath = to_text
            .parse::<FieldPath>()
            .map_err(|error| error.to_string())
            .map_err(unusable)?;
        let from_object = is_object(&source.referent.api_version, &source.referent.kind);
        if from_object && at_provider::is_redacted(resource, &from) {
            return Err(unusable(format!(
                "{} is redacted by --sanitize-secrets; patch from a connection Secret, or pass --no-sanitize-secrets",
                source.field_path
            )));
        }
        let value = from.get(resource).ok_or_else(|| {
            (
                ReferenceState::NotReady,
                format!("it has no {}", source.field_path),
            )
        })?;
        to.set(&mut self.manifest, value.clone())
            .map_err(|problem| unusable(format!("cannot write {to_text}: {problem}")))?;
        let holder = if from_object {
            &resource["spec"]["forProvider"]["manifest"]
        } else {
            resource
        };
        // A Secret's name or type is no secret, and hiding it would hide every equal word.
        let roots: [&[&str]; 3] = [
            &[],
            &["spec", "forProvider", "manifest"],
            &["status", "atProvider", "manifest"],
        ];
        let fields: [&[&str]; 3] = [&["data"], &["stringData"], &["metadata", "annotations"]];
        if at_provider::is_secret(holder)
            && roots.iter().any(|root| {
                fields
                    .iter()
                    .any(|it| from.overlaps(&[*root, *it].concat()))
            })
        {
            self.secrets.push((to, value.clone()));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_reference_gets_a_state_and_every_blocker_a_sentence() {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "HUSH"}, "type": "Opaque"});
        let unready = json!({"spec": {}});
        let references = json!([
            {"patchesFrom": {"name": "secret", "kind": "Secret", "fieldPath": "data.a"}, "dependsOn": {"name": "ignored"}},
            {"patchesFrom": {"name": "secret", "kind": "Secret", "fieldPath": "type"}, "toFieldPath": "list[1]"},
            {},
            {"dependsOn": {"name": "unready"}},
            {"dependsOn": {"name": "absent"}},
            {"dependsOn": {"name": "forbidden"}},
            {"patchesFrom": {"name": "unready", "fieldPath": "status.ip"}},
        ]);
        let references: Vec<Reference> = serde_json::from_value(references).unwrap();
        let read = |referent: &Referent| match referent.name.as_str() {
            "secret" => Ok(Some(&secret)),
            "unready" => Ok(Some(&unready)),
            "absent" => Ok(None),
            _ => Err("forbidden".into()),
        };
        let resolution = Resolution::new(json!({}), &references, read, false);
        assert_eq!(
            resolution.manifest,
            json!({"data": {"a": "HUSH"}, "list": [null, "Opaque"]})
        );
        assert_eq!(
            resolution.secrets,
            [("data.a".parse().unwrap(), json!("HUSH"))]
        );
        let states: Vec<_> = resolution.statuses.iter().map(|it| it.status).collect();
        assert_eq!(
            json!(states),
            json!([
                "Ready", "Ready", "NotReady", "NotFound", "Unknown", "NotReady"
            ])
        );
        assert_eq!(
            resolution.blockers[2],
            "cannot patch from referenced resource: Object unready: it has no status.ip"
        );
        assert_eq!(
            (
                resolution.blockers.len(),
                Resolution::new(json!({}), &references, read, true)
                    .blockers
                    .len()
            ),
            (3, 4)
        );
    }
}
