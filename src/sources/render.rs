//! Rendering a revision for a cluster, through one cache for the whole fleet.
//!
//! A template reads a cluster only through its expressions, so the values of those are the cache's
//! key. A thousand clusters in three zones cause three renderings if the zone is all that is read.
//! Where clusters do differ, they still share each object that comes out the same.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use serde_json::{Value, json};
use weak_table::WeakValueHashMap;

use super::revision::{RenderProblem, SourceDocument, SourceDocuments};
use super::settings::Settings;
use super::{Desired, DesiredObject, RENDERERS, Revision, RevisionError, Variables};
use crate::api::outfitter::addon_set::Strategy;
use crate::payload::query::RenderingBudget;
use crate::payload::{self, Keep, Listing, Manifest, Sensitivity, digest};

/// The objects of one source.
type Objects = Vec<Arc<DesiredObject>>;

/// A rendering may have this much in objects that no other shares. A fleet has to pay for that.
const OWN_BYTES_PER_RENDERING: usize = 1 << 20;
/// What all renderings of a revision together may have beyond that. Otherwise a small template and
/// twenty clusters could fill the daemon's memory.
pub(super) const MAX_EXCESS_BYTES: usize = 128 << 20;

/// The renderings of one revision.
#[derive(Default)]
pub struct RenderCache {
    /// Without templates: the one rendering, under ApplyOnce and under the other strategies.
    apply_once: OnceLock<Arc<Desired>>,
    otherwise: OnceLock<Arc<Desired>>,
    /// With templates: by a digest of the inputs. Each stays for as long as a cluster holds it.
    by_inputs: Mutex<WeakValueHashMap<String, Weak<Desired>>>,
    /// By a digest of the objects' identities, which seldom differ between clusters.
    listings: Mutex<WeakValueHashMap<String, Weak<Listing>>>,
    /// The sources with patches, by a digest of their objects and their patches.
    pub(super) patched: tokio::sync::Mutex<WeakValueHashMap<String, Weak<Objects>>>,
    /// Clusters take turns, so that a costly revision holds only one of the renderers.
    turn: tokio::sync::Mutex<()>,
}

impl RenderCache {
    fn without_templates(&self, strategy: Strategy) -> &OnceLock<Arc<Desired>> {
        if strategy == Strategy::ApplyOnce {
            &self.apply_once
        } else {
            &self.otherwise
        }
    }

    /// Whether a further rendering may have this many bytes in excess.
    fn has_room_for(&self, excess_bytes: usize) -> bool {
        let held = || -> usize {
            let renderings = self.by_inputs.lock();
            renderings
                .values()
                .map(|desired| desired.excess_bytes)
                .sum()
        };
        excess_bytes == 0 || held() + excess_bytes <= MAX_EXCESS_BYTES
    }

    fn listing(&self, objects: &[Arc<DesiredObject>]) -> Arc<Listing> {
        let identities = || objects.iter().map(|object| &object.manifest.identity);
        let names = identities().flat_map(|identity| {
            [
                &identity.group,
                &identity.kind,
                &identity.key.namespace,
                &identity.key.name,
            ]
        });
        let mut listings = self.listings.lock();
        let entry = listings.entry(digest::of::<64>(names));
        entry.or_insert_with(|| Arc::new(identities().cloned().collect()))
    }
}

impl Revision {
    /// Like [`Self::render`], on a thread that may block unless the result is at hand.
    pub(super) async fn render_in_background(
        self: &Arc<Self>,
        strategy: Strategy,
        variables: &Variables,
    ) -> Result<Arc<Desired>, RevisionError> {
        if let Some(desired) = self.rendered.without_templates(strategy).get() {
            return Ok(Arc::clone(desired));
        }
        let revision = Arc::clone(self);
        let variables = variables.clone();
        let _turn = self.rendered.turn.lock().await;
        let rendering = RENDERERS.run(move || revision.render(strategy, &variables));
        rendering.await.map_err(|_| RevisionError::Crashed)?
    }

