//! Label selectors that choose clusters.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

/// The CEL rule that refuses an empty selector, which would choose every cluster.
pub const NOT_EMPTY: &str = "has(self.matchLabels) && size(self.matchLabels) > 0 || \
                             has(self.matchExpressions) && size(self.matchExpressions) > 0";
const KEY_PATTERN: &str = concat!(
    "^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?",
    "[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"
);
const VALUE_PATTERN: &str = "^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$";

/// Chooses objects by their labels. An object must meet all of matchLabels and all of
/// matchExpressions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct LabelSelector {
    /// Labels that an object must have, with exactly these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 64,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": VALUE_PATTERN},
        "x-kubernetes-validations" = [{
            "rule": format!("self.all(key, key.matches('{KEY_PATTERN}'))"),
            "message": "every key must be a valid label key",
        }],
    ))]
    pub match_labels: Labels,
    /// Requirements on an object's labels. It must meet all of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub match_expressions: Vec<LabelRequirement>,
}

/// A requirement on one label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
}]))]
pub struct LabelRequirement {
    /// The key of the label that this requirement is about.
    #[schemars(length(max = 317), pattern(KEY_PATTERN))]
    pub key: String,
    /// In: the label has one of the values. `NotIn`: it has none of them, or is absent. Exists: the
    /// label is present. `DoesNotExist`: it is absent.
    // This is a string and no enum, since Cluster API's CRDs store any word here and a typo
    // deserves a condition.
    #[schemars(extend("enum" = ["In", "NotIn", "Exists", "DoesNotExist"]))]
    pub operator: String,
    /// The values for the operators In and `NotIn`, which need at least one. The other operators
    /// take none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(inner(length(max = 63), pattern(VALUE_PATTERN)))]
    pub values: Vec<String>,
}

/// Why a selector is invalid.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SelectorError {
    #[error("selector must not be empty")]
    Empty,
    #[error("operator {operator} on {key:?} needs values")]
    MissingValues { operator: String, key: String },
    #[error("operator {operator} on {key:?} takes no values")]
    UnexpectedValues { operator: String, key: String },
    #[error("operator {operator:?} is not In, NotIn, Exists or DoesNotExist")]
    UnknownOperator { operator: String },
    #[error("{key:?} is not a valid label key")]
    InvalidKey { key: String },
    #[error("{value:?} is not a valid label value")]
    InvalidValue { value: String },
}

impl LabelSelector {
    /// Makes the checks of Outfitter's CRDs again, since Cluster API's CRDs can store an invalid
    /// selector.
    pub fn validate(&self) -> Result<(), SelectorError> {
        if self.match_labels.is_empty() && self.match_expressions.is_empty() {
            return Err(SelectorError::Empty);
        }
        self.validate_terms()
    }

    /// The selector as the `labelSelector` of a list request.
    pub fn query(&self) -> Result<String, SelectorError> {
        self.validate_terms()?;
        let labels = self
            .match_labels
            .iter()
            .map(|(key, value)| format!("{key}={value}"));
        Ok(labels
            .chain(self.match_expressions.iter().map(LabelRequirement::query))
            .collect::<Vec<_>>()
            .join(","))
    }

    /// Like [`Self::validate`], for a selector that may be empty.
    pub fn validate_terms(&self) -> Result<(), SelectorError> {
        for (key, value) in &self.match_labels {
            validate_label(key, std::slice::from_ref(value))?;
        }
        self.match_expressions
            .iter()
            .try_for_each(LabelRequirement::validate)
    }

    /// Why the selector does not match these labels; `None` if it does.
    pub fn mismatch(&self, labels: &Labels) -> Option<String> {
        let found = |key: &str| match labels.get(key) {
            Some(value) => format!("the label {key} is {value:?}"),
            None => format!("there is no label {key}"),
        };
        let mut reasons = Vec::new();
        for (key, value) in &self.match_labels {
            if labels.get(key) != Some(value) {
                reasons.push(format!("{} (it wants {key}={value})", found(key)));
            }
        }
        for requirement in &self.match_expressions {
            if !requirement.matches(labels) {
                reasons.push(format!(
                    "{} (it wants {})",
                    found(&requirement.key),
                    requirement.query()
                ));
            }
        }
        if reasons.is_empty() {
            None
        } else {
            Some(reasons.join(" and "))
        }
    }

