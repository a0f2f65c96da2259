//! Reading what `status` shows. It takes no Secret and no CRD, and writes nothing.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, ObjectMeta};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::api::binding::BindingSpec;
use crate::api::cluster::ClusterSpec;
use crate::api::object::{CLUSTER_GROUP, NAMESPACED_GROUP, ObjectSpec, ObjectStatus};
use crate::api::resource_set::{self, SetSpec, SetStatus, SourceKind};
use crate::api::{Key, Kind, builtin};
use crate::fleet::watch::Detail;
use crate::fleet::{Client, Request};
use crate::payload::digest;

#[derive(Deserialize)]
pub struct Stored<Spec, Status = serde::de::IgnoredAny> {
    pub metadata: ObjectMeta,
    pub spec: Option<Spec>,
    pub status: Option<Status>,
}

impl<Spec, Status> Stored<Spec, Status> {
    pub fn key(&self) -> Key {
        Key::new(self.metadata.namespace.clone().unwrap_or_default(), self.metadata.name.clone().unwrap_or_default())
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub sets: Vec<Stored<SetSpec, SetStatus>>,
    pub clusters: Vec<Stored<ClusterSpec>>,
    pub bindings: Vec<Stored<BindingSpec>>,
    pub objects: Vec<Stored<ObjectSpec, ObjectStatus>>,
    /// The present hash of each ConfigMap that a set lists and that we may read.
    pub hashes: HashMap<Key, String>,
    /// What we may not list.
    pub hidden: Vec<String>,
}

pub struct Reader<'a> {
    client: Client,
    namespace: &'a str,
    /// The preferred `apiVersion` of each group.
    versions: HashMap<String, String>,
}

impl<'a> Reader<'a> {
    pub async fn new(client: Client, namespace: &'a str) -> anyhow::Result<Self> {
        let groups = client.send(Request::groups()).await.and_then(|reply| reply.decode::<APIGroupList>());
        let groups = groups.context("cannot reach the management cluster")?.groups.into_iter();
        let versions: HashMap<_, _> =
            groups.filter_map(|it| Some((it.name, it.preferred_version?.group_version))).collect();
        let is_hub =
            [resource_set::GROUP, CLUSTER_GROUP, NAMESPACED_GROUP].iter().any(|group| versions.contains_key(*group));
        ensure!(is_hub, "this cluster has neither ClusterResourceSets nor Objects; is it the management cluster?");
        Ok(Self { client, namespace, versions })
    }

    pub async fn read(&self) -> anyhow::Result<Snapshot> {
        let mut snapshot = Snapshot {
            sets: self.list(resource_set::GROUP, "clusterresourcesets").await?,
            clusters: self.list("cluster.x-k8s.io", "clusters").await?,
            bindings: self.list(resource_set::GROUP, "clusterresourcesetbindings").await?,
            ..Snapshot::default()
        };
        for group in [CLUSTER_GROUP, NAMESPACED_GROUP] {
            match self.list(group, "objects").await {
                Ok(objects) => snapshot.objects.extend(objects),
                Err(error) if error.downcast_ref().and_then(crate::fleet::Error::code) == Some(403) => {
                    snapshot.hidden.push(format!("objects.{group}"));
                }
                Err(error) => return Err(error),
            }
        }
        for set in &snapshot.sets {
            for source in set.spec.iter().flat_map(|spec| &spec.resources).filter(|it| it.kind == SourceKind::ConfigMap)
            {
                let key = set.key().sibling(&source.name);
                if let Ok(Some(map)) = self.client.fetch::<ConfigMap>(Request::get(&builtin::CONFIG_MAP, &key)).await {
                    let values = map.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
                    snapshot.hashes.insert(key, digest::source_hash(&values.collect()));
                }
            }
        }
        Ok(snapshot)
    }

    /// Empty if the kind is not installed. An object that does not decode is reported and left out.
    async fn list<T: DeserializeOwned>(&self, group: &str, plural: &str) -> anyhow::Result<Vec<T>> {
        let Some(api_version) = self.versions.get(group).cloned() else { return Ok(Vec::new()) };
        let kind = Kind { api_version, plural: plural.into(), namespaced: group != CLUSTER_GROUP, ..Kind::default() };
        let items = match self.client.list(&kind, self.namespace, "", Detail::Whole, usize::MAX).await {
            Err(error) if error.is_not_found() => Vec::new(),
            items => items.with_context(|| format!("cannot list {plural}"))?,
        };
        let decoded = items
            .iter()
            .map(|item| item.decode().inspect_err(|error| eprintln!("warning: {plural} {}: {error}", item.key())));
        Ok(decoded.flatten().collect())
    }
}
