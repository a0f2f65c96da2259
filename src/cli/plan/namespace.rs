//! One namespace of the hub, as it would be with the files applied. With a fleet set, its clusters
//! and their other sets are those of every namespace.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, LazyLock};

use anyhow::{bail, ensure};
use jiff::Timestamp;
use serde_json::Value;

use super::input::NamespaceInput;
use crate::api::outfitter::addon_ledger::AddonLedger;
use crate::api::outfitter::addon_source::SourceSpec;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Account, Key, TargetKind};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::addon_sets::{AddonBinding, SetMode, SetPlan, StoredAddonSet};
use crate::controllers::sets::resource_sets::{
    ResourceBinding, ResourceSetForecast, StoredResourceSet,
};
use crate::sources::origins::Origins;
use crate::sources::{Gatherer, ParsedSource};
use crate::targets::{Candidate, Reach, SetKind, Tenancy};

pub struct PlannedNamespace {
    pub name: String,
    /// The ConfigMaps and Secrets in the files.
    pub files: HashMap<SourceRef, Value>,
    pub sets: Vec<PlannedSet>,
    pub clusters: Vec<Candidate>,
    pub addon_bindings: HashMap<Key, AddonBinding>,
    pub resource_bindings: HashMap<Key, ResourceBinding>,
}

pub struct PlannedSet {
    pub key: Key,
    pub content: SetContent,
    /// Whom it acts as on its clusters.
    pub account: Option<Account>,
    pub reach: Reach,
    /// Its reach on the hub, if the set is there.
    stored_reach: Option<Reach>,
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

    pub fn is_deleted(&self) -> bool {
        self.addon_plan()
            .is_some_and(|plan| plan.mode != SetMode::Active)
    }

    pub fn will_select(&self, cluster: &Candidate) -> bool {
        !self.is_deleted() && !cluster.target.deleting && self.reach.selects(cluster)
    }

    pub fn selects_now(&self, cluster: &Candidate) -> bool {
        !cluster.target.deleting && self.stored_reach.iter().any(|reach| reach.selects(cluster))
    }
}

impl PlannedNamespace {
    pub async fn read(
        reader: &HubReader,
        origins: &Origins,
        tenancy: &Tenancy,
        namespace: &str,
        input: &NamespaceInput,
    ) -> anyhow::Result<Self> {
        let mut overlay = Overlay {
            reader,
            origins,
            tenancy,
            namespace,
            input,
            sets: Vec::new(),
            used_sources: HashSet::new(),
        };
        let mut stored: BTreeMap<Key, StoredAddonSet> =
            reader.mirror(reader::ADDON_SETS, namespace).await?;
        if let Some(missing) = input.deleted.iter().find(|key| !stored.contains_key(key)) {
            bail!(
                "there is no AddonSet {} in the namespace {namespace}",
                missing.name
            );
        }
        let mut own = stored.values().chain(input.addon_sets.values());
        let is_far_reaching =
            tenancy.reaches_far(namespace) && own.any(|set| set.spec.namespace_selector.is_some());
        let scope = if is_far_reaching { "" } else { namespace };
        if is_far_reaching {
            stored = reader.mirror(reader::ADDON_SETS, scope).await?;
        } else {
            stored.extend(fleet_sets(reader, tenancy).await?);
        }

        let mut inventories = vec![TargetKind::Cluster];
        for (key, set) in stored
            .iter()
            .chain(&input.addon_sets)
            .collect::<BTreeMap<_, _>>()
        {
            overlay.add_addon_set(key, set, stored.get(key)).await?;
            let both = [set].into_iter().chain(stored.get(key));
            let both = both.filter(|_| key.namespace == namespace);
            inventories.extend(both.flat_map(|set| set.spec.inventories()));
        }
        let stored: BTreeMap<Key, StoredResourceSet> =
            reader.mirror(reader::RESOURCE_SETS, scope).await?;
        for (key, set) in stored
            .iter()
            .chain(&input.resource_sets)
            .collect::<BTreeMap<_, _>>()
        {
            overlay.add_resource_set(key, set, stored.get(key)).await?;
        }

        let sources = input.sources.keys();
        for source in sources.filter(|source| !overlay.used_sources.contains(source)) {
            eprintln!("warning: no set in the namespace {namespace} lists {source}");
        }
        let mut clusters = reader.targets(scope, &inventories).await?;
        if is_far_reaching || overlay.sets.iter().any(|set| set.reach.is_fleet_set()) {
            reader.label_namespaces(&mut clusters).await?;
        }
        Ok(Self {
            name: namespace.into(),
            files: input.sources.clone(),
            sets: overlay.sets,
            clusters,
            addon_bindings: reader.mirror(reader::ADDON_BINDINGS, scope).await?,
            resource_bindings: reader.mirror(reader::RESOURCE_SET_BINDINGS, scope).await?,
        })
    }