    /// What the cluster is meant to have that has these `variables`, for a revision that
    /// does not [need the renderer](Self::needs_renderer). This blocks.
    pub fn render(
        &self,
        strategy: Strategy,
        variables: &Variables,
    ) -> Result<Arc<Desired>, RevisionError> {
        if !self.is_templated() {
            let cached = self.rendered.without_templates(strategy);
            if let Some(desired) = cached.get() {
                return Ok(Arc::clone(desired));
            }
            let desired = self.fill(
                strategy,
                &vec![Vec::new(); self.sources.len()],
                &BTreeSet::new(),
            )?;
            return Ok(Arc::clone(cached.get_or_init(|| desired)));
        }

        let (inputs, confidential) = (self.inputs(variables)?, variables.confidential());
        let key =
            digest::of::<64>([
                json!([strategy == Strategy::ApplyOnce, inputs, confidential]).to_string(),
            ]);
        if let Some(desired) = self.rendered.by_inputs.lock().get(&key) {
            return Ok(desired);
        }
        let desired = self.fill(strategy, &inputs, &confidential)?;
        Ok(self
            .rendered
            .by_inputs
            .lock()
            .entry(key)
            .or_insert_with(|| desired))
    }

    /// For each source, the value of each of its expressions.
    pub(super) fn inputs(&self, variables: &Variables) -> Result<Vec<Vec<Value>>, RevisionError> {
        let cluster: Value = serde_json::from_str(&variables.cluster).unwrap_or_default();
        let named = variables.values_for(self.values_read()).map_err(Box::new)?;
        let mut cost = RenderingBudget::start();
        let mut size = self.size;
        let evaluate = |source: &SourceDocuments| {
            if !source.is_templated() {
                return Ok(Vec::new());
            }
            source
                .expressions
                .evaluate(&cluster, &named, &mut cost, &mut size)
                .map_err(|error| source.error(error.into()))
        };
        self.sources.iter().map(evaluate).collect()
    }

    /// `confidential` has the names of the values that come from Secrets.
    fn fill(
        &self,
        strategy: Strategy,
        inputs: &[Vec<Value>],
        confidential: &BTreeSet<String>,
    ) -> Result<Arc<Desired>, RevisionError> {
        let mut copies = Vec::new();
        let mut own_bytes = 0;
        let excess = |own_bytes: usize| own_bytes.saturating_sub(OWN_BYTES_PER_RENDERING);
        for (source, values) in self.sources.iter().zip(inputs) {
            let objects = self.fill_source(source, values, confidential);
            let objects = objects.map_err(|problem| source.error(problem))?;
            own_bytes += unshared_bytes(&objects);
            if !self.rendered.has_room_for(excess(own_bytes)) {
                return Err(source.error(RenderProblem::FleetTooLarge));
            }
            copies.push(objects);
        }
        Ok(Arc::new(Desired {
            excess_bytes: excess(own_bytes),
            ..self.assemble(copies, strategy)
        }))
    }

    /// For each source, its own objects, and its values and patches. This blocks.
    pub(super) fn fill_with_settings(
        &self,
        inputs: Vec<Vec<Value>>,
        confidential: &BTreeSet<String>,
    ) -> Result<Vec<(Objects, Settings)>, RevisionError> {
        let fill = |(source, values): (&SourceDocuments, Vec<Value>)| {
            let objects = self.fill_source(source, &values, confidential);
            let settings = source
                .settings
                .fill(&source.expressions, &values, confidential);
            let both = objects.and_then(|objects| Ok((objects, settings?)));
            both.map_err(|problem| source.error(problem))
        };
        self.sources.iter().zip(inputs).map(fill).collect()
    }

