//! Durations, counts and percentages, as users write them.

use std::borrow::Cow;
use std::sync::LazyLock;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// Why a duration, or a count or percentage, cannot be read.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum UnitError {
    #[error("{text:?} is no duration such as 90s, 10m or 1h30m")]
    InvalidDuration { text: String },
    #[error("{text:?} is neither a count from 1 nor 1% to 100%")]
    InvalidCountOrPercent { text: String },
}

pub const SPAN_PATTERN: &str = "^(0|([0-9]{1,6}([.][0-9]{1,6})?(ms|s|m|h)){1,4})$";

/// A duration such as `90s` or `1h30m`. YAML reads a bare `0` as a number, so that is taken too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span(IntOrString);

impl Span {
    pub fn new(text: &str) -> Self {
        Self(IntOrString::String(text.into()))
    }

    pub fn duration(&self) -> Result<Duration, UnitError> {
        static WHOLE: LazyLock<Regex> = crate::pattern!(SPAN_PATTERN);
        static TERM: LazyLock<Regex> = crate::pattern!("([0-9.]+)(ms|s|m|h)");
        let text = text_of(&self.0);
        if !WHOLE.is_match(&text) {
            return Err(UnitError::InvalidDuration { text: text.into() });
        }
        let mut seconds = 0.0;
        for term in TERM.captures_iter(&text) {
            let (_, [count, unit]) = term.extract();
            let seconds_per_unit = match unit {
                "ms" => 0.001,
                "s" => 1.0,
                "m" => 60.0,
                _ => 3600.0,
            };
            seconds += count.parse::<f64>().unwrap_or_default() * seconds_per_unit;
        }
        Ok(Duration::from_secs_f64(seconds))
    }
}

impl JsonSchema for Span {
    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        int_or_string_schema(
            SPAN_PATTERN,
            "type(self) == string || self == 0",
            "give a unit: 90s, 10m or 1h",
        )
    }
}

const COUNT_OR_PERCENT_PATTERN: &str = "^([1-9][0-9]{0,8}|([1-9][0-9]?|100)%)$";

/// A count such as `3`, or a share such as `25%`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountOrPercent(IntOrString);

impl Default for CountOrPercent {
    fn default() -> Self {
        Self(IntOrString::String("100%".into()))
    }
}

impl CountOrPercent {
    pub const ONE: Self = Self(IntOrString::Int(1));

    pub fn validate(&self) -> Result<(), UnitError> {
        static VALID: LazyLock<Regex> = crate::pattern!(COUNT_OR_PERCENT_PATTERN);
        let text = text_of(&self.0);
        if VALID.is_match(&text) {
            Ok(())
        } else {
            Err(UnitError::InvalidCountOrPercent { text: text.into() })
        }
    }

    /// How many this is out of `total`. A percentage is rounded down, and the result is at least 1.
    pub fn of(&self, total: usize) -> usize {
        self.count(total, |hundredths| hundredths / 100)
    }

    /// Like [`Self::of`], with a percentage rounded up.
    pub fn rounded_up(&self, total: usize) -> usize {
        self.count(total, |hundredths| hundredths.div_ceil(100))
    }

    fn count(&self, total: usize, round: fn(usize) -> usize) -> usize {
        let text = text_of(&self.0);
        let count = match text.strip_suffix('%') {
            Some(percent) => round(percent.parse::<usize>().unwrap_or_default().min(100) * total),
            None => text.parse().unwrap_or_default(),
        };
        count.max(1)
    }

    /// Whether this is `100%`.
    pub fn is_all(&self) -> bool {
        *self == Self::default()
    }
}

impl JsonSchema for CountOrPercent {
    fn schema_name() -> Cow<'static, str> {
        "Share".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        int_or_string_schema(
            COUNT_OR_PERCENT_PATTERN,
            "type(self) == string || self >= 1",
            "must be at least 1",
        )
    }
}

/// A string must match `pattern`. A pattern does not apply to an integer, so a CEL `rule` checks
/// that.
fn int_or_string_schema(pattern: &str, rule: &str, message: &str) -> Schema {
    json_schema!({
        "x-kubernetes-int-or-string": true,
        "pattern": pattern,
        "x-kubernetes-validations": [{"rule": rule, "message": message}],
    })
}

fn text_of(value: &IntOrString) -> Cow<'_, str> {
    match value {
        IntOrString::Int(number) => number.to_string().into(),
        IntOrString::String(text) => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn durations_are_read_as_kubernetes_writes_them() {
        let read = |written| {
            from_value::<Span>(written)
                .unwrap()
                .duration()
                .map(|duration| duration.as_millis())
                .ok()
        };
        let written = [
            json!(0),
            json!("0"),
            json!("1h30m"),
            json!("1.5s"),
            json!("250ms"),
            json!(5),
            json!("1d"),
        ];
        assert_eq!(
            written.map(read),
            [
                Some(0),
                Some(0),
                Some(5_400_000),
                Some(1500),
                Some(250),
                None,
                None
            ]
        );
    }

    #[test]
    fn a_share_rounds_down_and_never_to_nothing() {
        let of_ten = |written| from_value::<CountOrPercent>(written).unwrap().of(10);
        assert_eq!(
            [
                json!("25%"),
                json!("1%"),
                json!("100%"),
                json!(3),
                json!("30")
            ]
            .map(of_ten),
            [2, 1, 10, 3, 30]
        );
    }
}
