//! One namespace of the hub, as it would be with the files applied.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use anyhow::{bail, ensure};
use jiff::Timestamp;

use super::input::NamespaceInput;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::selector::LabelSelector;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, TargetId};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::addon_sets::{AddonBinding, SetPlan, StoredAddonSet};
use crate::controllers::sets::resource_sets::{
    ResourceBinding, ResourceSetForecast, StoredResourceSet,
};
use crate::sources::origins::Origins;
use crate::sources::{Gatherer, ParsedSource};
use crate::targets::{SetKind, Target, may_select};

pub struct PlannedNamespace {
    pub sets: Vec<PlannedSet>,
    pub clusters: Vec<PlannedCluster>,
    pub addon_bindings: HashMap<Key, AddonBinding>,
    pub resource_bindings: HashMap<Key, ResourceBinding>,
}

pub struct PlannedCluster {
    pub id: TargetId,
    pub target: Arc<Target>,
}

pub struct PlannedSet {
    pub key: Key,
    pub content: SetContent,
    selector: LabelSelector,
    /// The selector on the hub, if the set is there.
    stored_selector: Option<LabelSelector>,
    /// The files change it or one of its sources. The other sets matter only for what they protect.
    pub is_changed: bool,
}

pub enum SetContent {
    AddonSet(Arc<SetPlan>),
    ResourceSet(Box<ResourceSetForecast>),
}

impl PlannedSet {
    pub fn kind(&self) -> SetKind {
        match self.content {
            SetContent::AddonSet(_) => SetKind::AddonSet,
            SetContent::ResourceSet(_) => SetKind::ResourceSet,
        }
    }

    pub fn addon_plan(&self) -> Option<&Arc<SetPlan>> {
        match &self.content {
            SetContent::AddonSet(plan) => Some(plan),
            SetContent::ResourceSet(_) => None,
        }
    }

    pub fn resource_set(&self) -> Option<&ResourceSetForecast> {
        match &self.content {
            SetContent::AddonSet(_) => None,
            SetContent::ResourceSet(set) => Some(set),
        }
    }

    pub fn will_select(&self, cluster: &PlannedCluster) -> bool {
        self.matches(&self.selector, cluster)
    }

    pub fn selects_now(&self, cluster: &PlannedCluster) -> bool {
        self.stored_selector
            .as_ref()
            .is_some_and(|selector| self.matches(selector, cluster))
    }

    fn matches(&self, selector: &LabelSelector, cluster: &PlannedCluster) -> bool {
        may_select(self.kind(), &self.key, &cluster.id)
            && !cluster.target.deleting
            && selector.matches(&cluster.target.labels)
    }
}

impl PlannedNamespace {
    pub async fn read(
        reader: &HubReader,
        origins: &Origins,
        namespace: &str,
        input: &NamespaceInput,
    ) -> anyhow::Result<Self> {
        let mut overlay = Overlay {
            reader,
            origins,
            input,
            sets: Vec::new(),
            used_sources: HashSet::new(),
        };

        let stored: BTreeMap<Key, StoredAddonSet> =
            reader.mirror(reader::ADDON_SETS, namespace).await?;
        for (key, set) in stored
            .iter()
            .chain(&input.addon_sets)
            .collect::<BTreeMap<_, _>>()
        {
            overlay.add_addon_set(key, set, stored.get(key)).await?;
        }
        let widest_kind = if overlay.sets.is_empty() {
            SetKind::ResourceSet
        } else {
            SetKind::AddonSet
        };

        let stored: BTreeMap<Key, StoredResourceSet> =
            reader.mirror(reader::RESOURCE_SETS, namespace).await?;
        for (key, set) in stored
            .iter()
            .chain(&input.resource_sets)
            .collect::<BTreeMap<_, _>>()
        {
            overlay.add_resource_set(key, set, stored.get(key)).await?;
        }

        for source in input
            .sources
            .keys()
            .filter(|source| !overlay.used_sources.contains(source))
        {
            eprintln!("warning: no set in the namespace {namespace} lists {source}");
        }
        let targets = reader.targets(namespace, widest_kind).await?.into_iter();
        Ok(Self {
            sets: overlay.sets,
            clusters: targets
                .map(|(id, target)| PlannedCluster { id, target })
                .collect(),
            addon_bindings: reader.mirror(reader::ADDON_BINDINGS, namespace).await?,
            resource_bindings: reader
                .mirror(reader::RESOURCE_SET_BINDINGS, namespace)
                .await?,
        })
    }

