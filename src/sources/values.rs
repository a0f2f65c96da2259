//! What a template reads: the cluster's target, and the objects of the set's `valuesFrom`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde_json::{Map, Value, json};

use super::{FetchedSource, RENDERERS, SourceContent, Unavailable};
use crate::api::Key;
use crate::api::outfitter::addon_values::ValueSource;
use crate::api::source::SourceKind;
use crate::client::{Client, Request, RequestError, Session};
use crate::payload::query::RenderingBudget;
use crate::payload::{Adopted, Expressions, Sensitivity, SetBudget, TemplateError};

#[derive(Clone, PartialEq)]
pub struct Variables {
    /// The target, as JSON.
    pub cluster: Arc<str>,
    /// An error fails only the revisions that read a value.
    pub values: ValuesRead,
}

pub type ValuesRead = Result<Arc<NamedValues>, ValueError>;

impl Variables {
    pub fn without_values(cluster: impl Into<Arc<str>>) -> Self {
        Self {
            cluster: cluster.into(),
            values: Ok(Arc::default()),
        }
    }

    /// What templates see as `values`, if they read those with these names. `None` stands for any.
    pub(super) fn values_for<'a>(
        &self,
        names: impl Iterator<Item = Option<&'a str>>,
    ) -> Result<Value, ValueError> {
        let names: BTreeSet<_> = names.collect();
        if names.is_empty() {
            return Ok(Value::Null);
        }
        let values = self.values.clone()?;
        let is_read =
            |name: &str| names.contains(&None) || names.iter().any(|it| *it == Some(name));
        match values.errors.iter().find(|(name, _)| is_read(name)) {
            Some((_, error)) => Err(error.clone()),
            None => Ok(values.by_name.clone().into()),
        }
    }

    /// The names of the values that come from Secrets.
    pub(super) fn confidential(&self) -> BTreeSet<String> {
        (self.values.as_ref()).map_or(BTreeSet::new(), |values| values.confidential.clone())
    }
}

#[derive(Default, PartialEq)]
pub struct NamedValues {
    by_name: Map<String, Value>,
    /// Each fails only the revisions that read it, so that none blocks a rollback to before it.
    errors: BTreeMap<String, ValueError>,
    confidential: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum ValueError {
    #[error("valuesFrom: {0}")]
    Expression(#[from] TemplateError),
    #[error("valuesFrom: the name for values.{0} comes out as no name of an object")]
    InvalidName(String),
    #[error("values.{alias}: {place}: {cause}")]
    Unavailable {
        alias: String,
        place: Box<ValuePlace>,
        cause: Unavailable,
    },
    #[error("valuesFrom: the parser failed")]
    Crashed,
}

impl ValueError {
    /// Whether the fault is in no object, and may pass.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Unavailable { cause: Unavailable::Unreadable(error), .. } if error.is_transient())
    }
}

/// Where one value is, for one cluster.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ValuePlace {
    Hub(SourceKind, Key),
    Workload {
        api_version: String,
        kind: String,
        key: Key,
    },
}

impl fmt::Display for ValuePlace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hub(kind, key) => write!(f, "{} {key} on the hub", kind.served().name),
            Self::Workload { kind, key, .. } => write!(f, "{kind} {key} on the cluster"),
        }
    }
}

impl ValuePlace {
    /// `cluster` acts as the set's account.
    pub async fn read(&self, hub: &Client, cluster: &Session) -> Result<Value, Unavailable> {
        match self {
            Self::Hub(kind, key) => FetchedSource::fetch(hub, *kind, key)
                .await
                .map(decoded_data),
            Self::Workload {
                api_version,
                kind,
                key,
            } => {
                let found = read_object(cluster, api_version, kind, key).await?;
                found.ok_or(Unavailable::Missing)
            }
        }
    }
}

async fn read_object(
    cluster: &Session,
    api_version: &str,
    kind: &str,
    key: &Key,
) -> Result<Option<Value>, RequestError> {
    let Some(kind) = cluster.kind(api_version, kind).await? else {
        return Ok(None);
    };
    let key = match &*key.namespace {
        "" if kind.namespaced => &Key::new("default", &key.name),
        _ => key,
    };
    let mut found: Option<Value> = cluster.client.fetch(Request::get(&kind, key)).await?;
    if let Some(Value::Object(metadata)) = found.as_mut().and_then(|it| it.get_mut("metadata")) {
        metadata.remove("managedFields");
    }
    Ok(found)
}