    /// `copies` has the objects of each source.
    pub(super) fn assemble(&self, mut copies: Vec<Objects>, strategy: Strategy) -> Desired {
        // These go first, since a chart may have a hook with the name of an ordinary object.
        let mut withheld = Vec::new();
        for objects in &mut copies {
            withheld.extend(objects.extract_if(.., |object| object.manifest.is_withheld()));
        }
        let objects = self.one_copy_of_each(&copies, strategy);
        Desired {
            listing: self.rendered.listing(&objects),
            withheld: self.rendered.listing(&withheld),
            objects,
            sources: self
                .sources
                .iter()
                .map(|source| Arc::clone(&source.name))
                .collect(),
            ..Desired::default()
        }
    }

    fn fill_source(
        &self,
        source: &SourceDocuments,
        values: &[Value],
        confidential: &BTreeSet<String>,
    ) -> Result<Vec<Arc<DesiredObject>>, RenderProblem> {
        let object = |document: &SourceDocument| {
            let template = match document {
                SourceDocument::Plain(object) => return Ok(Arc::clone(object)),
                SourceDocument::Templated(template) => template,
            };
            if source.expressions.names_with_any(template, confidential) {
                return Err(RenderProblem::SecretInName(template.name.clone()));
            }
            let value = source.expressions.fill(template, values)?;
            let has_secret = source.expressions.reads_any(template, confidential);
            let sensitivity =
                Sensitivity::confidential_if(has_secret || source.sensitivity.is_confidential());
            match DesiredObject::new(&self.set, &source.name, value, sensitivity) {
                Ok(object) => Ok(object.shared()),
                Err(error) => Err(RenderProblem::InvalidResult {
                    object: template.name.clone(),
                    error,
                }),
            }
        };
        source.documents.iter().map(object).collect()
    }

    /// Of an object that is given twice, the first copy counts under ApplyOnce and otherwise the
    /// last. `copies` has the objects of each source.
    fn one_copy_of_each(
        &self,
        copies: &[Vec<Arc<DesiredObject>>],
        strategy: Strategy,
    ) -> Vec<Arc<DesiredObject>> {
        let manifests_of = |objects: &Vec<Arc<DesiredObject>>| -> Vec<Arc<Manifest>> {
            objects
                .iter()
                .map(|object| Arc::clone(&object.manifest))
                .collect()
        };
        let manifests: Vec<_> = copies.iter().map(manifests_of).collect();
        let by_manifest: HashMap<_, _> = copies
            .iter()
            .flatten()
            .map(|object| (Arc::as_ptr(&object.manifest), object))
            .collect();
        let keep = if strategy == Strategy::ApplyOnce {
            Keep::First
        } else {
            Keep::Last
        };
        let shares = payload::bundle(
            &manifests.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            keep,
        );

        let mut taken = HashSet::new();
        let mut objects = Vec::new();
        for (source, share) in self.sources.iter().zip(shares) {
            for manifest in share.objects.iter().map(Arc::as_ptr) {
                if !taken.insert(manifest) {
                    continue;
                }
                // An object belongs to the first source that lists it, whichever copy counts.
                let mut object = Arc::clone(by_manifest[&manifest]);
                if object.source != source.name {
                    Arc::make_mut(&mut object).source = Arc::clone(&source.name);
                }
                objects.push(object);
            }
        }
        objects
    }
}

/// The size of the objects that neither the revision nor another rendering holds.
fn unshared_bytes(objects: &[Arc<DesiredObject>]) -> usize {
    let unshared = objects
        .iter()
        .filter(|object| Arc::strong_count(object) == 1);
    unshared.map(|object| object.manifest.body.len()).sum()
}

