//! Replacing a HelmChartProxy, of Cluster API's Helm provider, with an AddonSet.

mod conversion;
mod values_template;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

use self::conversion::{ChartProxy, Conversion, ReleaseProxy};
use super::{MigrateArguments, ORIGIN_ANNOTATION, is_resumed, retry_on_conflict};
use crate::api::cluster_api::cluster::PAUSED_ANNOTATION;
use crate::api::outfitter::addon_set::AddonSetSpec;
use crate::api::{Key, Kind, Propagation, condition, finalizer};
use crate::cli::files::Files;
use crate::cli::reader::{ADDON_SETS, HubReader};
use crate::client::Request;
use crate::client::watch::{Detail, RawObject};
use crate::controllers::sets::addon_sets::StoredAddonSet;

/// On a HelmReleaseProxy: the name of its HelmChartProxy.
const PARENT_LABEL: &str = "helmreleaseproxy.addons.cluster.x-k8s.io/helmchartproxy-name";

#[derive(clap::Args)]
#[command(next_help_heading = "For a HelmChartProxy")]
pub struct ChartFlags {
    /// The chart's values, with ${...} expressions, in place of a converted valuesTemplate
    #[arg(long, value_name = "FILE")]
    values: Option<PathBuf>,
    /// The Secret with the repository's login or CA, as a source's secretName
    #[arg(long, value_name = "SECRET")]
    credentials: Option<String>,
}

impl ChartFlags {
    pub fn is_empty(&self) -> bool {
        self.values.is_none() && self.credentials.is_none()
    }
}

/// One of the provider's two kinds.
struct ProxyKind {
    plural: &'static str,
    /// With this, the provider uninstalls the release when the proxy is deleted.
    finalizer: &'static str,
}

const CHARTS: ProxyKind = ProxyKind {
    plural: "helmchartproxies",
    finalizer: "helmchartproxy.addons.cluster.x-k8s.io",
};
const RELEASES: ProxyKind = ProxyKind {
    plural: "helmreleaseproxies",
    finalizer: "helmreleaseproxy.addons.cluster.x-k8s.io",
};

impl ProxyKind {
    /// The group's preferred version is that of ClusterResourceSets, which these kinds lack.
    fn served(&self) -> Kind {
        Kind {
            api_version: "addons.cluster.x-k8s.io/v1alpha1".into(),
            plural: self.plural.into(),
            namespaced: true,
            ..Kind::default()
        }
    }
}

pub async fn run(
    reader: &HubReader,
    key: &Key,
    arguments: &MigrateArguments,
) -> anyhow::Result<()> {
    let migration = Migration { reader, key };
    let proxy: Option<ChartProxy> = reader
        .client
        .fetch(Request::get(&CHARTS.served(), key))
        .await?;
    let proxy = proxy.with_context(|| format!("there is no HelmChartProxy {key}"))?;
    let is_resumed = is_resumed(reader, key, &proxy.metadata).await?;
    let mut new = None;
    if !is_resumed || arguments.dry_run {
        new = Some(migration.convert(&proxy, &arguments.chart).await?);
    }
    if arguments.dry_run {
        return crate::cli::print_yaml(new.as_slice());
    }
    if let Some(new) = &mut new {
        new["metadata"]["annotations"] = json!({ORIGIN_ANNOTATION: proxy.metadata.uid});
        // A set that the hub refuses must not leave the proxies paused.
        let tried = reader.client.send(migration.creation(new)?.dry_run()).await;
        tried.context("cannot create the AddonSet")?;
    }
    let finished = migration
        .finish(new, arguments.timeout.unsigned_abs())
        .await;
    finished
        .map_err(|error| anyhow!("{error:#}; run the command again to finish the migration"))?;
    crate::cli::print(&format!(
        "The AddonSet {key} has replaced the HelmChartProxy.\n\
         If the proxy is kept in Git, replace it there too, or it will be created again.\n",
    ))
}

struct Migration<'a> {
    reader: &'a HubReader,
    key: &'a Key,
}

