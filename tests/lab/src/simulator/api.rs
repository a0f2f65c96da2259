//! The part of the Kubernetes API that a simulated cluster serves.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt};
use http::header::{ACCEPT, CONTENT_TYPE};
use http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::store::{Address, Change, KINDS, Store, Stored};
use super::{Member, fields};
use crate::Audited;
use crate::manifests::With;

pub enum Answer {
    Whole(u16, String),
    Stream(BoxStream<'static, Bytes>),
}

pub fn failure(code: u16, reason: &str, message: &str) -> Answer {
    let status = json!({"kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
    Answer::Whole(code, status.to_string())
}

fn not_found() -> Answer {
    failure(404, "NotFound", "not found")
}

struct Call {
    address: Address,
    query: HashMap<String, String>,
    wants_metadata: bool,
}

pub fn answer(member: &Arc<Member>, head: &Parts, body: &[u8]) -> Answer {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
    let path: Vec<_> = head.uri.path().split('/').skip(1).map(decoded).collect();
    match path.join("/").as_str() {
        "version" => return Answer::Whole(200, json!({"gitVersion": "v1.34.3"}).to_string()),
        "apis" => return groups(),
        _ => {}
    }
    let Some((root, rest)) = path.split_at_checked(if path[0] == "api" { 2 } else { 3 }) else {
        return not_found();
    };
    let api_version = root[1..].join("/");
    let (namespace, plural, name) = match rest {
        [] => return discover(&api_version),
        [_, namespace, plural, name @ ..] => (namespace.clone(), plural, name.concat()),
        [plural, name @ ..] => (String::new(), plural, name.concat()),
    };
    let Some(kind) = KINDS
        .iter()
        .position(|it| it.api_version == api_version && it.plural == plural)
    else {
        return not_found();
    };
    let pairs = head
        .uri
        .query()
        .unwrap_or_default()
        .split('&')
        .filter_map(|pair| pair.split_once('='));
    let call = Call {
        address: Address {
            kind,
            namespace,
            name,
        },
        query: pairs
            .map(|(key, value)| (key.into(), decoded(value)))
            .collect(),
        wants_metadata: head
            .headers
            .get(ACCEPT)
            .is_some_and(|it| it.to_str().unwrap().contains("as=PartialObject")),
    };
    if head.method == "GET" {
        return call.read(member);
    }
    let is_apply = head.headers[CONTENT_TYPE] == "application/apply-patch+yaml";
    let verb = head.method.to_string();
    let uri = head.uri.path().to_owned();
    let is_dry = call.query.contains_key("dryRun");
    let (name, answer) = call.write(
        &mut member.store.lock(),
        &verb,
        is_apply,
        serde_json::from_slice(body).unwrap(),
    );
    if let (Answer::Whole(code, _), false) = (&answer, is_dry) {
        let uri = if verb == "POST" {
            format!("{uri}/{name}")
        } else {
            uri
        };
        member.writes.lock().push(Audited {
            verb,
            uri,
            code: (*code).into(),
        });
    }
    answer
}

fn groups() -> Answer {
    let group = |api_version: &str| {
        let (name, version) = api_version.split_once('/')?;
        Some(json!({"name": name, "versions": [{"groupVersion": api_version, "version": version}]}))
    };
    let groups: Vec<_> = (KINDS.iter().filter_map(|kind| group(kind.api_version))).collect();
    Answer::Whole(
        200,
        json!({"kind": "APIGroupList", "groups": groups}).to_string(),
    )
}

fn discover(api_version: &str) -> Answer {
    let kinds = KINDS.iter().filter(|kind| kind.api_version == api_version).map(|kind| {
        json!({"name": kind.plural, "singularName": "", "kind": kind.name, "namespaced": kind.namespaced, "verbs": []})
    });
    match kinds.collect::<Vec<_>>() {
        kinds if kinds.is_empty() => Answer::Whole(404, "404 page not found".into()),
        kinds => Answer::Whole(
            200,
            json!({"groupVersion": api_version, "resources": kinds}).to_string(),
        ),
    }
}

impl Call {
    fn option(&self, name: &str) -> &str {
        self.query.get(name).map_or("", String::as_str)
    }

    fn show(&self, stored: &Stored) -> String {
        if self.wants_metadata {
            format!(
                r#"{{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/v1","metadata":{}}}"#,
                stored.metadata
            )
        } else {
            stored.json.to_string()
        }
    }

    /// A list comes in one page, as a server may choose.
    fn read(self, member: &Arc<Member>) -> Answer {
        if self.option("watch") == "true" {
            return Answer::Stream(self.watch(Arc::clone(member)));
        }
        let store = member.store.lock();
        if !self.address.name.is_empty() {
            return store
                .get(&self.address)
                .map_or_else(not_found, |stored| Answer::Whole(200, self.show(stored)));
        }
        let items = store
            .list(&self.address)
            .filter(|it| it.matches(self.option("labelSelector")));
        let items = items.map(|it| self.show(it)).collect::<Vec<_>>().join(",");
        let version = store.history.len();
        Answer::Whole(
            200,
            format!(r#"{{"metadata":{{"resourceVersion":"{version}"}},"items":[{items}]}}"#),
        )
    }

    fn watch(self, member: Arc<Member>) -> BoxStream<'static, Bytes> {
        let mut changed = member.store.lock().changed[self.address.kind].subscribe();
        changed.mark_changed();
        let wakes = stream::unfold(changed, async |mut changed| {
            changed.changed().await.ok().map(|()| ((), changed))
        });
        let mut seen: usize = self.option("resourceVersion").parse().unwrap();
        let lifetime =
            std::time::Duration::from_secs(self.option("timeoutSeconds").parse().unwrap());
        let lines = wakes.map(move |()| {
            let mut lines = String::new();
            for change in member.store.lock().history.iter().skip(seen) {
                seen += 1;
                if let Some((type_, object)) = self.event(change, seen) {
                    writeln!(lines, r#"{{"type":"{type_}","object":{object}}}"#).unwrap();
                }
            }
            Bytes::from(lines)
        });
        lines
            .filter(|lines| std::future::ready(!lines.is_empty()))
            .take_until(tokio::time::sleep(lifetime))
            .boxed()
    }

    /// To a watch, an object that no longer matches is deleted.
    fn event(
        &self,
        Change { address, old, new }: &Change,
        version: usize,
    ) -> Option<(&str, String)> {
        let matches = |it: &&Arc<Stored>| {
            self.address.holds(address) && it.matches(self.option("labelSelector"))
        };
        Some(
            match (old.as_ref().filter(matches), new.as_ref().filter(matches)) {
                (old, Some(new)) => (
                    if old.is_some() { "MODIFIED" } else { "ADDED" },
                    self.show(new),
                ),
                (old, None) => {
                    let last = old?
                        .object()
                        .with(json!({"metadata": {"resourceVersion": version.to_string()}}));
                    ("DELETED", self.show(&Stored::new(&last)))
                }
            },
        )
    }

    /// Returns the object's name too.
    fn write(
        mut self,
        store: &mut Store,
        verb: &str,
        is_apply: bool,
        body: Value,
    ) -> (String, Answer) {
        if verb == "POST" {
            self.address.name = body["metadata"]["name"].as_str().unwrap().into();
        }
        let address = &self.address;
        let manager = self.option("fieldManager");
        let old = store
            .get(address)
            .map(|stored| stored.object())
            .unwrap_or_default();
        let guards = if verb == "DELETE" {
            &body["preconditions"]
        } else {
            &body["metadata"]
        };
        let is_stale = ["uid", "resourceVersion"]
            .iter()
            .any(|it| !guards[it].is_null() && guards[it] != old["metadata"][it]);
        let answer = match verb {
            _ if KINDS[address.kind].namespaced && !store.has_namespace(&address.namespace) => {
                not_found()
            }
            "POST" if !old.is_null() => failure(409, "AlreadyExists", "it already exists"),
            "PATCH" | "DELETE" if old.is_null() && !is_apply => not_found(),
            _ if is_stale => failure(409, "Conflict", "the object has been modified"),
            "DELETE" => {
                store.put(address, None);
                Answer::Whole(
                    200,
                    json!({"kind": "Status", "status": "Success"}).to_string(),
                )
            }
            _ if is_apply => self.keep(store, &old, fields::apply(&old, body, manager)),
            _ => self.keep(
                store,
                &old,
                fields::update(&old, old.clone().with(body), manager),
            ),
        };
        (self.address.name, answer)
    }

    fn keep(&self, store: &mut Store, old: &Value, new: Value) -> Answer {
        let stored = if new == *old || self.query.contains_key("dryRun") {
            Stored::new(&new)
        } else {
            store.put(&self.address, Some(new)).unwrap()
        };
        Answer::Whole(if old.is_null() { 201 } else { 200 }, self.show(&stored))
    }
}
