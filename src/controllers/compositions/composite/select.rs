//! Which Composition, and which revision of it, a composite uses. All of this is pure.

use std::sync::Arc;

use serde_json::{Value, json};

use super::COMPOSITE_LABEL;
use crate::api::crossplane::composition::CompositionSpec;
use crate::api::crossplane::xrd::XrdSpec;
use crate::controllers::compositions::stored::{Composition, Revision, Stored, text};

/// The enforced one; else the one that it names; else the default; else any that fits.
pub fn composition(
    composite: &Value,
    xrd: &XrdSpec,
    all: &[Arc<Composition>],
) -> Result<String, String> {
    let (named, selector) = (
        composite["spec"]["compositionRef"]["name"].as_str(),
        &composite["spec"]["compositionSelector"],
    );
    let default = xrd
        .default_composition_ref
        .as_ref()
        .filter(|_| selector.is_null())
        .map(|it| it.name.as_str());
    let fitting = || {
        let fitting: Vec<_> = all
            .iter()
            .filter(|it| fits(composite, &it.spec) && matches(selector, it))
            .collect();
        fastrand::choice(fitting).map(|it| it.name())
    };
    let chosen = xrd
        .enforced_composition_ref
        .as_ref()
        .map(|it| it.name.as_str())
        .or(named)
        .or(default)
        .or_else(fitting);
    let chosen = chosen.ok_or("no compatible Compositions found")?;
    let pinned = composite["spec"]["compositionUpdatePolicy"] == "Manual"
        && composite["spec"].get("compositionRevisionRef").is_some();
    if pinned || all.iter().any(|it| it.name() == chosen) {
        Ok(chosen.into())
    } else {
        Err(format!("there is no Composition {chosen}"))
    }
}

/// Under Manual, the one that it names; otherwise the highest.
pub fn revision(
    composite: &Value,
    composition: &str,
    all: Vec<Arc<Revision>>,
) -> Result<Arc<Revision>, String> {
    let (spec, mut all) = (&composite["spec"], all.into_iter());
    let is_manual = spec["compositionUpdatePolicy"] == "Manual";
    let revision = if let Some(name) = spec["compositionRevisionRef"]["name"]
        .as_str()
        .filter(|_| is_manual)
    {
        all.find(|it| it.name() == name)
            .ok_or_else(|| format!("the Composition {composition} has no revision {name}"))?
    } else {
        let highest = all
            .filter(|it| is_manual || matches(&spec["compositionRevisionSelector"], it))
            .max_by_key(|it| it.spec.revision);
        highest.ok_or_else(|| {
            format!("no compatible CompositionRevisions found for the Composition {composition}")
        })?
    };
    check_type(composite, composition, &revision.spec.composition).map(|()| revision)
}

pub fn check_type(
    composite: &Value,
    name: &str,
    composition: &CompositionSpec,
) -> Result<(), String> {
    let (wanted, (api_version, kind)) = (
        &composition.composite_type_ref,
        (text(&composite["apiVersion"]), text(&composite["kind"])),
    );
    let mismatch = || {
        format!(
            "the Composition {name} is for {} {}, and not for {api_version} {kind}",
            wanted.api_version, wanted.kind
        )
    };
    fits(composite, composition)
        .then_some(())
        .ok_or_else(mismatch)
}

/// The merge patch that records the choice, and gives the composite its label and its Secret.
pub fn record(composite: &Value, composition: &str, revision: &Revision) -> Value {
    let spec = json!({"compositionRef": {"name": composition}, "compositionRevisionRef": {"name": revision.name()}});
    let mut patch = json!({"metadata": {"labels": {COMPOSITE_LABEL: super::compose::root(composite)}}, "spec": spec});
    let namespace = revision
        .spec
        .composition
        .write_connection_secrets_to_namespace
        .as_ref();
    if let Some(namespace) =
        namespace.filter(|_| composite["spec"]["writeConnectionSecretToRef"].is_null())
    {
        patch["spec"]["writeConnectionSecretToRef"] =
            json!({"name": composite["metadata"]["uid"], "namespace": namespace});
    }
    patch
}

fn fits(composite: &Value, composition: &CompositionSpec) -> bool {
    composite["apiVersion"] == composition.composite_type_ref.api_version
        && composite["kind"] == composition.composite_type_ref.kind
}

fn matches<Spec, Status: Default>(selector: &Value, stored: &Stored<Spec, Status>) -> bool {
    selector["matchLabels"]
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| stored.label(key) == value.as_str())
}
