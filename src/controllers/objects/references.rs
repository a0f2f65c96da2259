//! Resolving an Object's references, given what was read of each referent: the patched manifest,
//! and the state of each reference.

use std::collections::BTreeSet;

use serde_json::Value;

use super::at_provider;
use super::readiness::{self, UnreadyReferent};
use super::resource::ResourceError;
use crate::api::field_path::{FieldPath, FieldPathError};
use crate::api::provider_kubernetes::object::{
    ObjectSpec, PatchSource, Reference, ReferenceState, ReferenceStatus, Referent, is_object,
};

/// `None` for an entry with neither kind of reference, which is skipped.
fn referent(reference: &Reference) -> Option<&Referent> {
    match &reference.patches_from {
        Some(source) => Some(&source.referent),
        None => reference.depends_on.as_ref(),
    }
}

/// The referents that the spec names, each once.
pub fn listed(spec: &ObjectSpec) -> BTreeSet<&Referent> {
    spec.references.iter().filter_map(referent).collect()
}

/// The result of reading a referent from the hub.
pub enum ReferentRead {
    Found(Value),
    Missing,
    Failed(ResourceError),
}

/// What a `dependsOn` reference waits for.
#[derive(Clone, Copy, PartialEq)]
pub enum WaitFor {
    Existence,
    Readiness,
}

/// Why a reference is not ready.
#[derive(Debug, thiserror::Error)]
enum ReferenceProblem<'a> {
    #[error("{0}")]
    Unreadable(&'a ResourceError),
    #[error("it does not exist")]
    Missing,
    #[error(transparent)]
    Unready(UnreadyReferent),
    #[error(transparent)]
    Patch(ReferencePatchError),
}

/// Why a `patchesFrom` reference cannot be applied.
#[derive(Debug, thiserror::Error)]
enum ReferencePatchError {
    #[error(transparent)]
    InvalidPath(#[from] FieldPathError),
    #[error(
        "{path} is redacted by --sanitize-secrets; \
         patch from a connection Secret, or pass --no-sanitize-secrets"
    )]
    Redacted { path: String },
    #[error("it has no {path}")]
    MissingField { path: String },
    #[error("cannot write {path}: {error}")]
    Unwritable { path: String, error: FieldPathError },
}

impl ReferenceProblem<'_> {
    fn state(&self) -> ReferenceState {
        match self {
            Self::Missing => ReferenceState::NotFound,
            Self::Unready(_) | Self::Patch(ReferencePatchError::MissingField { .. }) => {
                ReferenceState::NotReady
            }
            Self::Unreadable(_) | Self::Patch(_) => ReferenceState::Unknown,
        }
    }

    /// The sentence for the Synced condition. `None` if the Object can go ahead all the same.
    fn blocker(&self, referent: &Referent, wait_for: WaitFor) -> Option<String> {
        let verb = match self {
            Self::Unreadable(_) | Self::Missing => "cannot get",
            Self::Patch(_) => "cannot patch from",
            Self::Unready(_) if wait_for == WaitFor::Existence => return None,
            Self::Unready(_) => "waiting for",
        };
        Some(format!("{verb} referenced resource: {referent}: {self}"))
    }
}

pub struct Resolution {
    /// The manifest with its patches. It is never stored on the hub.
    pub manifest: Value,
    /// Each place in the manifest that was patched from a Secret, and the value.
    pub secrets: Vec<(FieldPath, Value)>,
    pub statuses: Vec<ReferenceStatus>,
    /// A sentence for each reference that the Object has to wait for.
    pub blockers: Vec<String>,
}

