//! What a set's entry says of its charts, and which hooks a change of one makes due.

use super::entry::EntryDraft;
use super::{Notice, SetWork};
use crate::api::outfitter::addon_binding::{InventoryItem, Sent};
use crate::api::outfitter::addon_release::{HookPhase, HookRun, ReleaseEntry};
use crate::api::outfitter::addon_set::Strategy;
use crate::payload::digest;
use crate::sources::charts::RenderedRelease;
use crate::sources::{Desired, DesiredObject};

/// Takes the charts as they now render into the entry.
pub fn track(desired: &Desired, work: &mut SetWork) {
    // Other charts are rendered once for the whole fleet, which is not worth putting off.
    let has_record = desired.releases.iter().any(|it| it.record.is_some());
    work.draft.entry.rendered_from = desired.basis.clone().filter(|_| has_record);

    let stored = std::mem::take(&mut work.draft.entry.releases);
    for rendered in &desired.releases {
        let key = rendered.entry.key();
        let entry = match stored.iter().find(|entry| entry.is(&key)) {
            // The cluster is back, after its delete hooks have begun.
            Some(stored) if stored.phase().is_some_and(HookPhase::is_deletion) => ReleaseEntry {
                installed: false,
                hooks: Some(run(
                    HookPhase::PreInstall,
                    rendered,
                    stored.hooks.as_ref(),
                    work,
                )),
                ..rendered.entry.clone()
            },
            Some(stored) if stored.output == rendered.entry.output => ReleaseEntry {
                installed: stored.installed,
                hooks: stored.hooks.clone(),
                helm_secrets: stored.helm_secrets.clone(),
                ..rendered.entry.clone()
            },
            stored => begin(rendered, stored, work),
        };
        work.draft.entry.releases.push(entry);
    }
}

fn begin(
    rendered: &RenderedRelease,
    stored: Option<&ReleaseEntry>,
    work: &mut SetWork,
) -> ReleaseEntry {
    for object in &rendered.inherited {
        inherit(object, &mut work.draft);
    }
    if rendered.is_regenerated {
        work.notices.push(Notice::Regenerated(rendered.entry.key()));
    }
    let phase = if !rendered.entry.installed {
        Some(HookPhase::PreInstall)
    } else if !rendered.is_change || work.plan.policy.spec.strategy == Strategy::ApplyOnce {
        None
    } else if work.draft.entry.returning {
        Some(HookPhase::PreRollback)
    } else {
        Some(HookPhase::PreUpgrade)
    };
    let earlier = stored.and_then(|stored| stored.hooks.as_ref());
    ReleaseEntry {
        hooks: phase.map(|phase| run(phase, rendered, earlier, work)),
        ..rendered.entry.clone()
    }
}

/// A run whose objects differ from those of every earlier one, and from the `replaced` one's.
pub(super) fn run(
    phase: HookPhase,
    rendered: &RenderedRelease,
    replaced: Option<&HookRun>,
    work: &SetWork,
) -> HookRun {
    let attempt = format!("{} {} {phase}", work.plan.uid, work.draft.entry.attempt);
    let replaced = replaced.map_or("", |run| &run.id);
    HookRun {
        phase,
        id: digest::of::<12>([&attempt, &rendered.entry.output, replaced]),
        done: 0,
        running: None,
        failure: None,
        retry: None,
    }
}

/// Lists an object of Helm's, so that it is pruned if the chart no longer has it.
fn inherit(object: &DesiredObject, draft: &mut EntryDraft) {
    let manifest = &object.manifest;
    let item = InventoryItem {
        api_version: manifest.api_version.clone(),
        kind: manifest.identity.kind.clone(),
        namespace: manifest.identity.key.namespace.clone(),
        name: manifest.identity.key.name.clone(),
        sent: Sent::Never,
        keep: manifest.prunable == Some(false),
        from_helm: true,
        ..InventoryItem::default()
    };
    let listed = draft.inventory.entry(manifest.identity.clone());
    listed.or_insert(item).from_helm = true;
}

/// Lets a hook that has failed run again, as a new object.
pub fn retry(release: &mut ReleaseEntry) {
    if let Some(run) = &mut release.hooks
        && run.failure.take().is_some()
    {
        run.id = digest::of::<12>([&run.id, "again"]);
        run.running = None;
    }
}

/// Whether an object has to wait for its chart's record or hooks.
pub fn holds_back(object: &DesiredObject, work: &SetWork) -> bool {
    let mut releases = work.desired.iter().flat_map(|desired| &desired.releases);
    releases.any(|rendered| {
        let phase = work.draft.release(rendered).and_then(ReleaseEntry::phase);
        let has_prelude = |phase: HookPhase| {
            rendered.record.is_some() || !super::hooks::of(rendered, phase, work).is_empty()
        };
        rendered.source == object.source
            && phase.is_some_and(|phase| phase.precedes_objects() && has_prelude(phase))
            && !rendered.is_prerequisite(&object.manifest.identity)
    })
}

/// The namespaces that the charts need, and that the set does not bring itself.
pub fn unlisted_namespaces(work: &SetWork) -> Vec<String> {
    let Some(desired) = &work.desired else {
        return Vec::new();
    };
    let mut names: Vec<_> = (desired.releases.iter())
        .map(|rendered| rendered.entry.namespace.clone())
        .collect();
    names.sort();
    names.dedup();
    names.retain(|name| {
        !(desired.identities()).any(|object| object.is("", "Namespace") && object.key.name == *name)
    });
    names
}

impl EntryDraft {
    pub(super) fn release(&self, rendered: &RenderedRelease) -> Option<&ReleaseEntry> {
        let key = rendered.entry.key();
        self.entry.releases.iter().find(|entry| entry.is(&key))
    }

    pub(super) fn release_mut(&mut self, rendered: &RenderedRelease) -> Option<&mut ReleaseEntry> {
        let key = rendered.entry.key();
        self.entry.releases.iter_mut().find(|entry| entry.is(&key))
    }
}