impl SourceDocuments {
    pub(super) fn error(&self, problem: RenderProblem) -> RevisionError {
        RevisionError::Template {
            name: Arc::clone(&self.name),
            problem: problem.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Key;
    use crate::payload::gzip;
    use crate::sources::part;

    fn revision(sources: &[&str]) -> Revision {
        let named = sources.iter().zip(["a", "b"]);
        let parts = named
            .map(|(text, name)| part(name, true, "k", text.as_bytes()))
            .collect();
        Revision::parse(&Key::new("n", "s"), parts).unwrap()
    }

    fn config_map(name: &str, value: &str) -> String {
        let object = json!({
            "apiVersion": "v1", "kind": "ConfigMap",
            "metadata": {"name": name}, "data": {"v": value},
        });
        format!("---\n{object}\n")
    }

    fn render(revision: &Revision, cluster: &Value) -> Arc<Desired> {
        revision
            .render(
                Strategy::Enforce,
                &Variables::without_values(cluster.to_string()),
            )
            .unwrap()
    }

    #[test]
    fn clusters_that_differ_only_in_what_no_template_reads_share_one_rendering() {
        let revision = revision(&[&config_map("a", "${cluster.zone}")]);
        let east = render(&revision, &json!({"name": "east", "zone": "1"}));
        let west = render(
            &revision,
            &json!({"name": "west", "zone": "1", "status": 7}),
        );
        let north = render(&revision, &json!({"name": "north", "zone": 1}));
        assert!(Arc::ptr_eq(&east, &west));
        assert_eq!(east.objects[0].manifest.object()["data"]["v"], "1");
        assert_eq!(north.objects[0].manifest.object()["data"]["v"], 1);
    }

    #[test]
    fn clusters_that_differ_share_the_objects_that_come_out_equal() {
        let objects = [
            ("a", "${cluster.name}"),
            ("b", "${cluster.zone}"),
            ("c", "plain"),
        ];
        let revision = revision(&[&objects
            .map(|(name, value)| config_map(name, value))
            .concat()]);
        let east = render(&revision, &json!({"name": "east", "zone": "1"}));
        let west = render(&revision, &json!({"name": "west", "zone": "1"}));
        let is_shared = |index: usize| Arc::ptr_eq(&east.objects[index], &west.objects[index]);
        assert_eq!([0, 1, 2].map(is_shared), [false, true, true]);
        assert!(Arc::ptr_eq(&east.listing, &west.listing));
    }

    #[tokio::test]
    async fn only_the_objects_that_may_read_a_secrets_value_are_confidential() {
        let entries = json!([
            {"as": "open", "kind": "ConfigMap", "name": "a"},
            {"as": "hush", "kind": "Secret", "name": "${cluster.name}"},
        ]);
        let entries: Vec<_> = serde_json::from_value(entries).unwrap();
        let sources = Arc::new(crate::sources::ValueSources::compile(&entries).unwrap());
        let cluster: Arc<str> = r#"{"name": "east"}"#.into();
        let values = sources
            .read("n", &cluster, async |_| Ok(json!({"k": "v"})))
            .await;
        let variables = Variables { cluster, values };
        for (expression, is_confidential) in [
            ("values.open.k", false),
            ("cluster.name + 'values'", false),
            ("values.hush.k.upperAscii()", true),
            (".values.hush.k", true),
            ("values['hu' + 'sh'].k", true),
            ("[values].map(all, all.hush.k)[0]", true),
        ] {
            let revision = revision(&[&config_map("a", &format!("${{{expression}}}"))]);
            let desired = revision.render(Strategy::Enforce, &variables).unwrap();
            assert_eq!(
                desired.objects[0].manifest.confidential, is_confidential,
                "{expression}"
            );
        }
        let named = revision(&[&config_map("${values.hush.k}", "")]);
        let error = named.render(Strategy::Enforce, &variables).err().unwrap();
        assert!(error.to_string().contains("from a Secret"), "{error}");
    }

    #[test]
    fn a_rendering_goes_with_the_last_cluster_that_holds_it() {
        let revision = revision(&[&config_map("a", "${cluster.name}")]);
        let rendering = Arc::downgrade(&render(&revision, &json!({"name": "east"})));
        assert!(rendering.upgrade().is_none());
    }

    #[test]
    fn the_strategy_picks_the_copy_of_an_object_that_two_sources_give() {
        for first in ["first", "${cluster.word}"] {
            let revision = revision(&[&config_map("x", first), &config_map("x", "last")]);
            let renderings = [Strategy::ApplyOnce, Strategy::Enforce].map(|strategy| {
                revision
                    .render(strategy, &Variables::without_values(r#"{"word": "first"}"#))
                    .unwrap()
            });
            for (desired, value) in renderings.iter().zip(["first", "last"]) {
                assert_eq!(desired.objects.len(), 1);
                assert_eq!(desired.objects[0].manifest.object()["data"]["v"], value);
                assert_eq!(&*desired.objects[0].source, "ConfigMap a");
            }
        }
    }

    #[test]
    fn a_withheld_hook_is_no_object_and_hides_no_other_of_its_name() {
        let hook = |name: &str, events: &str| {
            let metadata = json!({"name": name, "annotations": {"helm.sh/hook": events}});
            format!(
                "---\n{}\n",
                json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
            )
        };
        let hooks = [
            ("a", "pre-delete"),
            ("b", "${cluster.event}"),
            ("c", "pre-install,test"),
        ];
        let hooks = hooks.map(|(name, events)| hook(name, events)).concat();
        let revision = revision(&[&config_map("a", "ordinary"), &hooks]);
        for (event, expected) in [("test", "ac"), ("post-install", "abc")] {
            let desired = render(&revision, &json!({"event": event}));
            let names: String = desired
                .identities()
                .map(|object| &*object.key.name)
                .collect();
            assert_eq!(names, expected);
            assert_eq!(
                desired.objects[0].manifest.object()["data"]["v"],
                "ordinary"
            );
        }
    }

    #[test]
    fn what_all_sources_render_to_is_limited() {
        let objects: String = (0..15)
            .map(|number| config_map(&number.to_string(), "${cluster.text}"))
            .collect();
        let parts = (0..100).map(|number| part(&number.to_string(), true, "k", objects.as_bytes()));
        let revision = Revision::parse(&Key::new("n", "s"), parts.collect()).unwrap();
        let cluster = json!({"text": "x".repeat(512 << 10)}).to_string();
        let error = revision
            .render(Strategy::Enforce, &Variables::without_values(cluster))
            .err()
            .unwrap();
        assert_eq!(
            error.to_string(),
            "ConfigMap 4: the set renders past the limit of 32 MiB"
        );
    }

    #[test]
    fn large_renderings_that_differ_are_limited_together() {
        let text = format!("${{cluster.name}}{}", "x".repeat(2 << 20));
        let revision = revision(&[&config_map("a", &text)]);
        let first = render(&revision, &json!({"name": "east"}));
        assert_eq!(first.excess_bytes >> 20, 1);
        let others = Arc::new(Desired {
            excess_bytes: MAX_EXCESS_BYTES - first.excess_bytes,
            ..Desired::default()
        });
        (revision.rendered.by_inputs.lock()).insert("others".into(), Arc::clone(&others));

        let west = || {
            revision.render(
                Strategy::Enforce,
                &Variables::without_values(r#"{"name": "west"}"#),
            )
        };
        let error = west().err().unwrap().to_string();
        assert!(error.contains("limit of 128 MiB"), "{error}");
        drop(first);
        assert!(west().is_ok());
    }

    #[test]
    fn a_template_is_filled_before_a_secret_is_encoded_and_only_if_asked_for() {
        let secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, \
            stringData: {a: '${cluster.name}'}}";
        let value = |template| {
            let parts = vec![part("a", template, "k.gz", &gzip::pack(secret.as_bytes()))];
            let revision = Revision::parse(&Key::new("n", "s"), parts).unwrap();
            let desired = render(&revision, &json!({"name": "east"}));
            desired.objects[0].manifest.object()["data"]["a"].clone()
        };
        assert_eq!(
            [true, false].map(value),
            ["ZWFzdA==", "JHtjbHVzdGVyLm5hbWV9"]
        );
    }
}
