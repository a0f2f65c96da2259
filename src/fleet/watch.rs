//! Watches, on a client's connection but past its deadline and its limit.

use std::borrow::Cow;

use bytes::Bytes;
use futures::{Stream, StreamExt, TryStreamExt};
use http::HeaderValue;
use http::header::ACCEPT;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use kube::core::{DynamicResourceScope, ObjectMeta};
use kube::runtime::WatchStreamExt;
pub use kube::runtime::watcher::Event;
use kube::runtime::watcher::{self, watcher};
use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;
use tower::{BoxError, ServiceExt};

use super::client::{Client, decode};
use super::request::{METADATA, METADATA_LIST};
use super::transport::WatchPlace;
use super::{Error, client};
use crate::api::{Key, Kind};

/// Small pages bound the memory of a list, since metadata can carry a whole object in an annotation.
const PAGE_SIZE: u32 = 100;
/// One event, or one page of a list.
const MAX_MESSAGE_BYTES: usize = 256 << 20;

/// How much of each object a watch carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    Metadata,
    Whole,
}

/// Which objects of a kind a watch carries, and how much of each.
#[derive(Clone, Copy)]
pub struct Scope<'a> {
    /// Empty for all.
    pub namespace: &'a str,
    /// A label selector, or empty for all.
    pub labels: &'a str,
    pub detail: Detail,
}

/// Lists and then follows a kind. It never ends, and backs off after an error.
pub fn watch(
    client: &Client,
    kind: &Kind,
    scope: Scope<'_>,
) -> impl Stream<Item = Result<Event<Item>, Error>> + Send + use<> {
    let api = kube::Api::<Item>::namespaced_with(streaming(client, scope.detail), scope.namespace, kind);
    let label_selector = Some(scope.labels.to_owned()).filter(|labels| !labels.is_empty());
    let config = watcher::Config { label_selector, ..watcher::Config::default() };
    let (confidential, role) = (kind.is_secret(), client.role);
    let events = watcher(api, config.page_size(PAGE_SIZE)).default_backoff();
    events.map_err(move |error| describe(&error, confidential).advised(role))
}

/// An object that is not decoded yet, so that one which does not decode fails alone and not its whole list.
#[derive(Clone)]
pub struct Item {
    meta: ObjectMeta,
    json: Box<RawValue>,
}

impl Item {
    pub fn key(&self) -> Key {
        Key::new(self.meta.namespace.clone().unwrap_or_default(), self.meta.name.clone().unwrap_or_default())
    }

    pub fn version(&self) -> &str {
        self.meta.resource_version.as_deref().unwrap_or_default()
    }

    pub fn metadata(&self) -> Result<ObjectMeta, Error> {
        client::metadata(self.json.get().as_bytes())
    }

    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, Error> {
        decode(self.json.get().as_bytes())
    }
}

impl std::fmt::Debug for Item {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Item({})", self.key())
    }
}

impl<'de> Deserialize<'de> for Item {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Head {
            metadata: Names,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Names {
            name: Option<String>,
            namespace: Option<String>,
            resource_version: Option<String>,
        }
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Head { metadata: Names { name, namespace, resource_version } } =
            serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { meta: ObjectMeta { name, namespace, resource_version, ..ObjectMeta::default() }, json })
    }
}

impl kube::Resource for Item {
    type DynamicType = Kind;
    type Scope = DynamicResourceScope;

    fn kind(kind: &Kind) -> Cow<'_, str> {
        kind.name.as_str().into()
    }

    fn group(kind: &Kind) -> Cow<'_, str> {
        Kind::group_of(&kind.api_version).into()
    }

    fn version(kind: &Kind) -> Cow<'_, str> {
        kind.api_version.rsplit('/').next().unwrap_or_default().into()
    }

    fn plural(kind: &Kind) -> Cow<'_, str> {
        kind.plural.as_str().into()
    }

    fn url_path(kind: &Kind, namespace: Option<&str>) -> String {
        kind.collection_path(namespace.unwrap_or_default())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// The client that kube's watcher needs, over our connection.
fn streaming(client: &Client, detail: Detail) -> kube::Client {
    let service = client.wire.clone().map_request(move |request: http::Request<kube::client::Body>| {
        let mut request: client::HttpRequest = request.map(|_| Full::default());
        let follows = request.uri().query().is_some_and(|query| query.split('&').any(|pair| pair == "watch=true"));
        if detail == Detail::Metadata {
            request
                .headers_mut()
                .insert(ACCEPT, HeaderValue::from_static(if follows { METADATA } else { METADATA_LIST }));
        }
        request.extensions_mut().insert(WatchPlace::default());
        request
    });
    let service = service.map_response(|mut response: http::Response<Incoming>| {
        let place = response.extensions_mut().remove::<WatchPlace>();
        response.map(|body| StreamBody::new(bounded(body, place)))
    });
    kube::Client::new(service, "default")
}

/// Holds the watch's place while its stream is open, and ends one whose message (a line) never does.
fn bounded(body: Incoming, place: Option<WatchPlace>) -> impl Stream<Item = Result<Frame<Bytes>, BoxError>> {
    body.into_data_stream().scan((place, 0), |(_, line_bytes), chunk| {
        std::future::ready(Some(chunk.map_err(BoxError::from).and_then(|chunk| {
            let tail = chunk.iter().rev().position(|byte| *byte == b'\n');
            *line_bytes = tail.unwrap_or(*line_bytes + chunk.len());
            if *line_bytes > MAX_MESSAGE_BYTES {
                return Err(format!("a watch message is past the limit of {} MiB", MAX_MESSAGE_BYTES >> 20).into());
            }
            Ok(Frame::data(chunk))
        })))
    })
}

fn describe(error: &watcher::Error, confidential: bool) -> Error {
    use watcher::Error::{InitialListFailed, WatchError, WatchFailed, WatchStartFailed};
    match error {
        WatchError(status) => Error::from_status(status, confidential),
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
            kube::Error::Api(status) => Error::from_status(status, confidential),
            kube::Error::SerdeError(_) => {
                Error::Unusable("the server sent a list or event that does not decode".into())
            }
            error => Error::from_transport(error),
        },
        watcher::Error::NoResourceVersion => Error::Unusable(error.to_string()),
    }
}
