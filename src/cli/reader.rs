//! The hub as a command sees it: with the user's own rights, and no watch.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use serde::de::DeserializeOwned;

use super::hub::HubFlags;
use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::provider_kubernetes::object::{CLUSTER_GROUP, NAMESPACED_GROUP};
use crate::api::{Key, Kind, TargetId};
use crate::client::watch::Detail;
use crate::client::{Client, Gate, Request, ServerRole};
use crate::runtime::Mirrored;
use crate::targets::{SetKind, Target, selecting_namespace};

/// An API group and a plural.
pub type GroupResource = (&'static str, &'static str);

pub const RESOURCE_SETS: GroupResource = (resource_set::GROUP, "clusterresourcesets");
pub const RESOURCE_SET_BINDINGS: GroupResource =
    (resource_set::GROUP, "clusterresourcesetbindings");
pub const ADDON_SETS: GroupResource = (addon_set::GROUP, "addonsets");
pub const ADDON_BINDINGS: GroupResource = (addon_set::GROUP, "addonsetbindings");
pub const CLUSTERS: GroupResource = ("cluster.x-k8s.io", "clusters");

const PROVIDER_CONFIGS: GroupResource = (NAMESPACED_GROUP, "providerconfigs");

pub struct HubReader {
    pub client: Client,
    default_namespace: String,
    /// The preferred `apiVersion` of each group.
    versions: HashMap<String, String>,
}

impl HubReader {
    /// Its client refuses every write.
    pub async fn connect(flags: &HubFlags) -> anyhow::Result<Self> {
        Self::connect_to_write(flags).await.map(|reader| Self {
            client: reader.client.read_only(),
            ..reader
        })
    }

    pub async fn connect_to_write(flags: &HubFlags) -> anyhow::Result<Self> {
        let config = flags.config().await?;
        let client = Client::new(&config, ServerRole::Workload, Gate::default())?;
        let groups = client
            .send(Request::groups())
            .await
            .and_then(|reply| reply.decode::<APIGroupList>());
        let groups = groups
            .context("cannot reach the management cluster")?
            .groups
            .into_iter();
        let versions: HashMap<_, _> = groups
            .filter_map(|it| Some((it.name, it.preferred_version?.group_version)))
            .collect();
        let ours = [
            resource_set::GROUP,
            addon_set::GROUP,
            CLUSTER_GROUP,
            NAMESPACED_GROUP,
        ];
        let is_hub = ours.iter().any(|group| versions.contains_key(*group));
        ensure!(
            is_hub,
            "this cluster has neither sets nor Objects; is it the management cluster?"
        );
        Ok(Self {
            client,
            default_namespace: config.default_namespace,
            versions,
        })
    }

    /// The namespace that was asked for, or else the context's.
    pub fn namespace<'a>(&'a self, flag: Option<&'a String>) -> &'a str {
        flag.unwrap_or(&self.default_namespace)
    }

    pub fn kind(&self, (group, plural): GroupResource) -> anyhow::Result<Kind> {
        let api_version = self.versions.get(group).with_context(|| {
            format!("the CRD {plural}.{group} is not installed; see `outfitter crds`")
        })?;
        Ok(Kind {
            api_version: api_version.clone(),
            plural: plural.into(),
            namespaced: group != CLUSTER_GROUP,
            ..Kind::default()
        })
    }

    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        key: &Key,
    ) -> anyhow::Result<Option<T>> {
        let found = self
            .client
            .fetch(Request::get(&self.kind(resource)?, key))
            .await;
        found.with_context(|| format!("cannot read {} {key}", resource.1))
    }

    pub async fn list<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        namespace: &str,
    ) -> anyhow::Result<Vec<T>> {
        Ok(self
            .list_by_key(resource, namespace)
            .await?
            .into_iter()
            .map(|(_, object)| object)
            .collect())
    }

    /// What the daemon would hold of each object.
    pub async fn mirror<T: Mirrored, C: FromIterator<(Key, T)>>(
        &self,
        resource: GroupResource,
        namespace: &str,
    ) -> anyhow::Result<C> {
        Ok(self
            .list_by_key(resource, namespace)
            .await?
            .into_iter()
            .map(|(key, it)| (key, T::shrink(it)))
            .collect())
    }

    /// What the daemon would hold of each Cluster.
    pub async fn clusters<C: FromIterator<(Key, Target)>>(
        &self,
        namespace: &str,
    ) -> anyhow::Result<C> {
        let clusters = self.list_by_key(CLUSTERS, namespace).await?.into_iter();
        Ok(clusters
            .map(|(key, cluster)| (key, Target::from_cluster(cluster)))
            .collect())
    }

    /// The targets of the inventories that sets of this kind select from. Those of an AddonSet
    /// include all that a ClusterResourceSet may select.
    pub async fn targets(
        &self,
        namespace: &str,
        kind: SetKind,
    ) -> anyhow::Result<Vec<(TargetId, Arc<Target>)>> {
        let mut targets = Vec::new();
        for (key, cluster) in self.clusters::<Vec<_>>(namespace).await? {
            targets.push((TargetId::Cluster(key), Arc::new(cluster)));
        }
        // Configs are listed only if a set may select one, since the user may lack the right.
        let any_config = TargetId::ProviderConfig(Key::new("any", "any"));
        if selecting_namespace(kind, &any_config).is_some() {
            for (key, config) in self.list_by_key(PROVIDER_CONFIGS, namespace).await? {
                let config = Target::from_provider_config(config);
                targets.push((TargetId::ProviderConfig(key), Arc::new(config)));
            }
        }
        Ok(targets)
    }

    /// Empty if the kind is not installed. An object that does not decode is reported and left out.
    async fn list_by_key<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        namespace: &str,
    ) -> anyhow::Result<Vec<(Key, T)>> {
        let (Ok(kind), (_, plural)) = (self.kind(resource), resource) else {
            return Ok(Vec::new());
        };
        let items = match self
            .client
            .list(&kind, namespace, "", Detail::Whole, usize::MAX)
            .await
        {
            Err(error) if error.is_not_found() => Vec::new(),
            items => items.with_context(|| format!("cannot list {plural}"))?,
        };
        let decoded = items.iter().filter_map(|item| {
            let object = item
                .decode()
                .inspect_err(|error| eprintln!("warning: {plural} {}: {error}", item.key()));
            Some((item.key(), object.ok()?))
        });
        Ok(decoded.collect())
    }
}
