//! The state machine of one watch: list in pages, follow, and after an error go on or start over.

use std::time::Duration;

use kube::core::Status;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::lines::WatchLines;
use super::{Detail, RawObject, WatchEvent, WatchScope};
use crate::api::{Key, Kind};
use crate::client::body::MAX_REPLY_BYTES;
use crate::client::list::ListPage;
use crate::client::{Client, Request, RequestError, ServerRole, Unreachable, decode};
use crate::telemetry::redact::Sensitivity;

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
/// This many watches in a row that are cut before they have brought anything are an error.
const MOST_CUTS: u8 = 5;

pub struct Watcher {
    client: Client,
    kind: Kind,
    namespace: String,
    labels: String,
    name: String,
    detail: Detail,
    stage: WatchStage,
    /// The last resource version that was seen, from which a new watch goes on.
    version: String,
    /// How many pages the present list has had.
    pages: usize,
    /// How many watches were cut since one last brought something or stayed open.
    cuts: u8,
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
    /// The last watch was cut off.
    Cut,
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
            name: scope.name.into(),
            detail: scope.detail,
            stage: WatchStage::Unlisted,
            version: String::new(),
            pages: 0,
            cuts: 0,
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
                    return Err(error);
                }
            }
        }
    }

    fn back_off(&mut self, error: &RequestError) {
        // A server that is only busy is not asked for a whole list on top. One that has been away
        // may have been restored from a backup, and only a new list would show that.
        let goes_on = match self.stage {
            WatchStage::Listing { .. } => matches!(error.code(), Some(429 | 503)) || error.is_cut(),
            _ => error.code() == Some(429),
        };
        if !goes_on {
            self.stage = WatchStage::Unlisted;
        } else if let WatchStage::Following { .. } = self.stage {
            self.stage = WatchStage::Listed;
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
                let Some(token) = next_page.clone() else {
                    self.stage = WatchStage::Listed;
                    return Ok(Some(WatchEvent::InitDone));
                };
                // The futures of requests are large and seldom needed, so they are boxed to keep
                // them out of the watch's own.
                self.stage = Box::pin(self.list_page(&token)).await?;
                self.pages += 1;
            }
            WatchStage::Listed => self.stage = Box::pin(self.follow()).await?,
            WatchStage::Cut => self.stage = Box::pin(self.resume()).await?,
            WatchStage::Following { lines, opened } => {
                let line = lines.next().await;
                let open_for = opened.elapsed();
                if open_for > LONGEST_PAUSE {
                    self.pause = Duration::ZERO;
                    self.cuts = 0;
                }
                self.stage = match line {
                    Ok(Some(line)) => {
                        self.cuts = 0;
                        return self.read_event(&line);
                    }
                    Ok(None) => WatchStage::Listed,
                    Err(Unreachable::Cut { .. }) if self.cuts < MOST_CUTS => {
                        self.cuts += 1;
                        WatchStage::Cut
                    }
                    Err(cause) => return Err(cause.into()),
                };
                // A server that ends every watch at once must not make us spin.
                sleep(SHORTEST_PAUSE.saturating_sub(open_for)).await;
            }
        }
        Ok(None)
    }

    async fn list_page(&mut self, token: &str) -> Result<WatchStage, RequestError> {
        if self.pages == MAX_PAGES && self.client.role == ServerRole::Workload {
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
        )
        .only(&self.name);
        let reply = self.client.read_for_watch(request, limit_bytes).await?;
        let page: ListPage = decode::envelope(&reply)?;
        self.version = page.metadata.resource_version.unwrap_or_default();
        Ok(WatchStage::Listing {
            rest_of_page: page.items.into_iter(),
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
        )
        .only(&self.name);
        let stream = self.client.open_watch(request.detail(self.detail)).await?;
        let overdue = opened + Duration::from_secs(seconds) + LIFETIME_GRACE;
        Ok(WatchStage::Following {
            lines: WatchLines::new(stream, overdue),
            opened,
        })
    }

    /// A cut watch goes on from its version, unless the server is now behind that, as it is after a
    /// restore. It would accept the watch and send nothing, but it refuses a read of any object.
    async fn resume(&self) -> Result<WatchStage, RequestError> {
        let namespace = match self.namespace.as_str() {
            "" => "default",
            watched => watched,
        };
        let any = Request::get(&self.kind, &Key::new(namespace, "outfitter-version-check"));
        let request = any.metadata_only().not_older_than(&self.version);
        match self.client.read_for_watch(request, MAX_REPLY_BYTES).await {
            Err(error) if error.unreachable().is_some() || error.code() == Some(429) => Err(error),
            Err(error) if !error.is_not_found() => Ok(WatchStage::Unlisted),
            _ => Ok(WatchStage::Listed),
        }
    }

    /// `None` for a bookmark, which only moves the resource version on.
    fn read_event(&mut self, line: &[u8]) -> Result<Option<WatchEvent>, RequestError> {
        let event = match decode::envelope::<WatchLine<RawObject>>(line) {
            Ok(event) if event.type_ != "ERROR" => event,
            _ => {
                let failure: WatchLine<Status> = decode::object(line)?;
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