impl Resolution {
    pub fn new<'a>(
        manifest: Value,
        references: &[Reference],
        read: impl Fn(&Referent) -> &'a ReferentRead,
        wait_for: WaitFor,
    ) -> Self {
        let mut resolution = Self {
            manifest,
            secrets: Vec::new(),
            statuses: Vec::new(),
            blockers: Vec::new(),
        };
        for reference in references {
            let Some(referent) = referent(reference) else {
                continue;
            };
            let mut status = ReferenceStatus {
                referent: referent.clone(),
                status: ReferenceState::Ready,
                message: String::new(),
            };
            if let Err(problem) = resolution.resolve(reference, read(referent)) {
                status.status = problem.state();
                status.message = problem.to_string();
                resolution
                    .blockers
                    .extend(problem.blocker(referent, wait_for));
            }
            resolution.statuses.push(status);
        }
        resolution
    }

    fn resolve<'a>(
        &mut self,
        reference: &Reference,
        read: &'a ReferentRead,
    ) -> Result<(), ReferenceProblem<'a>> {
        let resource = match read {
            ReferentRead::Found(resource) => resource,
            ReferentRead::Missing => return Err(ReferenceProblem::Missing),
            ReferentRead::Failed(error) => return Err(ReferenceProblem::Unreadable(error)),
        };
        match &reference.patches_from {
            Some(source) => self
                .patch(reference, source, resource)
                .map_err(ReferenceProblem::Patch),
            None => readiness::of_referent(resource).map_err(ReferenceProblem::Unready),
        }
    }

    fn patch(
        &mut self,
        reference: &Reference,
        source: &PatchSource,
        resource: &Value,
    ) -> Result<(), ReferencePatchError> {
        let from_text = source.field_path.as_str();
        let to_text = match reference.to_field_path.as_deref() {
            None | Some("") => from_text,
            Some(path) => path,
        };
        let from: FieldPath = from_text.parse()?;
        let to: FieldPath = to_text.parse()?;

        let is_from_object = is_object(&source.referent.api_version, &source.referent.kind);
        if is_from_object && at_provider::is_redacted(resource, &from) {
            return Err(ReferencePatchError::Redacted {
                path: from_text.into(),
            });
        }
        let Some(value) = from.get(resource) else {
            return Err(ReferencePatchError::MissingField {
                path: from_text.into(),
            });
        };
        to.set(&mut self.manifest, value.clone()).map_err(|error| {
            ReferencePatchError::Unwritable {
                path: to_text.into(),
                error,
            }
        })?;

        let origin = if is_from_object {
            &resource["spec"]["forProvider"]["manifest"]
        } else {
            resource
        };
        if at_provider::is_secret(origin) && reaches_secret_values(&from) {
            self.secrets.push((to, value.clone()));
        }
        Ok(())
    }
}

/// Whether the path takes in the data or the annotations of a Secret, or of an Object's Secret.
///
/// Other fields, such as the name and the type, are not confidential. Redacting them would hide
/// every equal word in the target.
fn reaches_secret_values(path: &FieldPath) -> bool {
    const ROOTS: [&[&str]; 3] = [
        &[],
        &["spec", "forProvider", "manifest"],
        &["status", "atProvider", "manifest"],
    ];
    const FIELDS: [&[&str]; 3] = [&["data"], &["stringData"], &["metadata", "annotations"]];
    ROOTS.iter().any(|root| {
        FIELDS
            .iter()
            .any(|field| path.overlaps(&[*root, *field].concat()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::client::RequestError;

    #[test]
    fn every_reference_gets_a_state_and_every_blocker_a_sentence() {
        let secret =
            json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "HUSH"}, "type": "Opaque"});
        let unready = json!({"spec": {}});
        let references = json!([
            {
                "patchesFrom": {"name": "secret", "kind": "Secret", "fieldPath": "data.a"},
                "dependsOn": {"name": "ignored"},
            },
            {
                "patchesFrom": {"name": "secret", "kind": "Secret", "fieldPath": "type"},
                "toFieldPath": "list[1]",
            },
            {},
            {"dependsOn": {"name": "unready"}},
            {"dependsOn": {"name": "absent"}},
            {"dependsOn": {"name": "forbidden"}},
            {"patchesFrom": {"name": "unready", "fieldPath": "status.ip"}},
        ]);
        let references: Vec<Reference> = serde_json::from_value(references).unwrap();
        let secret = ReferentRead::Found(secret);
        let unready = ReferentRead::Found(unready);
        let absent = ReferentRead::Missing;
        let forbidden = ReferentRead::Failed(RequestError::Unusable("forbidden".into()).into());
        let read = |referent: &Referent| match referent.name.as_str() {
            "secret" => &secret,
            "unready" => &unready,
            "absent" => &absent,
            _ => &forbidden,
        };
        let resolution = Resolution::new(json!({}), &references, read, WaitFor::Existence);
        assert_eq!(
            resolution.manifest,
            json!({"data": {"a": "HUSH"}, "list": [null, "Opaque"]})
        );
        assert_eq!(
            resolution.secrets,
            [("data.a".parse().unwrap(), json!("HUSH"))]
        );
        let states: Vec<_> = resolution
            .statuses
            .iter()
            .map(|reference| reference.status)
            .collect();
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
        assert_eq!(resolution.blockers.len(), 3);
        let waiting = Resolution::new(json!({}), &references, read, WaitFor::Readiness);
        assert_eq!(waiting.blockers.len(), 4);
    }
}
