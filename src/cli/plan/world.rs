//! One namespace of the hub as it would be with the files applied.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{anyhow, ensure};
use serde_json::Value;

use crate::api::cluster_api::resource_set;
use crate::api::outfitter::addon_set;
use crate::api::selector::LabelSelector;
use crate::api::source::{SourceKind, SourceRef};
use crate::api::{Key, TargetId};
use crate::cli::reader::{self, HubReader};
use crate::controllers::sets::{addon_sets, resource_sets};
use crate::payload::Identity;
use crate::sources::{Content, Unavailable};
use crate::targets::{SetKind, Target, may_select};

/// What the files have for one namespace.
#[derive(Default)]
pub struct Local {
    sources: HashMap<SourceRef, Result<Content, Unavailable>>,
    addon_sets: BTreeMap<Key, addon_sets::StoredAddonSet>,
    resource_sets: BTreeMap<Key, resource_sets::StoredResourceSet>,
}

impl Local {
    /// Says whether the object is a set or may be a source.
    pub fn take(
        &mut self,
        key: &Key,
        identity: &Identity,
        mut object: Value,
    ) -> anyhow::Result<bool> {
        object["metadata"]["namespace"] = key.namespace.clone().into();
        if let Some(kind) = SourceKind::ALL
            .into_iter()
            .find(|kind| identity.is("", &kind.served().name))
        {
            self.sources.insert(
                SourceRef {
                    kind,
                    name: key.name.clone(),
                },
                Content::of_manifest(kind, &object),
            );
        } else if identity.is(addon_set::GROUP, addon_set::KIND) {
            self.addon_sets
                .insert(key.clone(), serde_json::from_value(object)?);
        } else if identity.is(resource_set::GROUP, resource_set::KIND) {
            self.resource_sets
                .insert(key.clone(), serde_json::from_value(object)?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.addon_sets.is_empty() && self.resource_sets.is_empty()
    }

    async fn content(
        &self,
        reader: &HubReader,
        set: &Key,
        source: &SourceRef,
    ) -> Result<Content, Unavailable> {
        match self.sources.get(source) {
            Some(content) => content.clone(),
            None => Content::fetch(&reader.client, source.kind, &set.sibling(&source.name)).await,
        }
    }
}

pub enum Draft {
    Addons(Box<addon_sets::Draft>),
    Resources(Box<resource_sets::Draft>),
}

pub struct Set {
    pub key: Key,
    pub draft: Draft,
    selector: LabelSelector,
    /// The selector on the hub, if the set is there.
    former: Option<LabelSelector>,
    /// The files change it or one of its sources. Other sets matter only for what they protect.
    pub is_planned: bool,
}

pub type Place = (TargetId, Arc<Target>);

impl Set {
    pub fn kind(&self) -> &'static str {
        if matches!(self.draft, Draft::Addons(_)) {
            addon_set::KIND
        } else {
            resource_set::KIND
        }
    }

    pub fn selects(&self, place: &Place) -> bool {
        self.matches(&self.selector, place)
    }

    pub fn selected(&self, place: &Place) -> bool {
        self.former
            .as_ref()
            .is_some_and(|selector| self.matches(selector, place))
    }

    fn matches(&self, selector: &LabelSelector, (target, cluster): &Place) -> bool {
        let kind = match self.draft {
            Draft::Addons(_) => SetKind::AddonSet,
            Draft::Resources(_) => SetKind::ResourceSet,
        };
        may_select(kind, &self.key, target)
            && !cluster.deleting
            && selector.matches(&cluster.labels)
    }
}

pub struct World {
    pub sets: Vec<Set>,
    pub places: Vec<Place>,
    pub addon_bindings: HashMap<Key, addon_sets::AddonBinding>,
    pub resource_bindings: HashMap<Key, resource_sets::ResourceBinding>,
}

impl World {
    pub async fn read(reader: &HubReader, namespace: &str, local: &Local) -> anyhow::Result<Self> {
        let mut drafter = Drafter {
            reader,
            local,
            sets: Vec::new(),
            listed: Vec::new(),
        };
        let stored: BTreeMap<Key, addon_sets::StoredAddonSet> =
            reader.mirror(reader::ADDON_SETS, namespace).await?;
        for (key, set) in stored
            .iter()
            .chain(&local.addon_sets)
            .collect::<BTreeMap<_, _>>()
        {
            drafter.addon_set(key, set, stored.get(key)).await?;
        }
        let widest_kind = if drafter.sets.is_empty() {
            SetKind::ResourceSet
        } else {
            SetKind::AddonSet
        };
        let stored: BTreeMap<Key, resource_sets::StoredResourceSet> =
            reader.mirror(reader::RESOURCE_SETS, namespace).await?;
        for (key, set) in stored
            .iter()
            .chain(&local.resource_sets)
            .collect::<BTreeMap<_, _>>()
        {
            drafter.resource_set(key, set, stored.get(key)).await?;
        }
        for source in local
            .sources
            .keys()
            .filter(|source| !drafter.listed.contains(source))
        {
            eprintln!("warning: no set in the namespace {namespace} lists {source}");
        }
        Ok(Self {
            sets: drafter.sets,
            places: reader.targets(namespace, widest_kind).await?,
            addon_bindings: reader.mirror(reader::ADDON_BINDINGS, namespace).await?,
            resource_bindings: reader
                .mirror(reader::RESOURCE_SET_BINDINGS, namespace)
                .await?,
        })
    }

