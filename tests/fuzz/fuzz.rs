//! Coverage-guided fuzzing of what reads users' text; `hack/fuzz.sh` runs it. `$SUBJECT` says which
//! reader.
//!
//! The modules are compiled into this program, so that they are instrumented and need not be
//! public.

#![no_main]
#![allow(clippy::unwrap_used, reason = "a panic is a finding")]

#[allow(unused, reason = "only the readers are called")]
#[path = "../../src"]
mod source {
    pub mod api;
    pub mod payload;
    pub mod telemetry;
}

use std::sync::LazyLock;

use serde_json::{Value, json};
use source::{api, payload, telemetry};

macro_rules! pattern {
    ($source:expr) => {
        std::sync::LazyLock::new(|| regex::Regex::new($source).unwrap())
    };
}
use pattern;

static SUBJECT: LazyLock<String> = LazyLock::new(|| std::env::var("SUBJECT").unwrap());

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| match SUBJECT.as_str() {
    "payloads" => payloads(bytes),
    "field-paths" => field_paths(&String::from_utf8_lossy(bytes)),
    _ => templates(&String::from_utf8_lossy(bytes)),
});

/// What was read can be printed, as `pack` does, and then reads the same.
fn payloads(bytes: &[u8]) {
    drop(payload::read(bytes));
    for (_, object) in payload::read_with(bytes, Ok).into_iter().flatten() {
        let printed = payload::to_yaml(&object).unwrap();
        let again: Vec<_> = payload::read_with(printed.as_bytes(), Ok)
            .unwrap()
            .into_iter()
            .map(|it| it.1)
            .collect();
        assert_eq!(again, [object], "{printed}");
    }
}

fn field_paths(text: &str) {
    let (Ok(path), mut object) = (text.parse::<api::field_path::FieldPath>(), cluster()) else {
        return;
    };
    if path.set(&mut object, "new".into()).is_ok() {
        assert_eq!(path.get(&object).unwrap(), "new");
    }
}

fn templates(text: &str) {
    let mut expressions = payload::Expressions::default();
    let mut size = payload::SetBudget::default();
    let mut cost = payload::query::RenderingBudget::start();
    let adopted = expressions.adopt(
        json!({"data": text}),
        payload::Sensitivity::Public,
        &mut size,
    );
    drop(expressions.unknown_names());
    if let Ok(payload::Adopted::Templated(template)) = adopted
        && let Ok(values) = expressions.evaluate(&cluster(), &cluster(), &mut cost, &mut size)
    {
        drop(expressions.fill(&template, &values));
    }
}

fn cluster() -> Value {
    json!({"metadata": {"name": "é", "labels": {"a.io/b": "1"}}, "spec": {"pods": ["10.0.0.0/8", null], "size": -3, "share": 0.5}})
}
