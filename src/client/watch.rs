//! Watches, on a client's connection but past its deadline and its limit.
//!
//! An enforced fleet has tens of thousands. kube's watcher keeps a client, a task and buffers for each, and reads a
//! list of any size.

use std::time::Duration;

use bytes::Bytes;
use futures::Stream;
use http::Response;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::Status;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tower::ServiceExt;

use super::body::{self, MAX_REPLY_BYTES};
use super::item::Page;
pub use super::item::RawObject;
use super::stack::{Client, decode};
use super::transport::WatchPlace;
use super::{Request, RequestError, ServerRole, Unreachable};
use crate::api::Kind;
use crate::telemetry::redact::Sensitivity;

/// Longer than the minute that a server takes for a list at most.
const OPEN_DEADLINE: Duration = Duration::from_secs(70);
/// A server ends each watch after a time that we choose. Spreading those keeps them from ending together.
const LIFETIME_SECONDS: std::ops::Range<u64> = 300..600;
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Of one list from a workload cluster. Pages may be empty, so a limit on objects would not end it.
const MAX_PAGES: usize = 5000;

/// How much of each object a watch carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    Metadata,
    Whole,
}

/// Which objects of a kind a watch carries, and how much of each.
#[derive(Clone, Copy)]
pub struct WatchScope<'a> {
    /// Empty for all.
    pub namespace: &'a str,
    /// A label selector, or empty for all.
    pub labels: &'a str,
    pub detail: Detail,
}

pub enum WatchEvent {
    /// A list begins. Whatever it does not bring has gone.
    Init,
    InitApply(RawObject),
    InitDone,
    Apply(RawObject),
    Delete(RawObject),
}

/// Lists and then follows a kind. It never ends: after an error it pauses, and lists again if it must.
pub fn watch(
    client: &Client,
    kind: &Kind,
    scope: WatchScope<'_>,
) -> impl Stream<Item = Result<WatchEvent, RequestError>> + Send + use<> {
    let watcher = Box::new(Watcher {
        client: client.clone(),
        kind: kind.clone(),
        namespace: scope.namespace.into(),
        labels: scope.labels.into(),
        detail: scope.detail,
        stage: Stage::Unlisted,
        version: String::new(),
        pages: 0,
        pause: Duration::ZERO,
        has_failed: false,
    });
    futures::stream::unfold(watcher, |mut watcher| async move {
        Some((watcher.next().await, watcher))
    })
}

struct Watcher {
    client: Client,
    kind: Kind,
    namespace: String,
    labels: String,
    detail: Detail,
    stage: Stage,
    /// How far it has come.
    version: String,
    /// Of the present list.
    pages: usize,
    /// After an error. It doubles until a watch has lasted.
    pause: Duration,
    has_failed: bool,
}

enum Stage {
    Unlisted,
    /// The rest of a page, and where the next begins if there is one.
    Listing(std::vec::IntoIter<RawObject>, Option<String>),
    Listed,
    Following(Lines),
}

#[derive(Deserialize)]
struct Line<T> {
    #[serde(rename = "type")]
    type_: String,
    object: T,
}

