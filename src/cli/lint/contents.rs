//! Checks the objects that would reach a cluster, for hooks and for unknown names in templates.

use std::collections::HashMap;
use std::fmt::Display;

use serde_json::Value;

use super::finding::{Level, LintFinding, LintFindings};
use super::input::{InputObject, KindAndKey};
use super::sets::ListedSources;
use crate::api::source::SourceKind;
use crate::payload::{
    self, Expressions, Hook, Identity, Sensitivity, SetBudget, gzip, hide_expressions,
};
use crate::sources::{FetchedSource, SourceContent};

/// The objects in each source.
pub type Contents<'a> = HashMap<&'a KindAndKey, Vec<SourceObject<'a>>>;

/// An object in a ConfigMap or Secret, as it is written there.
pub struct SourceObject<'a> {
    source: &'a InputObject<'a>,
    key: String,
    /// The line in the key's value on which its document starts.
    line: usize,
    pub object: Value,
    pub identity: Identity,
}

/// Checks `inputs` and the objects in those that are sources, and returns the latter.
pub fn check<'a>(
    inputs: &'a [InputObject<'a>],
    listed: &ListedSources,
    findings: &mut LintFindings,
) -> Contents<'a> {
    let mut contents = Contents::new();
    for input in inputs {
        if let Some(hook) = &input.manifest.hook {
            findings.insert(input.finding(Level::Warning, hook_warning(hook)));
        }
        let is_template = listed.get(&input.id).is_some_and(|usage| usage.as_template);
        let objects = objects_in(input).unwrap_or_default();
        for object in &objects {
            if let Some(hook) = Hook::of(&object.object) {
                let message = format!("{} {}", object.name(), hook_warning(&hook));
                findings.insert(object.finding(Level::Warning, message));
            }
            if is_template {
                findings.extend(object.unknown_names());
            }
        }
        contents.insert(&input.id, objects);
    }
    contents
}

fn hook_warning(hook: &Hook) -> String {
    let consequence = if hook.is_withheld() {
        "`outfitter pack` leaves it out and an AddonSet never creates it, but a \
         ClusterResourceSet would create it at once"
    } else {
        "it is delivered with the other objects, with no regard to its events or its weight"
    };
    format!("is {hook}: {consequence}")
}

/// `None` if `source` is none. What does not parse is left out, and other checks report it.
fn objects_in<'a>(source: &'a InputObject<'a>) -> Option<Vec<SourceObject<'a>>> {
    let mut kinds = SourceKind::ALL.into_iter();
    let kind = kinds.find(|kind| source.manifest.identity.is("", &kind.served().name))?;
    let content = SourceContent::new(FetchedSource::of_manifest(kind, &source.object).ok()?);
    let mut objects = Vec::new();
    for (key, bytes) in gzip::unpack_values(&content.values).ok()? {
        for (line, object) in payload::read_with(&bytes, Ok).unwrap_or_default() {
            objects.push(SourceObject {
                source,
                key: key.clone(),
                line,
                identity: Identity::as_written(&object),
                object,
            });
        }
    }
    Some(objects)
}

impl SourceObject<'_> {
    /// Its kind and name, as a message may give them.
    pub fn name(&self) -> String {
        let name = self.identity.to_string();
        if self.sensitivity().is_confidential() || self.identity.kind == "Secret" {
            return hide_expressions(&name);
        }
        name
    }

    pub fn finding(&self, level: Level, message: impl Display) -> LintFinding {
        let Self {
            source, key, line, ..
        } = self;
        let message = format!("key {key}, line {line}: {message}");
        source.finding_in_value(key, *line, level, message)
    }

    fn sensitivity(&self) -> Sensitivity {
        self.source.manifest.sensitivity()
    }

    fn unknown_names(&self) -> impl Iterator<Item = LintFinding> {
        let mut expressions = Expressions::default();
        // The check of the set reports an expression that does not compile.
        drop(expressions.adopt(
            self.object.clone(),
            self.sensitivity(),
            &mut SetBudget::default(),
        ));
        let errors = expressions.unknown_names().into_iter();
        errors.map(|error| self.finding(Level::Error, error))
    }
}
