//! Fetching from outside the hub: Helm repositories, OCI registries, Git and URLs.
//!
//! ```text
//! SourceSpec ──> Origin ──> Origins::fetch ──> chart | folder ──> Fetched
//!                                 │                 │
//!                            FetchRules <────────── web <── registry, git
//! ```
//!
//! [`Origins::fetch`] is one fetch, for the daemon and for the commands. The daemon runs them in the
//! [`OriginQueue`], so that no set's pass waits for one. A [`TreeOrigin`] gives plain files, for the
//! modules of KCL.

mod chart;
mod credentials;
mod error;
mod files;
mod folder;
mod git;
mod index;
mod limits;
mod origin;
mod queue;
mod registry;
mod rules;
mod signature;
mod tls;
mod tree;
mod url;
mod web;

use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;

use self::credentials::Credentials;
pub use self::credentials::{CredentialsError, read_secret};
pub use self::error::{FetchError, FetchReason};
pub use self::files::clean as clean_path;
use self::origin::OriginKind;
pub use self::origin::{Origin, OriginError, interval};
pub use self::queue::{Findings, OriginQueue, Subscription};
pub use self::rules::{FetchRules, Forbidden, HostPrefix, PlainHost, SourcePrefix};
pub use self::tree::{Password, Tree, TreeOrigin, TreeVersion, highest_version};
pub use self::url::{Scheme, Url, UrlError};
use self::web::Web;
pub use self::web::digest_of;
use super::renderer::Renderer;
use super::{FetchedSource, SourceContent};
use crate::api::outfitter::addon_ledger::SourceVersion;
use crate::payload::Values;

/// What fetching takes.
#[derive(Clone)]
pub struct Origins {
    pub rules: FetchRules,
    pub renderer: Renderer,
}

#[derive(Clone)]
pub struct Fetched {
    pub found: SourceVersion,
    /// As a ConfigMap would hold it: manifests, or a chart under a key that ends in `.tgz`.
    pub content: Arc<SourceContent>,
}

impl Fetched {
    fn new(found: SourceVersion, values: Values) -> Self {
        let content = SourceContent::new(FetchedSource::of_values(values)).into();
        Self { found, content }
    }
}

/// What earlier fetches of an origin have brought, the most recent first.
#[derive(Default)]
pub struct Known {
    pub fetches: Vec<Fetched>,
    /// A chart is downloaded again although its version is known.
    pub is_refresh: bool,
}

/// One fetch in progress.
struct Fetch<'a> {
    origin: &'a Origin,
    known: &'a Known,
    web: Web<'a>,
    renderer: &'a Renderer,
}

impl Origins {
    /// What the origin has now. What is `known` is not downloaded again. `read_secret` is given the
    /// name of the source's credentials, if it has any.
    pub async fn fetch<Read: Future<Output = Result<Secret, CredentialsError>>>(
        &self,
        origin: &Origin,
        known: &Known,
        read_secret: impl FnOnce(String) -> Read,
    ) -> Result<Fetched, FetchError> {
        self.rules.check_source(&origin.url)?;
        let web = async {
            let credentials = match origin.secret_name.clone() {
                Some(name) => Credentials::new(read_secret(name).await?, &origin.url)?,
                None => Credentials::default(),
            };
            Web::new(&self.rules, credentials)
        };
        let web = web.await.map_err(|problem| FetchError::Credentials {
            secret: origin.secret_name.clone().unwrap_or_default(),
            problem,
        })?;
        let fetch = Fetch {
            origin,
            known,
            web,
            renderer: &self.renderer,
        };
        let fetched = tokio::time::timeout(limits::MAX_TIME, Box::pin(fetch.run())).await;
        fetched.map_err(|_| FetchError::TimedOut)?
    }
}

impl Fetch<'_> {
    async fn run(&self) -> Result<Fetched, FetchError> {
        match &self.origin.kind {
            OriginKind::Chart(name) => self.chart(name).await,
            OriginKind::Artifact => self.artifact().await,
            OriginKind::Git => self.commit().await,
            OriginKind::File => self.file().await,
        }
    }

    fn known(&self, is_it: impl Fn(&SourceVersion) -> bool) -> Option<Fetched> {
        let mut fetches = self.known.fetches.iter();
        fetches.find(|known| is_it(&known.found)).cloned()
    }

    /// The content of a chart, once the renderer has shown that it can load it.
    async fn checked_chart(&self, archive: Vec<u8>) -> Result<Values, FetchError> {
        self.renderer.inspect_chart(&archive).await?;
        Ok([("chart.tgz".into(), archive)].into())
    }
}