impl Watcher {
    async fn next(&mut self) -> Result<WatchEvent, RequestError> {
        if std::mem::take(&mut self.has_failed) {
            sleep(self.pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
        loop {
            match self.step().await {
                Ok(None) => {}
                Ok(Some(event)) => return Ok(event),
                Err(error) => {
                    // A busy server is not asked for more than before. Any other may have been restored.
                    if !matches!((&self.stage, error.code()), (Stage::Listed, Some(429))) {
                        self.stage = Stage::Unlisted;
                    }
                    self.has_failed = true;
                    self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
                    return Err(error.with_rbac_advice(self.client.role));
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<WatchEvent>, RequestError> {
        match &mut self.stage {
            Stage::Unlisted => {
                self.pages = 0;
                self.stage = Stage::Listing(Vec::new().into_iter(), Some(String::new()));
                return Ok(Some(WatchEvent::Init));
            }
            Stage::Listing(items, after) => {
                if let Some(item) = items.next() {
                    return Ok(Some(WatchEvent::InitApply(item)));
                }
                let Some(after) = after.take() else {
                    self.stage = Stage::Listed;
                    return Ok(Some(WatchEvent::InitDone));
                };
                self.pages += 1;
                if self.pages > MAX_PAGES && self.client.role == ServerRole::Workload {
                    return Err(Unreachable::TooManyPages { limit: MAX_PAGES }.into());
                }
                let Page { metadata, items } = in_time(self.page(&after)).await?;
                self.version = metadata.resource_version.unwrap_or_default();
                let after = metadata.continue_.filter(|after| !after.is_empty());
                self.stage = Stage::Listing(items.unwrap_or_default().into_iter(), after);
            }
            Stage::Listed => self.stage = Stage::Following(in_time(self.follow()).await?),
            Stage::Following(lines) => {
                let (line, opened) = (lines.next().await, lines.opened);
                if opened.elapsed() > LONGEST_PAUSE {
                    self.pause = Duration::ZERO;
                }
                if let Some(line) = line? {
                    return self.read(&line);
                }
                sleep(SHORTEST_PAUSE.saturating_sub(opened.elapsed())).await;
                self.stage = Stage::Listed;
            }
        }
        Ok(None)
    }

    /// The limit has room for a page of the largest objects. Metadata can carry a whole one in an annotation, and a
    /// page takes about three times its size while it is read.
    async fn page(&self, after: &str) -> Result<Page, RequestError> {
        let (size, limit) = match (self.client.role, self.detail) {
            (ServerRole::Hub, Detail::Metadata) => (25, 16 * MAX_REPLY_BYTES),
            (ServerRole::Hub, Detail::Whole) => (100, 16 * MAX_REPLY_BYTES),
            (ServerRole::Workload, Detail::Metadata) => (100, 2 * MAX_REPLY_BYTES),
            (ServerRole::Workload, Detail::Whole) => (20, 2 * MAX_REPLY_BYTES),
        };
        let request = Request::list(
            &self.kind,
            &self.namespace,
            &self.labels,
            after,
            self.detail,
            size,
        );
        let (_place, body) = self.open(request).await?;
        decode(&body::read(body, limit).await?)
    }

    async fn follow(&self) -> Result<Lines, RequestError> {
        let (seconds, opened) = (fastrand::u64(LIFETIME_SECONDS), Instant::now());
        let request = Request::watch(
            &self.kind,
            &self.namespace,
            &self.labels,
            &self.version,
            seconds,
        );
        let (place, body) = self.open(request.detail(self.detail)).await?;
        let overdue = opened + Duration::from_secs(seconds + 5);
        Ok(Lines {
            body,
            _place: place,
            opened,
            overdue,
            unread: Bytes::new(),
        })
    }

    async fn open(&self, request: Request) -> Result<(Option<WatchPlace>, Incoming), RequestError> {
        let mut request = request.unhurried().into_http()?;
        request.extensions_mut().insert(WatchPlace::default());
        let response = self.client.wire.clone().oneshot(request).await;
        let (mut head, body) = response
            .map(Response::into_parts)
            .map_err(|error| Unreachable::from_transport(&*error))?;
        if !head.status.is_success() {
            let body = body::read(body, MAX_REPLY_BYTES).await?;
            return Err(RequestError::from_reply(
                head.status.as_u16(),
                &body,
                Sensitivity::confidential_if(self.kind.is_secret()),
            ));
        }
        Ok((head.extensions.remove(), body))
    }

    fn read(&mut self, line: &[u8]) -> Result<Option<WatchEvent>, RequestError> {
        let event = decode::<Line<RawObject>>(line);
        let Some(Line { type_, object }) = event.ok().filter(|event| event.type_ != "ERROR") else {
            let Line { object: status, .. } = decode::<Line<Status>>(line)?;
            return Err(RequestError::from_status(
                &status,
                Sensitivity::confidential_if(self.kind.is_secret()),
            ));
        };
        object.version().clone_into(&mut self.version);
        Ok(match type_.as_str() {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Apply(object)),
            "DELETED" => Some(WatchEvent::Delete(object)),
            _ => None,
        })
    }
}

/// The request is large and rare, and so is kept out of the watch's own future.
fn in_time<T>(
    request: impl Future<Output = Result<T, RequestError>>,
) -> impl Future<Output = Result<T, RequestError>> {
    Box::pin(async {
        timeout(OPEN_DEADLINE, request)
            .await
            .unwrap_or_else(|_| Err(Unreachable::Silent.into()))
    })
}

/// An open watch. It holds no buffer while it waits.
struct Lines {
    body: Incoming,
    _place: Option<WatchPlace>,
    opened: Instant,
    /// HTTP/1.1 has no pings that would tell of a dead link.
    overdue: Instant,
    unread: Bytes,
}

impl Lines {
    /// `None` at the end.
    async fn next(&mut self) -> Result<Option<Vec<u8>>, RequestError> {
        let mut line = Vec::new();
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                return body::append(&mut line, &self.unread.split_to(end + 1), MAX_REPLY_BYTES)
                    .map(|()| Some(line));
            }
            body::append(
                &mut line,
                &std::mem::take(&mut self.unread),
                MAX_REPLY_BYTES,
            )?;
            let Ok(Some(frame)) = timeout_at(self.overdue, self.body.frame()).await else {
                return Ok(None);
            };
            self.unread = frame
                .map_err(|error| Unreachable::from_transport(&error))?
                .into_data()
                .unwrap_or_default();
        }
    }
}