/// A key whose value is not text is left out.
pub fn decoded_data(source: FetchedSource) -> Value {
    let values = SourceContent::new(source).values.into_iter();
    let texts = values.filter_map(|(key, bytes)| Some((key, String::from_utf8(bytes).ok()?)));
    texts.collect()
}

/// A set's `valuesFrom`, with its names compiled.
pub struct ValueSources {
    entries: Vec<ValueSource>,
    expressions: Expressions,
    names: Adopted,
}

impl ValueSources {
    /// This blocks.
    pub fn compile(entries: &[ValueSource]) -> Result<Self, TemplateError> {
        let names: Vec<_> = entries.iter().map(|entry| &entry.name).collect();
        let mut expressions = Expressions::default();
        let size = &mut SetBudget::default();
        let names = expressions.adopt(json!({"names": names}), Sensitivity::Public, size)?;
        expressions.unknown_names().pop().map_or(Ok(()), Err)?;
        Ok(Self {
            entries: entries.into(),
            expressions,
            names,
        })
    }

    /// The place of each entry, for a target of this namespace that is this JSON `document`.
    pub async fn places(
        self: &Arc<Self>,
        namespace: &str,
        document: &Arc<str>,
    ) -> Result<Vec<ValuePlace>, ValueError> {
        static NAME: LazyLock<Regex> = crate::pattern!("^[A-Za-z0-9][-A-Za-z0-9._:]{0,252}$");
        let (sources, document) = (Arc::clone(self), Arc::clone(document));
        let filled = RENDERERS.run(move || sources.fill_names(&document)).await;
        let filled = filled.map_err(|_| ValueError::Crashed)??;
        let place = |(index, entry): (usize, &ValueSource)| {
            let name = filled["names"][index]
                .as_str()
                .filter(|it| NAME.is_match(it));
            let name = name.ok_or_else(|| ValueError::InvalidName(entry.alias.clone()))?;
            Ok(match entry.hub_kind() {
                Some(kind) => ValuePlace::Hub(kind, Key::new(namespace, name)),
                None => ValuePlace::Workload {
                    api_version: entry.api_version.clone().unwrap_or_default(),
                    kind: entry.kind.clone(),
                    key: Key::new(entry.namespace.as_deref().unwrap_or_default(), name),
                },
            })
        };
        self.entries.iter().enumerate().map(place).collect()
    }

    fn fill_names(&self, document: &str) -> Result<Value, TemplateError> {
        let template = match &self.names {
            Adopted::Plain(names) => return Ok(names.clone()),
            Adopted::Templated(template) => template,
        };
        let cluster = serde_json::from_str(document).unwrap_or_default();
        let (cost, size) = (&mut RenderingBudget::start(), &mut SetBudget::default());
        let inputs = self
            .expressions
            .evaluate(&cluster, &json!({}), cost, size)?;
        self.expressions.fill(template, &inputs)
    }

    /// `found` has what was read at each of the [`places`](Self::places).
    pub fn assemble<'a>(
        &self,
        found: impl IntoIterator<Item = (&'a ValuePlace, Result<Value, Unavailable>)>,
    ) -> Arc<NamedValues> {
        let mut values = NamedValues::default();
        for (entry, (place, found)) in self.entries.iter().zip(found) {
            let alias = entry.alias.clone();
            if entry.kind == "Secret" {
                values.confidential.insert(alias.clone());
            }
            match found {
                Ok(value) => drop(values.by_name.insert(alias, value)),
                Err(Unavailable::Missing) if entry.optional => {}
                Err(cause) => {
                    let place = place.clone().into();
                    let name = alias.clone();
                    values.errors.insert(
                        name,
                        ValueError::Unavailable {
                            alias,
                            place,
                            cause,
                        },
                    );
                }
            }
        }
        values.into()
    }

    /// Reads each value once.
    pub async fn read(
        self: &Arc<Self>,
        namespace: &str,
        document: &Arc<str>,
        read: impl AsyncFn(&ValuePlace) -> Result<Value, Unavailable>,
    ) -> ValuesRead {
        let places = self.places(namespace, document).await?;
        let found = futures::future::join_all(places.iter().map(|place| read(place))).await;
        Ok(self.assemble(places.iter().zip(found)))
    }
}
