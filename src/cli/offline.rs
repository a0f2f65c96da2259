//! Rendering the AddonSets in files without a hub or a cluster, for `render` and `lint --fetch`.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::files::File;
use super::lint;
use crate::api::outfitter::addon_set;
use crate::api::source::{SourceKind, SourceRef};
use crate::controllers::sets::addon_sets::{ClusterRenderer, Member, SetPlan, StoredAddonSet};
use crate::payload;
use crate::sources::charts::ChartCluster;
use crate::sources::origins::Origins;
use crate::sources::{Desired, Gatherer};
use crate::targets::Tenancy;

#[derive(Default)]
pub struct OfflineSets {
    pub sets: Vec<StoredAddonSet>,
    /// The ConfigMaps and Secrets, by namespace.
    sources: HashMap<String, HashMap<SourceRef, Value>>,
}

/// The cluster that the sets are rendered for.
pub struct DescribedCluster {
    /// What templates read as `cluster`.
    pub document: Value,
    /// Empty for Helm's default.
    pub kube_version: String,
    pub api_versions: Vec<String>,
}

impl Default for DescribedCluster {
    fn default() -> Self {
        let metadata =
            json!({"name": "cluster", "namespace": "default", "labels": {}, "annotations": {}});
        Self {
            document: json!({"metadata": metadata}),
            kube_version: String::new(),
            api_versions: Vec::new(),
        }
    }
}

impl OfflineSets {
    pub fn read(files: &[File], default_namespace: &str) -> anyhow::Result<Self> {
        let errors = lint::errors(files, default_namespace);
        ensure!(
            errors.is_empty(),
            "the files cannot be used\n{}",
            errors.trim_end()
        );
        let mut found = Self::default();
        for file in files {
            let read =
                payload::read(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name))?;
            for (_, manifest) in read {
                let identity = &manifest.identity;
                let mut object = manifest.object();
                let namespace = object["metadata"]["namespace"].as_str();
                let namespace = namespace.unwrap_or(default_namespace).to_owned();
                object["metadata"]["namespace"] = namespace.as_str().into();
                let mut kinds = SourceKind::ALL.into_iter();
                if let Some(kind) = kinds.find(|kind| identity.is("", &kind.served().name)) {
                    let name = identity.key.name.clone();
                    let sources = found.sources.entry(namespace).or_default();
                    sources.insert(SourceRef { kind, name }, object);
                } else if identity.is(addon_set::GROUP, addon_set::KIND) {
                    found.sets.push(serde_json::from_value(object)?);
                }
            }
        }
        Ok(found)
    }

    /// Fetches the set's sources, and returns its first revision with them.
    pub async fn fetch(&self, set: &StoredAddonSet, origins: &Origins) -> anyhow::Result<SetPlan> {
        let key = set.key();
        let none = HashMap::new();
        let gatherer = Gatherer {
            origins,
            set: &key,
            files: self.sources.get(&key.namespace).unwrap_or(&none),
            hub: None,
            ledger: &set.ledger(),
        };
        let found = gatherer.gather(&set.spec.resources).await?;
        Ok(SetPlan::once_completed(
            set,
            found.parts,
            &Tenancy::default(),
            Timestamp::now(),
        )?)
    }

    /// What the set would install on the cluster.
    pub async fn render(
        &self,
        set: &StoredAddonSet,
        origins: &Origins,
        cluster: &DescribedCluster,
    ) -> anyhow::Result<Arc<Desired>> {
        cluster
            .render(&self.fetch(set, origins).await?, origins)
            .await
    }
}

impl DescribedCluster {
    pub async fn render(&self, plan: &SetPlan, origins: &Origins) -> anyhow::Result<Arc<Desired>> {
        let renderer = ClusterRenderer {
            renderer: &origins.renderer,
            namespace: &plan.key.namespace,
            document: &self.document.to_string().into(),
            cluster: ChartCluster::Described {
                kube_version: &self.kube_version,
                api_versions: &self.api_versions,
            },
            entries: &[],
        };
        let id = plan.ledger.current.as_deref().unwrap_or_default();
        let rollout = plan.rollout_facts(id, &Member::default());
        Ok(renderer.render(plan, plan.revision(id)?, rollout).await?)
    }
}
