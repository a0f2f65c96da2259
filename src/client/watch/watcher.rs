//! The state machine of one watch: list in pages, follow, and start over after an error.

use std::time::Duration;

use http::Response;
use kube::core::Status;
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout};
use tower::ServiceExt;

use super::lines::{StreamingBody, WatchLines};
use super::{Detail, RawObject, WatchEvent, WatchScope};
use crate::api::Kind;
use crate::client::body::{self, MAX_REPLY_BYTES, decode};
use crate::client::raw_object::ListPage;
use crate::client::transport::WatchPermit;
use crate::client::{Client, Request, RequestError, ServerRole, Unreachable};
use crate::telemetry::redact::Sensitivity;

/// Longer than the minute that a server takes for a list at most.
const OPEN_DEADLINE: Duration = Duration::from_secs(70);
/// A server ends each watch after a time that we choose. A random one keeps the watches of a fleet
/// from ending together.
const LIFETIME_SECONDS: std::ops::Range<u64> = 300..600;
/// How much longer than its lifetime a watch may stay open.
const LIFETIME_GRACE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The pages of one list from a workload cluster. Pages may be empty, so a limit on objects would
/// not end an endless list.
const MAX_PAGES: usize = 5000;

pub struct Watcher {
    client: Client,
    kind: Kind,
    namespace: String,
    labels: String,
    detail: Detail,
    stage: WatchStage,
    /// The last resource version that was seen, from which a new watch goes on.
    version: String,
    /// How many pages the present list has had.
    pages: usize,
    /// The pause after an error. It doubles with each error, until a watch has stayed open.
    pause: Duration,
    /// The last call returned an error, so the next begins with the pause.
    has_failed: bool,
}

enum WatchStage {
    Unlisted,
    Listing {
        rest_of_page: std::vec::IntoIter<RawObject>,
        /// The `continue` token of the next page, or `None` after the last.
        next_page: Option<String>,
    },
    /// A list is complete, and no watch is open.
    Listed,
    Following {
        lines: WatchLines,
        opened: Instant,
    },
}

#[derive(Deserialize)]
struct WatchLine<T> {
    #[serde(rename = "type")]
    type_: String,
    object: T,
}

impl Watcher {
    pub fn new(client: &Client, kind: &Kind, scope: WatchScope<'_>) -> Self {
        Self {
            client: client.clone(),
            kind: kind.clone(),
            namespace: scope.namespace.into(),
            labels: scope.labels.into(),
            detail: scope.detail,
            stage: WatchStage::Unlisted,
            version: String::new(),
            pages: 0,
            pause: Duration::ZERO,
            has_failed: false,
        }
    }

    pub async fn next(&mut self) -> Result<WatchEvent, RequestError> {
        if self.has_failed {
            self.has_failed = false;
            sleep(self.pause.mul_f64(1.0 - fastrand::f64() / 2.0)).await;
        }
        loop {
            match self.step().await {
                Ok(None) => {}
                Ok(Some(event)) => return Ok(event),
                Err(error) => {
                    self.back_off(&error);
                    return Err(error.with_rbac_advice(self.client.role));
                }
            }
        }
    }

