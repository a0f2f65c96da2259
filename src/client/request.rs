//! Requests to an API server. Bodies are bytes, so one buffer serves every cluster.

use bytes::Bytes;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use http_body_util::Full;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::RequestError;
use super::retry::Page;
use super::transport::HttpRequest;
use super::watch::Detail;
use crate::api::{Key, Kind, Propagation};
use crate::telemetry::redact::Sensitivity;

/// The field manager of Outfitter's own bookkeeping.
const MANAGER: &str = "outfitter";
/// How long the server may take. It is the server's own default, and below our deadline, so that a
/// slow webhook fails its object and not the whole cluster.
const SERVER_TIMEOUT: &str = "60s";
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
    extent: Extent,
    pub(super) sensitivity: Sensitivity,
}

/// How much a request asks for.
#[derive(Clone, Copy, PartialEq)]
enum Extent {
    One,
    /// What the server is and serves.
    Discovery,
    Page,
    Watch,
}

/// The kinds of request.
impl Request {
    pub fn get(kind: &Kind, key: &Key) -> Self {
        Self::for_object(Method::GET, kind, key)
    }

    /// One page of what `selector` matches in `namespace`, or in all if that is empty. `after` is
    /// the previous page's `continue` token, or empty for the first page.
    pub fn list(
        kind: &Kind,
        namespace: &str,
        selector: &str,
        after: &str,
        detail: Detail,
        size: usize,
    ) -> Self {
        let mut request = Self::for_collection(Method::GET, kind, namespace);
        request.extent = Extent::Page;
        if detail == Detail::Metadata {
            request.accept = METADATA_LIST;
        }
        request
            .with("labelSelector", selector)
            .with("limit", &size.to_string())
            .with("continue", after)
    }

    /// The changes after the resource `version`, for so many seconds.
    pub(super) fn watch(
        kind: &Kind,
        namespace: &str,
        selector: &str,
        version: &str,
        seconds: u64,
    ) -> Self {
        let mut request = Self::for_collection(Method::GET, kind, namespace);
        request.extent = Extent::Watch;
        request
            .with("watch", "true")
            .with("labelSelector", selector)
            .with("resourceVersion", version)
            .with("timeoutSeconds", &seconds.to_string())
            .with("allowWatchBookmarks", "true")
    }

    /// Narrows a list or a watch to the object of this name, unless that is empty.
    pub(super) fn only(self, name: &str) -> Self {
        match name {
            "" => self,
            _ => self.with("fieldSelector", &format!("metadata.name={name}")),
        }
    }

    pub fn version() -> Self {
        Self::for_discovery("/version".into())
    }

    /// The API groups that the server has, with their versions.
    pub fn groups() -> Self {
        Self::for_discovery("/apis".into())
    }

    /// The kinds that the server has in one `apiVersion`.
    pub fn discover(api_version: &str) -> Self {
        Self::for_discovery(Kind::root_of(api_version))
    }

    pub fn create(kind: &Kind, namespace: &str, body: impl Into<Bytes>) -> Self {
        Self {
            body: body.into(),
            ..Self::for_collection(Method::POST, kind, namespace)
        }
    }

    /// A forced server-side apply.
    pub fn apply(kind: &Kind, key: &Key, body: Bytes) -> Self {
        let body = super::yaml_safe::escaped(body);
        Self::patch(kind, key, "application/apply-patch+yaml", body).with("force", "true")
    }

    /// A JSON merge patch. With a `metadata.resourceVersion` in it, it fails if the object has
    /// changed.
    pub fn merge(kind: &Kind, key: &Key, patch: &Value) -> Self {
        let body = patch.to_string().into();
        Self::patch(kind, key, "application/merge-patch+json", body)
    }

    /// A JSON patch, which is the only kind of patch that can store a null.
    pub fn json_patch(kind: &Kind, key: &Key, operations: &Value) -> Self {
        let body = operations.to_string().into();
        Self::patch(kind, key, "application/json-patch+json", body)
    }

    /// Replaces the status of the object with this `uid`, whatever else has changed in it.
    pub fn replace_status(kind: &Kind, key: &Key, uid: &str, status: &Value) -> Self {
        let operations = json!([
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]);
        Self::json_patch(kind, key, &operations).status()
    }

    /// A patch that merges lists by their keys. Only built-in kinds take one.
    pub fn strategic_merge(kind: &Kind, key: &Key, patch: &Value) -> Self {
        let body = patch.to_string().into();
        Self::patch(kind, key, "application/strategic-merge-patch+json", body)
    }

