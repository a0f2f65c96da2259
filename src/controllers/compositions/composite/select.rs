//! Which Composition, and which revision of it, a composite uses. All of this is pure.

use std::sync::Arc;

use serde_json::{Value, json};

use super::view::{ChosenFields, CompositeView};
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
    /// The XRD's default revision selector, if the composite is to get it.
    default_selector: Option<Value>,
    pub revision: Arc<CompositionRevision>,
}

impl CompositionChoice {
    /// `revisions_of` gives the revisions of the Composition of a name.
    pub fn make(
        composite: CompositeView<'_>,
        xrd: &XrdSpec,
        compositions: &[Arc<Composition>],
        revisions_of: impl FnOnce(&str) -> Vec<Arc<CompositionRevision>>,
    ) -> Result<Self, CompositionSelectError> {
        let composition = choose_composition(composite, xrd, compositions)
            .ok_or(CompositionSelectError::NoCompatibleComposition)?
            .to_owned();
        let mut revisions = revisions_of(&composition).into_iter();
        let default_selector = (xrd.default_composition_revision_selector.as_ref())
            .filter(|_| composite.revision().is_none() && composite.revision_selector().is_none())
            .map(|selector| json!(selector));

        // A composite that is pinned to a revision does not need the Composition itself.
        let revision = if let Some(name) = composite.revision().filter(|_| composite.is_manual()) {
            let pinned = revisions.find(|revision| revision.name() == name);
            pinned.ok_or_else(|| CompositionSelectError::NoSuchRevision {
                composition: composition.clone(),
                revision: name.into(),
            })?
        } else if compositions.iter().any(|known| known.name() == composition) {
            // The selector counts only under Automatic.
            let selector = composite.revision_selector().or(default_selector.as_ref());
            let selector = selector.filter(|_| !composite.is_manual());
            let selected = revisions.filter(|revision| selects(selector, revision));
            let highest = selected.max_by_key(|revision| revision.spec.revision);
            highest.ok_or_else(|| CompositionSelectError::NoCompatibleRevision {
                composition: composition.clone(),
            })?
        } else {
            return Err(CompositionSelectError::NoSuchComposition { composition });
        };
        check_type(composite.object, &composition, &revision.spec.composition)?;
        Ok(Self {
            composition,
            default_selector,
            revision,
        })
    }

    /// The merge patch that records the choice. It also gives the composite its label, and the
    /// connection Secret that the Composition asks for.
    pub fn composite_patch(&self, composite: CompositeView<'_>) -> Value {
        let composition = &self.revision.spec.composition;
        let chosen = ChosenFields {
            composition: &self.composition,
            revision: self.revision.name(),
            revision_selector: self.default_selector.as_ref(),
            secret_namespace: composition.write_connection_secrets_to_namespace.as_deref(),
        };
        json!({
            "metadata": {"labels": {COMPOSITE_LABEL: compose::root_name(composite.object)}},
            "spec": composite.spec_with_choice(&chosen),
        })
    }
}

/// The name of the Composition to use, which need not exist. `None` if none is named and none fits.
///
/// The first of these wins: the one that the XRD enforces, the one that the composite names, the
/// XRD's default if the composite has no selector, and a random one of those that fit.
fn choose_composition<'a>(
    composite: CompositeView<'a>,
    xrd: &'a XrdSpec,
    compositions: &'a [Arc<Composition>],
) -> Option<&'a str> {
    if let Some(enforced) = &xrd.enforced_composition_ref {
        return Some(&enforced.name);
    }
    if let Some(named) = composite.composition() {
        return Some(named);
    }
    let selector = composite.composition_selector();
    if selector.is_none()
        && let Some(default) = &xrd.default_composition_ref
    {
        return Some(&default.name);
    }
    let candidates: Vec<_> = compositions
        .iter()
        .filter(|it| is_for(&it.spec, composite.object) && selects(selector, it))
        .collect();
    fastrand::choice(candidates).map(|chosen| chosen.name())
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

fn is_for(composition: &CompositionSpec, composite: &Value) -> bool {
    composite["apiVersion"] == composition.composite_type_ref.api_version
        && composite["kind"] == composition.composite_type_ref.kind
}

/// Whether the object has the selector's `matchLabels`. A missing selector selects everything.
fn selects<Spec, Status>(selector: Option<&Value>, object: &Stored<Spec, Status>) -> bool {
    let Some(labels) = selector.and_then(|it| it["matchLabels"].as_object()) else {
        return true;
    };
    labels
        .iter()
        .all(|(key, value)| stored::label(object, key) == value.as_str())
}
