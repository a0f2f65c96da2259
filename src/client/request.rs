//! Requests to an API server. Bodies are bytes, so one buffer serves every cluster.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::Full;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::watch::Detail;
use super::{RequestError, timings};
use crate::api::{Key, Kind, Propagation};
use crate::telemetry::redact::Sensitivity;

/// The field manager of Outfitter's own bookkeeping.
const MANAGER: &str = "outfitter";
const JSON: &str = "application/json";
const METADATA: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[must_use]
pub struct Request {
    method: Method,
    path: String,
    manager: String,
    content_type: &'static str,
    accept: &'static str,
    body: Bytes,
    query: Vec<(&'static str, String)>,
    timeout: Option<Duration>,
    pub(super) sensitivity: Sensitivity,
}

impl Request {
    pub fn get(kind: &Kind, key: &Key) -> Self {
        Self::new(Method::GET, kind.path(key), kind.is_secret())
    }

    /// One page of what `selector` matches in `namespace`, or in all if that is empty.
    pub fn list(
        kind: &Kind,
        namespace: &str,
        selector: &str,
        after: &str,
        detail: Detail,
        size: usize,
    ) -> Self {
        let accept = if detail == Detail::Metadata {
            METADATA_LIST
        } else {
            JSON
        };
        let request = Self {
            accept,
            ..Self::new(
                Method::GET,
                kind.collection_path(namespace),
                kind.is_secret(),
            )
        };
        request
            .with("labelSelector", selector)
            .with("limit", &size.to_string())
            .with("continue", after)
    }

    /// The changes after `version`, for so many seconds.
    pub(super) fn watch(
        kind: &Kind,
        namespace: &str,
        selector: &str,
        version: &str,
        seconds: u64,
    ) -> Self {
        let request = Self::new(
            Method::GET,
            kind.collection_path(namespace),
            kind.is_secret(),
        )
        .with("watch", "true");
        let request = request
            .with("labelSelector", selector)
            .with("resourceVersion", version);
        request
            .with("timeoutSeconds", &seconds.to_string())
            .with("allowWatchBookmarks", "true")
    }

    /// Lets the server take as long as it usually may.
    pub(super) fn unhurried(self) -> Self {
        Self {
            timeout: None,
            ..self
        }
    }

    pub fn groups() -> Self {
        Self::new(Method::GET, "/apis".into(), false)
    }

    pub fn discover(api_version: &str) -> Self {
        Self::new(Method::GET, Kind::root_of(api_version), false)
    }

    pub fn create(kind: &Kind, namespace: &str, body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..Self::new(
                Method::POST,
                kind.collection_path(namespace),
                kind.is_secret(),
            )
        }
    }

    /// A forced server-side apply.
    pub fn apply(kind: &Kind, key: &Key, body: Bytes) -> Self {
        Self::patch(kind, key, "application/apply-patch+yaml", body).with("force", "true")
    }

    /// A JSON merge patch. A `metadata.resourceVersion` in it guards the write.
    pub fn merge(kind: &Kind, key: &Key, patch: &Value) -> Self {
        Self::patch(
            kind,
            key,
            "application/merge-patch+json",
            patch.to_string().into(),
        )
    }

    /// A JSON patch, which alone can store a null.
    pub fn json_patch(kind: &Kind, key: &Key, operations: &Value) -> Self {
        Self::patch(
            kind,
            key,
            "application/json-patch+json",
            operations.to_string().into(),
        )
    }

    /// Replaces the status of the object with this `uid`, whatever else has changed in it.
    pub fn replace_status(kind: &Kind, key: &Key, uid: &str, status: &Value) -> Self {
        let operations = json!([{"op": "test", "path": "/metadata/uid", "value": uid}, {"op": "add", "path": "/status", "value": status}]);
        Self::json_patch(kind, key, &operations).status()
    }

    /// A patch that merges lists by their keys. Only built-in kinds take one.
    pub fn strategic_merge(kind: &Kind, key: &Key, patch: &Value) -> Self {
        Self::patch(
            kind,
            key,
            "application/strategic-merge-patch+json",
            patch.to_string().into(),
        )
    }

    /// Deletes the object only if it is still the one with this `uid` and, if given, this `version`.
    pub fn delete(
        kind: &Kind,
        key: &Key,
        uid: &str,
        version: Option<&str>,
        propagation: Propagation,
    ) -> Self {
        let options = json!({"preconditions": {"uid": uid, "resourceVersion": version}, "propagationPolicy": propagation});
        Self {
            body: options.to_string().into(),
            ..Self::new(Method::DELETE, kind.path(key), kind.is_secret())
        }
    }

    pub fn status(self) -> Self {
        Self {
            path: self.path + "/status",
            ..self
        }
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    /// Makes an unknown field an error.
    pub fn strict(self) -> Self {
        self.with("fieldValidation", "Strict")
    }

    pub fn manager(self, manager: &str) -> Self {
        Self {
            manager: manager.into(),
            ..self
        }
    }

    /// Asks for a reply that carries only the object's metadata.
    pub fn metadata_only(self) -> Self {
        Self {
            accept: METADATA,
            ..self
        }
    }

    pub fn detail(self, detail: Detail) -> Self {
        if detail == Detail::Metadata {
            self.metadata_only()
        } else {
            self
        }
    }

    /// If confidential, keeps the server's words out of any error. A Secret always is.
    pub fn sensitivity(mut self, sensitivity: Sensitivity) -> Self {
        if sensitivity.is_confidential() {
            self.sensitivity = sensitivity;
        }
        self
    }

    fn new(method: Method, path: String, confidential: bool) -> Self {
        let (manager, body, query, timeout) = (
            MANAGER.into(),
            Bytes::new(),
            Vec::new(),
            Some(timings().server_timeout()),
        );
        Self {
            method,
            path,
            manager,
            content_type: JSON,
            accept: JSON,
            body,
            query,
            timeout,
            sensitivity: Sensitivity::confidential_if(confidential),
        }
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.query.push((name, value.into()));
        self
    }

    fn patch(kind: &Kind, key: &Key, content_type: &'static str, body: Bytes) -> Self {
        Self {
            content_type,
            body,
            ..Self::new(Method::PATCH, kind.path(key), kind.is_secret())
        }
    }

    pub(super) fn into_http(self) -> Result<http::Request<Full<Bytes>>, RequestError> {
        let manager = matches!(self.method, Method::POST | Method::PATCH)
            .then_some(("fieldManager", &*self.manager));
        let query = self
            .query
            .iter()
            .map(|(name, value)| (*name, value.as_str()));
        let mut uri = self.path;
        let timeout = self.timeout.map(go_duration);
        for (index, (name, value)) in timeout
            .as_deref()
            .map(|it| ("timeout", it))
            .into_iter()
            .chain(query)
            .chain(manager)
            .enumerate()
        {
            let separator = if index == 0 { "?" } else { "&" };
            uri.extend(
                [separator, name, "="]
                    .into_iter()
                    .chain(utf8_percent_encode(value, NON_ALPHANUMERIC)),
            );
        }
        let request = http::Request::builder()
            .method(self.method)
            .uri(uri)
            .header(ACCEPT, self.accept);
        let request = request
            .header(CONTENT_TYPE, self.content_type)
            .body(Full::new(self.body));
        request.map_err(|error| RequestError::Unusable(format!("no valid request: {error}")))
    }
}

/// A duration as the API server reads it, such as `13s` or `4333ms`.
fn go_duration(duration: Duration) -> String {
    if duration.subsec_nanos() == 0 {
        format!("{}s", duration.as_secs())
    } else {
        format!("{}ms", duration.as_millis())
    }
}