    /// The planned sets that select the cluster, now or afterwards.
    pub fn planned_for<'a>(&'a self, place: &'a Place) -> impl Iterator<Item = &'a Set> {
        self.sets
            .iter()
            .filter(move |set| set.is_planned && (set.selects(place) || set.selected(place)))
    }

    pub fn concerned(&self) -> impl Iterator<Item = &Place> {
        self.places
            .iter()
            .filter(|place| self.planned_for(place).next().is_some())
    }
}

struct Drafter<'a> {
    reader: &'a HubReader,
    local: &'a Local,
    sets: Vec<Set>,
    listed: Vec<SourceRef>,
}

impl Drafter<'_> {
    async fn addon_set(
        &mut self,
        key: &Key,
        set: &addon_sets::StoredAddonSet,
        stored: Option<&addon_sets::StoredAddonSet>,
    ) -> anyhow::Result<()> {
        let mut parts = Vec::new();
        for resource in &set.spec.resources {
            let content = self.local.content(self.reader, key, &resource.source).await;
            let part = content.map(|it| addon_sets::RevisionPart {
                resource: resource.clone(),
                source: addon_sets::SourceContent::new(it).into(),
            });
            parts.push(part.map_err(|unavailable| format!("{}: {unavailable}", resource.source)));
        }
        // Its past is the hub's.
        let metadata = stored.unwrap_or(set).metadata.clone();
        let whole = addon_sets::StoredAddonSet {
            metadata,
            spec: set.spec.clone(),
            status: set.status.clone(),
        };
        let draft = parts
            .into_iter()
            .collect::<Result<_, _>>()
            .and_then(|parts| addon_sets::Draft::new(&whole, parts));
        let sources = set.spec.resources.iter().map(|resource| &resource.source);
        let is_planned = self.note(sources) || self.local.addon_sets.contains_key(key);
        let selectors = (
            &set.spec.cluster_selector,
            stored.map(|it| &it.spec.cluster_selector),
        );
        self.add(
            key,
            draft.map(|it| Draft::Addons(it.into())),
            selectors,
            is_planned,
        )
    }

    async fn resource_set(
        &mut self,
        key: &Key,
        set: &resource_sets::StoredResourceSet,
        stored: Option<&resource_sets::StoredResourceSet>,
    ) -> anyhow::Result<()> {
        let fixed = |set: &resource_sets::StoredResourceSet| {
            (set.spec.cluster_selector.clone(), set.spec.strategy)
        };
        ensure!(
            stored.is_none_or(|it| fixed(it) == fixed(set)),
            "the selector and the strategy of the ClusterResourceSet {key} cannot change"
        );
        let mut sources = Vec::new();
        for source in &set.spec.resources {
            sources.push((
                source.clone(),
                self.local
                    .content(self.reader, key, source)
                    .await
                    .map(|it| it.parse()),
            ));
        }
        let is_planned =
            self.note(set.spec.resources.iter()) || self.local.resource_sets.contains_key(key);
        let selectors = (
            &set.spec.cluster_selector,
            stored.map(|it| &it.spec.cluster_selector),
        );
        self.add(
            key,
            resource_sets::Draft::new(set, sources).map(|it| Draft::Resources(it.into())),
            selectors,
            is_planned,
        )
    }

    /// Says whether any of the sources is among the files.
    fn note<'s>(&mut self, sources: impl Iterator<Item = &'s SourceRef>) -> bool {
        let before = self.listed.len();
        self.listed.extend(
            sources
                .filter(|source| self.local.sources.contains_key(source))
                .cloned(),
        );
        self.listed.len() > before
    }

    fn add(
        &mut self,
        key: &Key,
        draft: Result<Draft, String>,
        selectors: (&LabelSelector, Option<&LabelSelector>),
        is_planned: bool,
    ) -> anyhow::Result<()> {
        let (selector, former) = (selectors.0.clone(), selectors.1.cloned());
        match draft {
            Ok(draft) => self.sets.push(Set {
                key: key.clone(),
                draft,
                selector,
                former,
                is_planned,
            }),
            Err(problem) if is_planned => return Err(anyhow!("the set {key}: {problem}")),
            Err(problem) => eprintln!(
                "warning: the set {key} is left out, and may protect objects that are shown as deleted: {problem}"
            ),
        }
        Ok(())
    }
}
