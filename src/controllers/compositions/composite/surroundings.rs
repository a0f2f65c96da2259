//! What a composite's pass reads on the hub. Whatever it has read wakes it when that changes.

use futures::future::try_join_all;
use serde_json::Value;

use super::NAME_ANNOTATION;
use crate::api::{Key, Kind, selector};
use crate::client::watch::Detail;
use crate::client::{Request, RequestError};
use crate::controllers::compositions::instance::Pass;
use crate::controllers::compositions::stored::{self, controller_of, text};
use crate::functions::pipeline::Surroundings;
use crate::functions::{Details, Resource, Selector, State};
use crate::runtime::shared_watches::Which;

/// How many objects one requirement may select.
const MAX_REQUIRED: usize = 1000;

/// A composed resource as it is on the hub.
pub struct Composed {
    pub name: String,
    pub kind: Kind,
    pub key: Key,
    pub object: Value,
}

impl Pass<'_> {
    /// The composed resources that exist and are nobody else's.
    pub(super) async fn composed(&self) -> Result<Vec<Composed>, RequestError> {
        let references = self.object["spec"]["resourceRefs"]
            .as_array()
            .into_iter()
            .flatten();
        let found = try_join_all(
            references
                .filter(|it| it["name"].is_string())
                .map(|it| self.find_composed(it)),
        )
        .await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn find_composed(&self, reference: &Value) -> Result<Option<Composed>, RequestError> {
        let (session, key) = (&self.controller.shared.hub.session, stored::key(reference));
        let (api_version, kind) = (text(&reference["apiVersion"]), text(&reference["kind"]));
        let kind = match session.kind(api_version, kind).await? {
            None => session.kind_in_any_version(api_version, kind).await?,
            served => served,
        };
        let Some(kind) = kind.filter(|kind| kind.namespaced != key.namespace.is_empty()) else {
            return Ok(None);
        };
        self.watch(&kind, Which::Named(key.clone()));
        let object: Option<Value> = self.hub.fetch(Request::get(&kind, &key)).await?;
        let is_ours = |object: &Value| {
            controller_of(object).is_none_or(|owner| owner["uid"] == self.object["metadata"]["uid"])
        };
        let Some(object) = object.filter(is_ours) else {
            return Ok(None);
        };
        match text(&object["metadata"]["annotations"][NAME_ANNOTATION]) {
            // It was there before, and the apply that would have adopted it has failed or has yet to come.
            "" if controller_of(&object).is_none() => Ok(None),
            "" => Err(RequestError::Unusable(format!(
                "{} {key} lacks the annotation {NAME_ANNOTATION}",
                kind.name
            ))),
            name => Ok(Some(Composed {
                name: name.into(),
                kind,
                key,
                object,
            })),
        }
    }

    pub(super) async fn observe(&self, composed: &[Composed]) -> Result<State, RequestError> {
        let resources =
            try_join_all(composed.iter().map(|it| self.with_details(&it.object))).await?;
        let resources = composed
            .iter()
            .map(|it| it.name.clone())
            .zip(resources)
            .collect();
        Ok(State {
            composite: self.with_details(&self.object).await?,
            resources,
        })
    }

    async fn with_details(&self, object: &Value) -> Result<Resource, RequestError> {
        let mut details = Details::new();
        if let Some(reference) = object["spec"].get("writeConnectionSecretToRef") {
            // A namespaced object's Secret is beside it.
            let namespace = object["metadata"]
                .get("namespace")
                .unwrap_or(&reference["namespace"]);
            let secret = self
                .secret(&Key::new(text(namespace), text(&reference["name"])))
                .await?;
            details = secret.and_then(|secret| secret.data).unwrap_or_default();
        }
        Ok(Resource {
            object: slim(object.clone()),
            details,
            ready: None,
        })
    }

    async fn required(&self, wanted: &Selector) -> Result<Vec<Value>, RequestError> {
        let kind = self
            .controller
            .shared
            .hub
            .session
            .served(&wanted.api_version, &wanted.kind)
            .await?;
        let namespace = wanted
            .namespace
            .as_deref()
            .filter(|_| kind.namespaced)
            .unwrap_or_default();
        if let Some(name) = &wanted.name {
            if kind.namespaced && namespace.is_empty() {
                return Err(RequestError::Unusable(format!(
                    "a {} that is asked for by name needs a namespace",
                    kind.name
                )));
            }
            self.watch(&kind, Which::Named(Key::new(namespace, name)));
            return Ok(Vec::from_iter(
                self.hub
                    .fetch(Request::get(&kind, &Key::new(namespace, name)))
                    .await?,
            ));
        }
        let query = selector::LabelSelector {
            match_labels: wanted.labels.clone(),
            ..Default::default()
        }
        .query()
        .map_err(|error| error.to_string())
        .map_err(RequestError::Unusable)?;
        self.watch(
            &kind,
            Which::Labelled(namespace.into(), wanted.labels.clone()),
        );
        let items = self
            .hub
            .list(&kind, namespace, &query, Detail::Whole, MAX_REQUIRED)
            .await?;
        let object = |item: &crate::client::watch::RawObject| {
            // It matters also when it loses the label.
            self.watch(&kind, Which::Named(item.key()));
            let mut object: Value = item.decode()?;
            (object["apiVersion"], object["kind"]) =
                (kind.api_version.as_str().into(), kind.name.as_str().into());
            Ok(object)
        };
        items.iter().map(object).collect()
    }
}

/// No program needs the field managers, which are half of an object.
fn slim(mut object: Value) -> Value {
    object
        .get_mut("metadata")
        .and_then(Value::as_object_mut)
        .map(|metadata| metadata.remove("managedFields"));
    object
}

impl Surroundings for Pass<'_> {
    fn package(&self, function: &str) -> Option<String> {
        self.controller
            .packages
            .get(&Key::cluster_scoped(function))
            .map(|it| it.spec.package.clone())
    }

    async fn find(&self, selector: &Selector) -> Result<Vec<Value>, String> {
        self.required(selector)
            .await
            .map(|found| found.into_iter().map(slim).collect())
            .map_err(|error| error.to_string())
    }

    async fn secret(&self, key: &Key) -> Result<Details, String> {
        let secret = Pass::secret(self, key)
            .await
            .map_err(|error| error.to_string())?;
        Ok(secret
            .ok_or_else(|| format!("there is no Secret {key}"))?
            .data
            .unwrap_or_default())
    }
}
