//! What is done with each input. No reader may panic or hang, and some must keep a further rule.

use bytes::Bytes;
use jiff::Timestamp;
use prost::Message;
use serde_json::{Value, json};

use crate::api::field_path::FieldPath;
use crate::api::units::Span;
use crate::api::window::{self, Closed};
use crate::functions::grpc;
use crate::functions::module_address::{Dependency, ProgramSource};
use crate::origins::{files::Files, index};
use crate::sources::origins::Url;
use crate::targets::ExecPolicy;
use crate::targets::kubeconfig::{self, Vetting};
use crate::{client, payload, placeholders, values_template};

pub fn named(name: &str) -> Option<fn(&[u8])> {
    Some(match name {
        "payloads" => payloads,
        "templates" => |bytes| templates(&String::from_utf8_lossy(bytes)),
        "go-templates" => |bytes| go_templates(&String::from_utf8_lossy(bytes)),
        "phrases" => |bytes| phrases(&String::from_utf8_lossy(bytes)),
        "addresses" => |bytes| addresses(&String::from_utf8_lossy(bytes)),
        "kubeconfigs" => kubeconfigs,
        "indexes" => indexes,
        "archives" => archives,
        "function-replies" => function_replies,
        _ => return None,
    })
}

/// What was read can be printed, as `pack` does, and then reads the same.
fn payloads(bytes: &[u8]) {
    drop(payload::read(bytes));
    let objects = payload::read_with(bytes, Ok).into_iter().flatten();
    // An item that is no mapping is refused before anything prints it.
    for (_, object) in objects.filter(|(_, object)| object.is_object()) {
        let printed = payload::to_yaml(&object).unwrap();
        let again: Vec<_> = payload::read_with(printed.as_bytes(), Ok)
            .unwrap()
            .into_iter()
            .map(|it| it.1)
            .collect();
        assert_eq!(again, [object], "{printed}");
    }
}

/// The short languages: field paths, windows, durations and gates.
fn phrases(text: &str) {
    if let (Ok(path), mut object) = (text.parse::<FieldPath>(), cluster())
        && path.set(&mut object, "new".into()).is_ok()
    {
        assert_eq!(path.get(&object).unwrap(), "new");
    }

    // Europe's clocks change a day after this. A cluster that waits is open when it was promised.
    let now: Timestamp = "2026-03-28T00:30:00Z".parse().unwrap();
    let lists = [
        &window::of_annotation(Some(text)),
        &window::of_annotation(None),
    ];
    if let Some(Closed::Until(opening)) = Closed::at(now, lists) {
        assert!(opening > now && Closed::at(opening, lists).is_none());
    }

    drop(Span::new(text).duration());
    client::prometheus::is_balanced(text);
}

/// The rules judge a URL as it was parsed, and `git` gets it as it is printed, so both must agree.
fn addresses(text: &str) {
    let base = Url::parse("https://example.org/a/b").unwrap();
    for url in [Url::parse(text), base.join(text)].into_iter().flatten() {
        let again = Url::parse(&url.to_string()).unwrap();
        assert_eq!((&again.site, &again.path), (&url.site, &url.path));
        assert!(url.segments().all(|segment| segment != ".."));
    }
    drop(ProgramSource::parse(text));
    for (name, entry) in &text.parse::<toml::Table>().unwrap_or_default() {
        drop(Dependency::parse(name, entry, &base));
    }
    drop(grpc::address::Endpoint::annotated(text));
    drop(client::Proxy::parse(text));
}

/// Nothing is connected to, and no program is allowed.
fn kubeconfigs(bytes: &[u8]) {
    let vetting = Vetting {
        namespace: "team",
        exec: Some(&ExecPolicy::default()),
        identity: None,
        trust: Ok(()),
    };
    drop(kubeconfig::vet(bytes, &vetting));
}

/// It makes no difference how an index is cut into pieces on its way.
fn indexes(bytes: &[u8]) {
    let read = |size| index::versions_of("demo", bytes.chunks(size)).ok();
    assert_eq!(read(usize::MAX), read(3));
}

/// No file is outside the archive's root. Checksums are put right, or few changes would get past them.
fn archives(bytes: &[u8]) {
    let mut archive = bytes.to_vec();
    for block in archive.chunks_exact_mut(512) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        if header.as_gnu().is_some() || header.as_ustar().is_some() {
            header.set_cksum();
            block.copy_from_slice(header.as_bytes());
        }
    }
    let mut files = Files::default();
    if files.add_tar(&archive[..]).is_ok() {
        for path in files.by_path().keys() {
            assert!(
                !path.starts_with('/') && path.split('/').all(|part| part != ".."),
                "{path}"
            );
        }
        drop((files.manifests(""), files.chart("")));
    }
}

/// An object that was decoded is the same after a further way to a function and back.
fn function_replies(bytes: &[u8]) {
    if let Ok(message) = grpc::messages::RunFunctionResponse::decode(bytes) {
        drop(grpc::convert::response(message));
    }
    if let Ok(object) = grpc::json::decode(Bytes::copy_from_slice(bytes)) {
        assert_eq!(
            grpc::json::decode(grpc::json::encode(&object)).unwrap(),
            object
        );
    }
}

fn go_templates(text: &str) {
    drop(values_template::convert(text));
    drop(placeholders::find(text));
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
