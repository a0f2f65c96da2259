//! Reading a release that Helm has installed, from the Secrets in which it keeps its revisions.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{ChartError, LiveCluster};
use crate::api::{Key, builtin};
use crate::apply::shape;
use crate::client::Request;
use crate::client::watch::Detail;
use crate::payload::{self, MAX_SET_BYTES, gzip};
use crate::sources::renderer::ChartInfo;

const MAX_REVISIONS: usize = 10_000;

/// The revisions of a release, oldest first.
pub(super) struct HelmHistory {
    release: Key,
    revisions: Vec<HelmRevision>,
}

struct HelmRevision {
    number: u64,
    secret: String,
    status: String,
}

/// One revision, as Helm stores it.
#[derive(Deserialize)]
pub(super) struct HelmRelease {
    chart: HelmChart,
    /// The values that the user gave.
    #[serde(default)]
    config: Value,
    #[serde(default)]
    pub manifest: String,
    /// Nothing has happened since it was deployed.
    #[serde(skip)]
    is_settled: bool,
}

#[derive(Deserialize)]
struct HelmChart {
    metadata: ChartInfo,
}

impl HelmHistory {
    /// `None` if Helm has no such release, or has uninstalled it.
    pub async fn read(cluster: &LiveCluster, release: &Key) -> Result<Option<Self>, ChartError> {
        let selector = format!("owner=helm,name={}", release.name);
        let client = &cluster.session.client;
        let (namespace, detail) = (&release.namespace, Detail::Metadata);
        let listed = client.list(
            &builtin::SECRET,
            namespace,
            &selector,
            detail,
            MAX_REVISIONS,
        );
        let listed = listed
            .await
            .map_err(ChartError::reading("Helm's Secrets"))?;
        let mut revisions = Vec::new();
        for secret in listed {
            let mut labels = secret
                .metadata()
                .ok()
                .and_then(|it| it.labels)
                .unwrap_or_default();
            revisions.push(HelmRevision {
                number: labels
                    .get("version")
                    .and_then(|it| it.parse().ok())
                    .unwrap_or(0),
                secret: secret.key().name,
                status: labels.remove("status").unwrap_or_default(),
            });
        }
        revisions.sort_by_key(|revision| revision.number);
        let is_installed = revisions
            .last()
            .is_some_and(|last| last.status != "uninstalled");
        Ok(is_installed.then(|| Self {
            release: release.clone(),
            revisions,
        }))
    }

    pub fn secrets(&self) -> Vec<String> {
        self.revisions.iter().map(|it| it.secret.clone()).collect()
    }

    /// The last revision that was deployed, or else the last that was tried.
    pub async fn last_deployed(&self, cluster: &LiveCluster) -> Result<HelmRelease, ChartError> {
        let is_deployed = |revision: &&HelmRevision| revision.status == "deployed";
        let last = self.revisions.last();
        let chosen = self.revisions.iter().rfind(is_deployed).or(last);
        let key = self.release.sibling(chosen.map_or("", |it| &it.secret));
        let secret = cluster
            .session
            .client
            .fetch(Request::get(&builtin::SECRET, &key));
        let secret = secret
            .await
            .map_err(ChartError::reading("Helm's Secrets"))?;
        let release = secret.and_then(HelmRelease::decode);
        Ok(HelmRelease {
            is_settled: last.as_ref().is_some_and(is_deployed),
            ..release.ok_or(ChartError::UnreadableHelmRelease(key))?
        })
    }
}

impl HelmRelease {
    /// Helm encodes it once more than the Secret does.
    fn decode(secret: Secret) -> Option<Self> {
        let packed = BASE64_STANDARD
            .decode(secret.data?.remove("release")?.0)
            .ok()?;
        serde_json::from_slice(&gzip::unpack(&packed, 4 * MAX_SET_BYTES).ok()?).ok()
    }

    /// Whether Helm has installed this very chart with these very values files.
    pub fn is_of(&self, chart: &ChartInfo, values: &[String]) -> bool {
        let [mut ours, mut theirs] = [json!({}), json!({})];
        for file in values {
            match payload::read_maps(file.as_bytes()) {
                Ok(maps) => maps
                    .into_iter()
                    .for_each(|map| shape::merge(&mut ours, map)),
                Err(_) => return false,
            }
        }
        if self.config.is_object() {
            theirs.clone_from(&self.config);
            payload::whole_numbers(&mut theirs);
        }
        self.is_settled && self.chart.metadata == *chart && ours == theirs
    }
}