impl Migration<'_> {
    async fn convert(&self, proxy: &ChartProxy, flags: &ChartFlags) -> anyhow::Result<Value> {
        let files = Files::of(Vec::from_iter(flags.values.clone())).read()?;
        let values = files.first().map(|file| file.bytes.as_slice());
        let conversion = Conversion::new(proxy, values, flags.credentials.as_deref())?;
        let releases = self.releases().await?;
        let releases = releases.iter().map(RawObject::decode::<ReleaseProxy>);
        let releases = releases.collect::<Result<Vec<_>, _>>()?;
        let targets = self
            .reader
            .targets(&self.key.namespace, AddonSetSpec::default().inventories())
            .await?;

        let differences = conversion.differences(&releases, &targets);
        ensure!(
            differences.is_empty(),
            "an AddonSet would not leave every cluster as it is:\n  {}",
            differences.join("\n  ")
        );
        for option in proxy.options_without_counterpart() {
            eprintln!("warning: an AddonSet has nothing like {option}");
        }
        Ok(super::successor(
            &proxy.metadata,
            conversion.spec(&releases)?,
        ))
    }

    fn creation(&self, set: &Value) -> anyhow::Result<Request> {
        let kind = self.reader.kind(ADDON_SETS)?;
        Ok(Request::create(&kind, &self.key.namespace, set.to_string()))
    }

    async fn releases(&self) -> anyhow::Result<Vec<RawObject>> {
        let (kind, selector) = (
            RELEASES.served(),
            format!("{PARENT_LABEL}={}", self.key.name),
        );
        let client = &self.reader.client;
        let listed = client.list(
            &kind,
            &self.key.namespace,
            &selector,
            Detail::Whole,
            usize::MAX,
        );
        listed.await.context("cannot list helmreleaseproxies")
    }

    /// `new` is the set, unless an earlier run has created it.
    async fn finish(&self, new: Option<Value>, timeout: Duration) -> anyhow::Result<()> {
        self.pause(&CHARTS, self.key).await?;
        let releases = self.releases().await?;
        for release in &releases {
            self.pause(&RELEASES, &release.key()).await?;
        }
        if let Some(new) = new {
            self.reader.client.send(self.creation(&new)?).await?;
        }
        if !releases.is_empty() {
            self.await_ready(timeout).await?;
        }
        for release in &releases {
            self.delete_without_uninstall(&RELEASES, &release.key())
                .await?;
        }
        // It goes last, since the next run starts from it.
        self.delete_without_uninstall(&CHARTS, self.key).await
    }

    async fn pause(&self, kind: &ProxyKind, key: &Key) -> anyhow::Result<()> {
        let patch = json!({"metadata": {"annotations": {PAUSED_ANNOTATION: "true"}}});
        self.reader
            .client
            .find(Request::merge(&kind.served(), key, &patch))
            .await?;
        Ok(())
    }

    async fn await_ready(&self, timeout: Duration) -> anyhow::Result<()> {
        let began = Instant::now();
        loop {
            let set: Option<StoredAddonSet> = self.reader.get(ADDON_SETS, self.key).await?;
            let status = set.context("the AddonSet has been deleted")?.status;
            let ready = condition::find(&status.conditions, "Ready");
            if ready.is_some_and(condition::Condition::is_true) {
                return Ok(());
            }
            let cause = ready.and_then(|ready| ready.message.as_deref());
            ensure!(
                began.elapsed() < timeout,
                "the AddonSet is not ready, and the proxies stay paused: {}",
                cause.unwrap_or("no daemon has served it")
            );
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
    }

    /// The deletion names the version without the finalizer, so that it fails if the provider has
    /// put that back.
    async fn delete_without_uninstall(&self, proxy: &ProxyKind, key: &Key) -> anyhow::Result<()> {
        let (client, kind) = (&self.reader.client, proxy.served());
        retry_on_conflict(async || {
            let mut stored: Option<RawObject> = client.fetch(Request::get(&kind, key)).await?;
            let metadata = stored.as_ref().map(RawObject::metadata).transpose()?;
            if let Some(patch) = metadata.and_then(|it| finalizer::remove(&it, proxy.finalizer)) {
                stored = client.fetch(Request::merge(&kind, key, &patch)).await?;
            }
            let Some(stored) = stored else {
                return Ok(());
            };
            let ObjectMeta { uid, .. } = stored.metadata()?;
            let (uid, version) = (uid.unwrap_or_default(), Some(stored.version()));
            client
                .find(Request::delete(
                    &kind,
                    key,
                    &uid,
                    version,
                    Propagation::Background,
                ))
                .await?;
            Ok(())
        })
        .await
    }
}