    fn back_off(&mut self, error: &RequestError) {
        // A server that is too busy for a watch is not asked for a list on top. After any other
        // error, it may have been restored from a backup, and only a new list would show that.
        let is_only_busy = matches!(self.stage, WatchStage::Listed) && error.code() == Some(429);
        if !is_only_busy {
            self.stage = WatchStage::Unlisted;
        }
        self.has_failed = true;
        self.pause = (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }

    /// Does the next thing that the stage calls for. `None` if that gave no event.
    async fn step(&mut self) -> Result<Option<WatchEvent>, RequestError> {
        match &mut self.stage {
            WatchStage::Unlisted => {
                self.pages = 0;
                self.stage = WatchStage::Listing {
                    rest_of_page: Vec::new().into_iter(),
                    next_page: Some(String::new()),
                };
                return Ok(Some(WatchEvent::Init));
            }
            WatchStage::Listing {
                rest_of_page,
                next_page,
            } => {
                if let Some(object) = rest_of_page.next() {
                    return Ok(Some(WatchEvent::InitApply(object)));
                }
                let Some(token) = next_page.take() else {
                    self.stage = WatchStage::Listed;
                    return Ok(Some(WatchEvent::InitDone));
                };
                self.stage = in_time(self.list_page(&token)).await?;
            }
            WatchStage::Listed => self.stage = in_time(self.follow()).await?,
            WatchStage::Following { lines, opened } => {
                let line = lines.next().await;
                let open_for = opened.elapsed();
                if open_for > LONGEST_PAUSE {
                    self.pause = Duration::ZERO;
                }
                if let Some(line) = line? {
                    return self.read_event(&line);
                }
                // A server that ends every watch at once must not make us spin.
                sleep(SHORTEST_PAUSE.saturating_sub(open_for)).await;
                self.stage = WatchStage::Listed;
            }
        }
        Ok(None)
    }

    async fn list_page(&mut self, token: &str) -> Result<WatchStage, RequestError> {
        self.pages += 1;
        if self.pages > MAX_PAGES && self.client.role == ServerRole::Workload {
            return Err(Unreachable::TooManyPages { limit: MAX_PAGES }.into());
        }
        // The limit has room for a page of the largest objects, and metadata can carry a whole
        // object in an annotation. Pages are small, since one takes about three times its size in
        // memory while it is read.
        let size = match (self.client.role, self.detail) {
            (ServerRole::Hub, Detail::Metadata) => 25,
            (ServerRole::Hub, Detail::Whole) | (ServerRole::Workload, Detail::Metadata) => 100,
            (ServerRole::Workload, Detail::Whole) => 20,
        };
        let limit_bytes = match self.client.role {
            ServerRole::Hub => 16 * MAX_REPLY_BYTES,
            ServerRole::Workload => 2 * MAX_REPLY_BYTES,
        };
        let request = Request::list(
            &self.kind,
            &self.namespace,
            &self.labels,
            token,
            self.detail,
            size,
        );
        let StreamingBody {
            body,
            permit: _permit,
        } = self.open(request).await?;
        let page: ListPage = decode(&body::read(body, limit_bytes).await?)?;
        self.version = page.metadata.resource_version.unwrap_or_default();
        Ok(WatchStage::Listing {
            rest_of_page: page.items.unwrap_or_default().into_iter(),
            next_page: page.metadata.continue_.filter(|token| !token.is_empty()),
        })
    }

    async fn follow(&self) -> Result<WatchStage, RequestError> {
        let seconds = fastrand::u64(LIFETIME_SECONDS);
        let opened = Instant::now();
        let request = Request::watch(
            &self.kind,
            &self.namespace,
            &self.labels,
            &self.version,
            seconds,
        );
        let stream = self.open(request.detail(self.detail)).await?;
        let overdue = opened + Duration::from_secs(seconds) + LIFETIME_GRACE;
        Ok(WatchStage::Following {
            lines: WatchLines::new(stream, overdue),
            opened,
        })
    }

    async fn open(&self, request: Request) -> Result<StreamingBody, RequestError> {
        let mut request = request.without_server_timeout().into_http()?;
        request.extensions_mut().insert(WatchPermit::default());
        let response = self.client.transport.clone().oneshot(request).await;
        let (mut head, body) = response
            .map(Response::into_parts)
            .map_err(|error| Unreachable::from_transport(&*error))?;
        if !head.status.is_success() {
            let body = body::read(body, MAX_REPLY_BYTES).await?;
            let code = head.status.as_u16();
            return Err(RequestError::from_reply(code, &body, self.sensitivity()));
        }
        Ok(StreamingBody {
            body,
            permit: head.extensions.remove(),
        })
    }

    /// `None` for a bookmark, which only moves the resource version on.
    fn read_event(&mut self, line: &[u8]) -> Result<Option<WatchEvent>, RequestError> {
        let event = match decode::<WatchLine<RawObject>>(line) {
            Ok(event) if event.type_ != "ERROR" => event,
            _ => {
                let failure: WatchLine<Status> = decode(line)?;
                return Err(RequestError::from_status(
                    &failure.object,
                    self.sensitivity(),
                ));
            }
        };
        event.object.version().clone_into(&mut self.version);
        Ok(match event.type_.as_str() {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Apply(event.object)),
            "DELETED" => Some(WatchEvent::Delete(event.object)),
            _ => None,
        })
    }

    fn sensitivity(&self) -> Sensitivity {
        Sensitivity::confidential_if(self.kind.is_secret())
    }
}

/// Gives a request its deadline. Its future is large and seldom needed, so it is boxed to keep it
/// out of the watch's own future.
fn in_time<T>(
    request: impl Future<Output = Result<T, RequestError>>,
) -> impl Future<Output = Result<T, RequestError>> {
    Box::pin(async {
        timeout(OPEN_DEADLINE, request)
            .await
            .unwrap_or_else(|_| Err(Unreachable::Silent.into()))
    })
}