    /// Whether the labels meet every term. An unknown operator matches nothing.
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value))
            && self
                .match_expressions
                .iter()
                .all(|requirement| requirement.matches(labels))
    }
}

impl LabelRequirement {
    fn query(&self) -> String {
        let Self {
            key,
            operator,
            values,
        } = self;
        match operator.as_str() {
            "Exists" => key.clone(),
            "DoesNotExist" => format!("!{key}"),
            _ => format!("{key} {} ({})", operator.to_lowercase(), values.join(",")),
        }
    }

    fn validate(&self) -> Result<(), SelectorError> {
        let Self {
            key,
            operator,
            values,
        } = self;
        match (operator.as_str(), values.is_empty()) {
            ("In" | "NotIn", true) => Err(SelectorError::MissingValues {
                operator: operator.clone(),
                key: key.clone(),
            }),
            ("Exists" | "DoesNotExist", false) => Err(SelectorError::UnexpectedValues {
                operator: operator.clone(),
                key: key.clone(),
            }),
            ("In" | "NotIn" | "Exists" | "DoesNotExist", _) => validate_label(key, values),
            _ => Err(SelectorError::UnknownOperator {
                operator: operator.clone(),
            }),
        }
    }

    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }
}

fn validate_label(key: &str, values: &[String]) -> Result<(), SelectorError> {
    static KEY: LazyLock<Regex> = crate::pattern!(KEY_PATTERN);
    static VALUE: LazyLock<Regex> = crate::pattern!(VALUE_PATTERN);
    if !KEY.is_match(key) {
        return Err(SelectorError::InvalidKey { key: key.into() });
    }
    match values.iter().find(|value| !VALUE.is_match(value)) {
        Some(value) => Err(SelectorError::InvalidValue {
            value: value.clone(),
        }),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, from_value, json};

    use super::*;

    fn expression(operator: &str, values: &[&str]) -> Value {
        json!({"matchExpressions": [{"key": "ring", "operator": operator, "values": values}]})
    }

    #[test]
    fn every_operator_selects_as_in_kubernetes() {
        let fleet: [Labels; 3] = from_value(json!([{"ring": "a"}, {"ring": "b"}, {}])).unwrap();
        for (selector, expected) in [
            (json!({"matchLabels": {"ring": "a"}}), [true, false, false]),
            (expression("In", &["b", "c"]), [false, true, false]),
            (expression("NotIn", &["b"]), [true, false, true]),
            (expression("Exists", &[]), [true, true, false]),
            (expression("DoesNotExist", &[]), [false, false, true]),
        ] {
            let selector: LabelSelector = from_value(selector).unwrap();
            assert_eq!(selector.validate(), Ok(()));
            assert_eq!(
                fleet.each_ref().map(|labels| selector.matches(labels)),
                expected,
                "{selector:?}"
            );
        }
    }

    #[test]
    fn a_selector_that_would_match_by_accident_is_invalid() {
        for (selector, cause) in [
            (json!({}), "must not be empty"),
            (expression("NotIn", &[]), "needs values"),
            (expression("NotIn", &["a, b"]), "not a valid label value"),
            (expression("Exists", &["a"]), "takes no values"),
            (expression("in", &["a"]), "is not In"),
            (
                json!({"matchLabels": {"a b": "c"}}),
                "not a valid label key",
            ),
        ] {
            assert!(
                from_value::<LabelSelector>(selector)
                    .unwrap()
                    .validate()
                    .unwrap_err()
                    .to_string()
                    .contains(cause)
            );
        }
    }
}
