//! The hub as a command sees it: with the user's own rights.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroupList;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::following::FollowedLists;
use super::hub::HubFlags;
use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::provider_kubernetes::object::{CLUSTER_GROUP, NAMESPACED_GROUP};
use crate::api::selector::Labels;
use crate::api::{Key, Kind, TargetId, TargetKind, builtin};
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::client::{Client, Gate, Request, RequestError, ServerRole};
use crate::runtime::Mirrored;
use crate::targets::{Candidate, Target, labels_of};

/// An API group and a plural.
pub type GroupResource = (&'static str, &'static str);

pub const RESOURCE_SETS: GroupResource = (resource_set::GROUP, "clusterresourcesets");
pub const RESOURCE_SET_BINDINGS: GroupResource =
    (resource_set::GROUP, "clusterresourcesetbindings");
pub const ADDON_SETS: GroupResource = (addon_set::GROUP, "addonsets");
pub const ADDON_BINDINGS: GroupResource = (addon_set::GROUP, "addonsetbindings");
pub const CLUSTERS: GroupResource = ("cluster.x-k8s.io", "clusters");

pub const XRDS: GroupResource = (
    "apiextensions.crossplane.io",
    "compositeresourcedefinitions",
);

const PROVIDER_CONFIGS: GroupResource = (NAMESPACED_GROUP, "providerconfigs");
const CLUSTER_PROFILES: GroupResource = ("multicluster.x-k8s.io", "clusterprofiles");

/// The preferred `apiVersion` of each API group that the server has.
type PreferredVersions = HashMap<String, String>;

pub struct HubReader {
    pub client: Client,
    default_namespace: String,
    versions: PreferredVersions,
    /// If it is set, watches answer in place of lists.
    followed: Option<FollowedLists>,
}

impl HubReader {
    /// Connects with a client that refuses every write.
    pub async fn connect(flags: &HubFlags) -> anyhow::Result<Self> {
        let mut reader = Self::connect_to_write(flags).await?;
        reader.client = reader.client.read_only();
        Ok(reader)
    }

    pub async fn connect_to_write(flags: &HubFlags) -> anyhow::Result<Self> {
        let config = flags.kubeconfig().await?;
        if let Some(warning) = config.warning {
            eprintln!("warning: {warning}");
        }
        // The role `Hub` is for the daemon: its errors advise on the daemon's ClusterRole.
        let role = ServerRole::Workload;
        let client = Client::new(config.endpoint.into(), config.login, role, Gate::default());
        let versions = preferred_versions(&client)
            .await
            .context("cannot reach the management cluster")?;
        let ours = [
            resource_set::GROUP,
            addon_set::GROUP,
            CLUSTER_GROUP,
            NAMESPACED_GROUP,
            XRDS.0,
        ];
        let is_hub = ours.iter().any(|group| versions.contains_key(*group));
        ensure!(
            is_hub,
            "this cluster has neither sets nor Objects; is it the management cluster?"
        );
        Ok(Self {
            client,
            default_namespace: config.namespace,
            versions,
            followed: None,
        })
    }

    /// From now on, each list is made once and then kept current by a watch.
    pub fn follow(&mut self) {
        self.followed = Some(FollowedLists::default());
    }

    /// Returns once a list that is [followed](Self::follow) has changed.
    pub async fn change(&self) {
        if let Some(followed) = &self.followed {
            followed.change().await;
        }
    }

    /// The namespace that was asked for, or else the context's.
    pub fn namespace<'a>(&'a self, flag: Option<&'a String>) -> &'a str {
        flag.unwrap_or(&self.default_namespace)
    }

    /// The kind in its preferred version. It has no name, which requests do not need.
    pub fn kind(&self, (group, plural): GroupResource) -> anyhow::Result<Kind> {
        let api_version = self.versions.get(group).with_context(|| {
            format!("the CRD {plural}.{group} is not installed; see `outfitter crds`")
        })?;
        Ok(Kind {
            api_version: api_version.clone(),
            plural: plural.into(),
            namespaced: group != CLUSTER_GROUP && group != XRDS.0,
            ..Kind::default()
        })
    }