    /// The changed sets that select the cluster, now or afterwards.
    pub fn changed_on<'a>(
        &'a self,
        cluster: &'a Candidate,
    ) -> impl Iterator<Item = &'a PlannedSet> {
        let changed = self.sets.iter().filter(|set| set.is_changed);
        changed.filter(|set| set.will_select(cluster) || set.selects_now(cluster))
    }

    /// The ClusterResourceSets that will select the cluster.
    pub fn resource_sets_on<'a>(
        &'a self,
        cluster: &'a Candidate,
    ) -> impl Iterator<Item = &'a ResourceSetForecast> {
        let selecting = self.sets.iter().filter(|set| set.will_select(cluster));
        selecting.filter_map(PlannedSet::resource_set)
    }

    pub fn affected_clusters(&self) -> impl Iterator<Item = &Candidate> {
        self.clusters
            .iter()
            .filter(|cluster| self.changed_on(cluster).next().is_some())
    }
}

/// They may own or protect objects on the clusters of any namespace.
async fn fleet_sets(
    reader: &HubReader,
    tenancy: &Tenancy,
) -> anyhow::Result<Vec<(Key, StoredAddonSet)>> {
    let mut sets: Vec<(Key, StoredAddonSet)> = Vec::new();
    for namespace in tenancy.far_reaching() {
        match reader
            .mirror::<_, Vec<_>>(reader::ADDON_SETS, namespace)
            .await
        {
            Err(error) if reader::is_forbidden(&error) => {
                eprintln!(
                    "warning: you may not list the fleet sets of {namespace}, so they are left out"
                );
            }
            listed => sets.extend(listed?),
        }
    }
    sets.retain(|(_, set)| set.spec.namespace_selector.is_some());
    Ok(sets)
}

/// Reads each set and source from the files if it is there, and otherwise from the hub.
struct Overlay<'a> {
    reader: &'a HubReader,
    origins: &'a Origins,
    tenancy: &'a Tenancy,
    /// The one that the input is for.
    namespace: &'a str,
    input: &'a NamespaceInput,
    sets: Vec<PlannedSet>,
    /// The ConfigMaps and Secrets that some set reads.
    used_sources: HashSet<SourceRef>,
}

impl Overlay<'_> {
    /// Whether the files have the source.
    fn mark_used(&mut self, set: &Key, source: &SourceRef) -> bool {
        if set.namespace != self.namespace {
            return false;
        }
        self.used_sources.insert(source.clone());
        self.input.sources.contains_key(source)
    }

    fn gatherer<'a>(&'a self, set: &'a Key, ledger: &'a AddonLedger) -> Gatherer<'a> {
        static NO_FILES: LazyLock<HashMap<SourceRef, Value>> = LazyLock::new(HashMap::new);
        let is_own = set.namespace == self.namespace;
        Gatherer {
            origins: self.origins,
            set,
            files: if is_own {
                &self.input.sources
            } else {
                &NO_FILES
            },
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
        let is_deleted = self.input.deleted.contains(key);
        let mut is_changed = is_deleted || self.input.addon_sets.contains_key(key);
        let input = self.input;
        let is_value =
            |source: &&SourceRef| set.spec.values_from.iter().any(|it| it.may_name(source));
        for source in input.sources.keys().filter(is_value) {
            is_changed = true;
            self.used_sources.insert(source.clone());
        }
        for source in set.spec.resources.iter().flat_map(SourceSpec::hub_inputs) {
            is_changed |= self.mark_used(key, &source);
        }
        for name in (set.spec.resources.iter()).filter_map(|it| it.secret_name.clone()) {
            let kind = SourceKind::Secret;
            self.mark_used(key, &SourceRef { kind, name });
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
            let mut plan =
                SetPlan::once_completed(&merged, gathered.parts, self.tenancy, Timestamp::now())?;
            ensure!(
                !plan.policy.overreaches(),
                "it has a namespaceSelector; pass --fleet-namespace={}, as the daemon needs it too",
                key.namespace
            );
            plan.pin(gathered.pins);
            plan.mode = match (is_deleted, set.spec.suspend) {
                (false, _) => SetMode::Active,
                (true, false) => SetMode::Deleting,
                (true, true) => SetMode::Abandoned,
            };
            Ok(plan)
        });
        match plan {
            Ok(plan) => self.sets.push(PlannedSet {
                key: key.clone(),
                account: plan.policy.account().cloned(),
                reach: plan.policy.reach.clone(),
                content: SetContent::AddonSet(plan.into()),
                stored_reach: stored
                    .map(|it| Reach::of_addon_set(key.clone(), &it.spec, self.tenancy)),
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
            is_changed |= self.mark_used(key, source);
            let content = self
                .gatherer(key, &AddonLedger::default())
                .read(source)
                .await;
            let content = content.map(|source| ParsedSource::new(&source));
            contents.push((source.clone(), content));
        }
        let reach_of = |set: &StoredResourceSet| {
            Reach::of_resource_set(key.clone(), &set.spec.cluster_selector)
        };
        match ResourceSetForecast::new(set, contents) {
            Ok(forecast) => self.sets.push(PlannedSet {
                key: key.clone(),
                content: SetContent::ResourceSet(forecast.into()),
                account: self.tenancy.account(&key.namespace, None),
                reach: reach_of(set),
                stored_reach: stored.map(reach_of),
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