    /// The changed sets that select the cluster, now or afterwards.
    pub fn changed_on<'a>(
        &'a self,
        cluster: &'a PlannedCluster,
    ) -> impl Iterator<Item = &'a PlannedSet> {
        let changed = self.sets.iter().filter(|set| set.is_changed);
        changed.filter(|set| set.will_select(cluster) || set.selects_now(cluster))
    }

    /// The ClusterResourceSets that will select the cluster.
    pub fn resource_sets_on<'a>(
        &'a self,
        cluster: &'a PlannedCluster,
    ) -> impl Iterator<Item = &'a ResourceSetForecast> {
        let selecting = self.sets.iter().filter(|set| set.will_select(cluster));
        selecting.filter_map(PlannedSet::resource_set)
    }

    pub fn affected_clusters(&self) -> impl Iterator<Item = &PlannedCluster> {
        self.clusters
            .iter()
            .filter(|cluster| self.changed_on(cluster).next().is_some())
    }
}

/// Reads each set and source from the files if it is there, and otherwise from the hub.
struct Overlay<'a> {
    reader: &'a HubReader,
    origins: &'a Origins,
    input: &'a NamespaceInput,
    sets: Vec<PlannedSet>,
    /// The ConfigMaps and Secrets that some set reads.
    used_sources: HashSet<SourceRef>,
}

impl Overlay<'_> {
    /// Whether the files have the source.
    fn mark_used(&mut self, source: &SourceRef) -> bool {
        self.used_sources.insert(source.clone());
        self.input.sources.contains_key(source)
    }

    fn gatherer<'a>(&'a self, set: &'a Key, ledger: &'a AddonLedger) -> Gatherer<'a> {
        Gatherer {
            origins: self.origins,
            set,
            files: &self.input.sources,
            hub: Some(&self.reader.client),
            ledger,
        }
    }

    async fn add_addon_set(
        &mut self,
        key: &Key,
        set: &StoredAddonSet,
        stored: Option<&StoredAddonSet>,
    ) -> anyhow::Result<()> {
        let mut is_changed = self.input.addon_sets.contains_key(key);
        for source in set.spec.resources.iter().flat_map(SourceSpec::hub_inputs) {
            is_changed |= self.mark_used(&source);
        }
        for name in (set.spec.resources.iter()).filter_map(|it| it.secret_name.clone()) {
            let kind = SourceKind::Secret;
            self.mark_used(&SourceRef { kind, name });
        }
        // The set's ledger is in the metadata that the hub has.
        let merged = StoredAddonSet {
            metadata: stored.unwrap_or(set).metadata.clone(),
            ..set.clone()
        };
        let ledger = merged.ledger();
        let gathered = self
            .gatherer(key, &ledger)
            .gather(&set.spec.resources)
            .await;
        let plan = gathered.map_err(anyhow::Error::from).and_then(|gathered| {
            let mut plan = SetPlan::once_completed(&merged, gathered.parts, Timestamp::now())?;
            plan.pin(gathered.pins);
            Ok(plan)
        });
        match plan {
            Ok(plan) => self.sets.push(PlannedSet {
                key: key.clone(),
                content: SetContent::AddonSet(plan.into()),
                selector: set.spec.cluster_selector.clone(),
                stored_selector: stored.map(|stored| stored.spec.cluster_selector.clone()),
                is_changed,
            }),
            Err(problem) if is_changed => bail!("the set {key}: {problem}"),
            Err(problem) => warn_of_unusable(key, &problem),
        }
        Ok(())
    }

    async fn add_resource_set(
        &mut self,
        key: &Key,
        set: &StoredResourceSet,
        stored: Option<&StoredResourceSet>,
    ) -> anyhow::Result<()> {
        let keeps_immutable_fields = stored.is_none_or(|stored| {
            stored.spec.cluster_selector == set.spec.cluster_selector
                && stored.spec.strategy == set.spec.strategy
        });
        ensure!(
            keeps_immutable_fields,
            "the selector and the strategy of the ClusterResourceSet {key} cannot change"
        );
        let mut is_changed = self.input.resource_sets.contains_key(key);
        let mut contents = Vec::new();
        for source in &set.spec.resources {
            is_changed |= self.mark_used(source);
            let content = self
                .gatherer(key, &AddonLedger::default())
                .read(source)
                .await;
            let content = content.map(|source| ParsedSource::new(&source));
            contents.push((source.clone(), content));
        }
        match ResourceSetForecast::new(set, contents) {
            Ok(forecast) => self.sets.push(PlannedSet {
                key: key.clone(),
                content: SetContent::ResourceSet(forecast.into()),
                selector: set.spec.cluster_selector.clone(),
                stored_selector: stored.map(|stored| stored.spec.cluster_selector.clone()),
                is_changed,
            }),
            Err(problem) if is_changed => bail!("the set {key}: {problem}"),
            Err(problem) => warn_of_unusable(key, &problem),
        }
        Ok(())
    }
}

fn warn_of_unusable(set: &Key, problem: &impl std::fmt::Display) {
    eprintln!(
        "warning: the set {set} is left out, and may protect objects that are shown as deleted: \
         {problem}"
    );
}