    /// `None` if the object does not exist.
    pub async fn get<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        key: &Key,
    ) -> anyhow::Result<Option<T>> {
        let found = self
            .client
            .fetch(Request::get(&self.kind(resource)?, key))
            .await;
        let (_, plural) = resource;
        found.with_context(|| format!("cannot read {plural} {key}"))
    }

    /// Like [`Self::get`], for a kind that need not be installed.
    pub async fn get_if_served<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        key: &Key,
    ) -> anyhow::Result<Option<T>> {
        match self.kind(resource) {
            Ok(_) => self.get(resource, key).await,
            Err(_) => Ok(None),
        }
    }

    /// Like [`Self::list`], for any kind.
    pub async fn list_kind<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
    ) -> anyhow::Result<Vec<T>> {
        let listed = self.list_some(kind, namespace, ("", Detail::Whole)).await?;
        Ok(listed.into_iter().map(|(_, object)| object).collect())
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
            .map(|(key, stored)| (key, T::shrink(stored)))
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

    /// The targets of these inventories. No other is listed, since the user may lack the right.
    pub async fn targets(
        &self,
        namespace: &str,
        inventories: &[TargetKind],
    ) -> anyhow::Result<Vec<Candidate>> {
        let mut targets = Vec::new();
        for inventory in TargetKind::ALL
            .into_iter()
            .filter(|it| inventories.contains(it))
        {
            let kind = match inventory {
                TargetKind::Cluster => self.kind(CLUSTERS),
                TargetKind::ProviderConfig => self.kind(PROVIDER_CONFIGS),
                TargetKind::ClusterProfile => self.kind(CLUSTER_PROFILES),
                TargetKind::ArgoCd | TargetKind::KubeconfigSecret => Ok(builtin::SECRET.clone()),
            };
            let Ok(kind) = kind else { continue };
            for (key, object) in self
                .list_some(&kind, namespace, inventory.listed_by())
                .await?
            {
                targets.push(Candidate {
                    id: TargetId::new(inventory, key),
                    target: inventory.read(object).into(),
                    namespace_labels: None,
                });
            }
        }
        Ok(targets)
    }

    pub async fn namespace_labels(&self) -> anyhow::Result<Vec<(String, Arc<Labels>)>> {
        let listed = self.list_some(&builtin::NAMESPACE, "", ("", Detail::Metadata));
        Ok((listed.await?.into_iter())
            .map(|(key, namespace)| (key.name, Arc::new(labels_of(namespace))))
            .collect())
    }

    /// Adds what a fleet set needs to know of the targets.
    pub async fn label_namespaces(&self, targets: &mut [Candidate]) -> anyhow::Result<()> {
        let labels: HashMap<_, _> = self.namespace_labels().await?.into_iter().collect();
        for target in targets {
            target.namespace_labels = labels.get(target.namespace()).cloned();
        }
        Ok(())
    }

    /// Empty if the kind is not installed.
    async fn list_by_key<T: DeserializeOwned>(
        &self,
        resource: GroupResource,
        namespace: &str,
    ) -> anyhow::Result<Vec<(Key, T)>> {
        match self.kind(resource) {
            Ok(kind) => self.list_some(&kind, namespace, ("", Detail::Whole)).await,
            Err(_) => Ok(Vec::new()),
        }
    }

    /// An object that does not decode is reported and left out.
    async fn list_some<T: DeserializeOwned>(
        &self,
        kind: &Kind,
        namespace: &str,
        (labels, detail): (&str, Detail),
    ) -> anyhow::Result<Vec<(Key, T)>> {
        let plural = &kind.plural;
        let listed = if let Some(followed) = &self.followed {
            let scope = WatchScope {
                namespace,
                labels,
                name: "",
                detail,
            };
            let decode = |(key, it): (Key, Arc<Value>)| {
                (
                    key,
                    T::deserialize(&*it).map_err(|_| "it does not decode".to_owned()),
                )
            };
            let held = followed.read(&self.client, kind, scope).await;
            held.map(|items| items.into_iter().map(decode).collect())
        } else {
            let decode = |item: RawObject| (item.key(), item.decode().map_err(|it| it.to_string()));
            let listed = self
                .client
                .list(kind, namespace, labels, detail, usize::MAX)
                .await;
            listed.map(|items| items.into_iter().map(decode).collect())
        };
        let items = match listed {
            // The group is served, and this kind of it is not.
            Err(error) if error.is_not_found() => Vec::new(),
            items => items.with_context(|| format!("cannot list {plural}"))?,
        };
        let mut objects = Vec::new();
        for (key, decoded) in items {
            match decoded {
                Ok(object) => objects.push((key, object)),
                // It would be said again with each change.
                Err(_) if self.followed.is_some() => {}
                Err(error) => eprintln!("warning: {plural} {key}: {error}"),
            }
        }
        Ok(objects)
    }
}

/// Whether the hub has denied the user a request.
pub fn is_forbidden(error: &anyhow::Error) -> bool {
    error.downcast_ref().and_then(RequestError::code) == Some(403)
}

async fn preferred_versions(client: &Client) -> Result<PreferredVersions, RequestError> {
    let served: APIGroupList = client.send(Request::groups()).await?.decode()?;
    let mut versions = HashMap::new();
    for group in served.groups {
        if let Some(preferred) = group.preferred_version {
            versions.insert(group.name, preferred.group_version);
        }
    }
    Ok(versions)
}