    /// Deletes the object only if it still has this `uid` and, if given, this resource `version`.
    pub fn delete(
        kind: &Kind,
        key: &Key,
        uid: &str,
        version: Option<&str>,
        propagation: Propagation,
    ) -> Self {
        let options = json!({
            "preconditions": {"uid": uid, "resourceVersion": version},
            "propagationPolicy": propagation,
        });
        Self {
            body: options.to_string().into(),
            ..Self::for_object(Method::DELETE, kind, key)
        }
    }

    fn patch(kind: &Kind, key: &Key, content_type: &'static str, body: Bytes) -> Self {
        Self {
            content_type,
            body,
            ..Self::for_object(Method::PATCH, kind, key)
        }
    }

    fn for_discovery(path: String) -> Self {
        Self {
            extent: Extent::Discovery,
            ..Self::new(Method::GET, path, Sensitivity::Public)
        }
    }

    fn for_object(method: Method, kind: &Kind, key: &Key) -> Self {
        let sensitivity = Sensitivity::confidential_if(kind.is_secret());
        Self::new(method, kind.path(key), sensitivity)
    }

    fn for_collection(method: Method, kind: &Kind, namespace: &str) -> Self {
        let sensitivity = Sensitivity::confidential_if(kind.is_secret());
        Self::new(method, kind.collection_path(namespace), sensitivity)
    }

    fn new(method: Method, path: String, sensitivity: Sensitivity) -> Self {
        Self {
            method,
            path,
            manager: MANAGER.into(),
            content_type: JSON,
            accept: JSON,
            body: Bytes::new(),
            query: Vec::new(),
            extent: Extent::One,
            sensitivity,
        }
    }
}

/// The options of a request.
impl Request {
    /// Addresses the object's `status` subresource.
    pub fn status(mut self) -> Self {
        self.path.push_str("/status");
        self
    }

    pub fn dry_run(self) -> Self {
        self.with("dryRun", "All")
    }

    /// Makes an unknown field an error.
    pub fn strict(self) -> Self {
        self.with("fieldValidation", "Strict")
    }

    /// Writes as this field manager.
    pub fn manager(mut self, manager: &str) -> Self {
        self.manager = manager.into();
        self
    }

    /// Asks for a reply that carries only the object's metadata.
    pub fn metadata_only(mut self) -> Self {
        self.accept = METADATA;
        self
    }

    pub fn detail(self, detail: Detail) -> Self {
        match detail {
            Detail::Metadata => self.metadata_only(),
            Detail::Whole => self,
        }
    }

    /// If confidential, keeps the server's words out of any error. A Secret always is.
    pub fn sensitivity(mut self, sensitivity: Sensitivity) -> Self {
        if sensitivity.is_confidential() {
            self.sensitivity = sensitivity;
        }
        self
    }

    /// Makes a read fail unless the server has come as far as this resource `version`.
    pub(super) fn not_older_than(self, version: &str) -> Self {
        self.with("resourceVersion", version)
    }

    fn with(mut self, name: &'static str, value: &str) -> Self {
        self.query.push((name, value.into()));
        self
    }

    pub(super) fn is_discovery(&self) -> bool {
        self.extent == Extent::Discovery
    }

    pub(super) fn into_http(self) -> Result<HttpRequest, RequestError> {
        let mut uri = self.path;
        let mut separator = "?";
        let mut add_parameter = |name: &str, value: &str| {
            uri.extend([separator, name, "="]);
            uri.extend(utf8_percent_encode(value, NON_ALPHANUMERIC));
            separator = "&";
        };
        if self.extent != Extent::Watch {
            add_parameter("timeout", SERVER_TIMEOUT);
        }
        for (name, value) in &self.query {
            add_parameter(name, value);
        }
        if matches!(self.method, Method::POST | Method::PATCH) {
            add_parameter("fieldManager", &self.manager);
        }
        let mut builder = http::Request::builder();
        if self.extent == Extent::Page {
            builder = builder.extension(Page);
        }
        builder
            .method(self.method)
            .uri(uri)
            .header(ACCEPT, self.accept)
            .header(CONTENT_TYPE, self.content_type)
            .body(Full::new(self.body))
            .map_err(|error| RequestError::Unusable(format!("no valid request: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::builtin;

    #[test]
    fn the_query_has_the_timeout_first_and_the_field_manager_last() {
        let key = Key::new("team", "a");
        let apply = Request::apply(&builtin::CONFIG_MAP, &key, Bytes::new());
        let request = apply.manager("a/b").dry_run().into_http().unwrap();
        assert_eq!(
            request.uri().query(),
            Some("timeout=60s&force=true&dryRun=All&fieldManager=a%2Fb")
        );
    }
}
