//! Which Composition, and which revision of it, a composite uses. All of this is pure.

use std::sync::Arc;

use serde_json::{Value, json};

use super::{COMPOSITE_LABEL, compose};
use crate::api::Stored;
use crate::api::crossplane::composition::CompositionSpec;
use crate::api::crossplane::xrd::XrdSpec;
use crate::controllers::compositions::object_json::text;
use crate::controllers::compositions::stored::{self, Composition, CompositionRevision};

#[derive(Debug, thiserror::Error)]
pub enum CompositionSelectError {
    #[error("no compatible Compositions found")]
    NoCompatibleComposition,
    #[error("there is no Composition {composition}")]
    NoSuchComposition { composition: String },
    #[error("no compatible CompositionRevisions found for the Composition {composition}")]
    NoCompatibleRevision { composition: String },
    #[error("the Composition {composition} has no revision {revision}")]
    NoSuchRevision {
        composition: String,
        revision: String,
    },
    /// Each type is an `apiVersion` and a `kind`, with a space between them.
    #[error("the Composition {composition} is for {its_type}, and not for {composite_type}")]
    WrongType {
        composition: String,
        its_type: String,
        composite_type: String,
    },
}

pub struct CompositionChoice {
    /// The Composition's name.
    composition: String,
    pub revision: Arc<CompositionRevision>,
}

impl CompositionChoice {
    /// `revisions_of` gives the revisions of the Composition of a name.
    pub fn make(
        composite: &Value,
        xrd: &XrdSpec,
        compositions: &[Arc<Composition>],
        revisions_of: impl FnOnce(&str) -> Vec<Arc<CompositionRevision>>,
    ) -> Result<Self, CompositionSelectError> {
        let composition = choose_composition(composite, xrd, compositions)
            .ok_or(CompositionSelectError::NoCompatibleComposition)?
            .to_owned();
        // A composite that is pinned to a revision does not need the Composition itself.
        let is_pinned =
            is_manual(composite) && composite["spec"].get("compositionRevisionRef").is_some();
        if !is_pinned && !compositions.iter().any(|known| known.name() == composition) {
            return Err(CompositionSelectError::NoSuchComposition { composition });
        }
        let revision = choose_revision(composite, &composition, revisions_of(&composition))?;
        check_type(composite, &composition, &revision.spec.composition)?;
        Ok(Self {
            composition,
            revision,
        })
    }

    /// The merge patch that records the choice. It also gives the composite its label, and the
    /// connection Secret that the Composition asks for.
    pub fn composite_patch(&self, composite: &Value) -> Value {
        let mut patch = json!({
            "metadata": {"labels": {COMPOSITE_LABEL: compose::root_name(composite)}},
            "spec": {
                "compositionRef": {"name": self.composition},
                "compositionRevisionRef": {"name": self.revision.name()},
            },
        });
        let composition = &self.revision.spec.composition;
        if let Some(namespace) = &composition.write_connection_secrets_to_namespace
            && composite["spec"]["writeConnectionSecretToRef"].is_null()
        {
            patch["spec"]["writeConnectionSecretToRef"] =
                json!({"name": composite["metadata"]["uid"], "namespace": namespace});
        }
        patch
    }
}

/// The name of the Composition to use, which need not exist. `None` if none is named and none fits.
///
/// The first of these wins: the one that the XRD enforces, the one that the composite names, the
/// XRD's default if the composite has no selector, and a random one of those that fit.
fn choose_composition<'a>(
    composite: &'a Value,
    xrd: &'a XrdSpec,
    compositions: &'a [Arc<Composition>],
) -> Option<&'a str> {
    if let Some(enforced) = &xrd.enforced_composition_ref {
        return Some(&enforced.name);
    }
    if let Some(named) = composite["spec"]["compositionRef"]["name"].as_str() {
        return Some(named);
    }
    let selector = &composite["spec"]["compositionSelector"];
    if selector.is_null()
        && let Some(default) = &xrd.default_composition_ref
    {
        return Some(&default.name);
    }
    let candidates: Vec<_> = compositions
        .iter()
        .filter(|candidate| is_for(&candidate.spec, composite) && selects(selector, candidate))
        .collect();
    fastrand::choice(candidates).map(|chosen| chosen.name())
}

/// Under the Manual policy, the revision that the composite names. Otherwise the highest, where the
/// revision selector counts only under Automatic.
fn choose_revision(
    composite: &Value,
    composition: &str,
    revisions: Vec<Arc<CompositionRevision>>,
) -> Result<Arc<CompositionRevision>, CompositionSelectError> {
    let is_manual = is_manual(composite);
    if is_manual && let Some(name) = composite["spec"]["compositionRevisionRef"]["name"].as_str() {
        return revisions
            .into_iter()
            .find(|revision| revision.name() == name)
            .ok_or_else(|| CompositionSelectError::NoSuchRevision {
                composition: composition.into(),
                revision: name.into(),
            });
    }
    let selector = &composite["spec"]["compositionRevisionSelector"];
    revisions
        .into_iter()
        .filter(|revision| is_manual || selects(selector, revision))
        .max_by_key(|revision| revision.spec.revision)
        .ok_or_else(|| CompositionSelectError::NoCompatibleRevision {
            composition: composition.into(),
        })
}

/// Checks that the Composition, which is called `name`, is for the composite's type.
pub fn check_type(
    composite: &Value,
    name: &str,
    composition: &CompositionSpec,
) -> Result<(), CompositionSelectError> {
    if is_for(composition, composite) {
        return Ok(());
    }
    let type_ref = &composition.composite_type_ref;
    let api_version = text(&composite["apiVersion"]);
    let kind = text(&composite["kind"]);
    Err(CompositionSelectError::WrongType {
        composition: name.into(),
        its_type: format!("{} {}", type_ref.api_version, type_ref.kind),
        composite_type: format!("{api_version} {kind}"),
    })
}

fn is_manual(composite: &Value) -> bool {
    composite["spec"]["compositionUpdatePolicy"] == "Manual"
}

fn is_for(composition: &CompositionSpec, composite: &Value) -> bool {
    composite["apiVersion"] == composition.composite_type_ref.api_version
        && composite["kind"] == composition.composite_type_ref.kind
}

/// Whether the object has the selector's `matchLabels`. A missing selector selects everything.
fn selects<Spec, Status>(selector: &Value, object: &Stored<Spec, Status>) -> bool {
    let Some(labels) = selector["matchLabels"].as_object() else {
        return true;
    };
    labels
        .iter()
        .all(|(key, value)| stored::label(object, key) == value.as_str())
}
