//! A source's values and patches, which may have expressions to fill in for each cluster.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::RevisionPart;
use super::revision::{ParseProblem, RenderProblem};
use crate::payload::{self, Adopted, Expressions, SetBudget, Template};

/// Values and patches as the renderer takes them.
#[derive(Clone, Default)]
pub struct Settings {
    /// Files of YAML, which are merged in order.
    pub values: Vec<String>,
    pub patches: Vec<Value>,
    /// They were filled in with a value from a Secret.
    pub has_secret: bool,
}

pub(super) enum WrittenSettings {
    Plain(Settings),
    /// They are parsed before they are filled in, so that no value becomes structure.
    Templated(Box<Template>),
}

impl WrittenSettings {
    pub fn parse(
        part: &RevisionPart,
        expressions: &mut Expressions,
        size: &mut SetBudget,
    ) -> Result<Self, ParseProblem> {
        let resource = &part.resource;
        let mut values = Vec::new();
        let names = resource
            .values_from()
            .iter()
            .map(|it| it.source.to_string());
        for (name, file) in names.zip(part.values_files()) {
            values.extend(read_values(name, file)?);
        }
        match resource.release.as_ref().and_then(|it| it.values.as_ref()) {
            None => {}
            Some(Value::String(file)) => {
                values.extend(read_values("release.values".into(), file.as_bytes())?);
            }
            Some(map @ Value::Object(_)) => values.push(map.clone()),
            Some(_) => return Err(ParseProblem::ValuesNotAMap),
        }

        let mut patches = Vec::new();
        for (index, patch) in resource.patches.iter().enumerate() {
            let parsed = payload::read_yaml(patch.patch.as_bytes());
            let parsed = parsed.map_err(|error| ParseProblem::InvalidPatch { index, error })?;
            patches.extend(
                parsed
                    .iter()
                    .map(|it| json!({"patch": it, "target": patch.target})),
            );
        }

        // Errors name a template by its kind and its name.
        let written = json!({
            "kind": "the values and patches of", "metadata": {"name": resource.name},
            "values": values, "patches": patches,
        });
        let adopted = if resource.template && !(values.is_empty() && patches.is_empty()) {
            expressions.adopt(written, part.sensitivity(), size)?
        } else {
            Adopted::Plain(written)
        };
        Ok(match adopted {
            Adopted::Plain(written) => Self::Plain(Settings::of(&written)),
            Adopted::Templated(template) => Self::Templated(template.into()),
        })
    }

    /// `inputs` are the values of the source's expressions.
    pub fn fill(
        &self,
        expressions: &Expressions,
        inputs: &[Value],
        confidential: &BTreeSet<String>,
    ) -> Result<Settings, RenderProblem> {
        Ok(match self {
            Self::Plain(settings) => settings.clone(),
            Self::Templated(template) => Settings {
                has_secret: expressions.reads_any(template, confidential),
                ..Settings::of(&expressions.fill(template, inputs)?)
            },
        })
    }
}

impl RevisionPart {
    /// What is wrong with its values and patches, unknown names in their expressions included.
    pub fn problems_of_settings(&self) -> Vec<ParseProblem> {
        let mut expressions = Expressions::default();
        let mut size = SetBudget::default();
        match WrittenSettings::parse(self, &mut expressions, &mut size) {
            Ok(_) => expressions
                .unknown_names()
                .into_iter()
                .map(Into::into)
                .collect(),
            Err(problem) => vec![problem],
        }
    }
}

impl Settings {
    fn of(written: &Value) -> Self {
        let items = |list: &str| written[list].as_array().into_iter().flatten();
        let as_yaml = |value: &Value| payload::to_yaml(value).unwrap_or_default();
        let as_text =
            |patch: &Value| json!({"patch": as_yaml(&patch["patch"]), "target": patch["target"]});
        Self {
            values: items("values").map(as_yaml).collect(),
            patches: items("patches").map(as_text).collect(),
            has_secret: false,
        }
    }
}

fn read_values(name: String, file: &[u8]) -> Result<Vec<Value>, ParseProblem> {
    payload::read_maps(file).map_err(|error| ParseProblem::InvalidValues { name, error })
}
