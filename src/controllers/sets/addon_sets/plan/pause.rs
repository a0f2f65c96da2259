//! Objects that someone has paused on the cluster, such as to keep a hotfix.

use super::entry::EntryDraft;
use super::{Observation, Watched};
use crate::api::outfitter::addon_binding::Sent;
use crate::payload::Identity;

impl EntryDraft {
    pub(super) fn note_pause(&mut self, object: &Identity, is_paused: bool) {
        if is_paused {
            self.entry.paused.insert(object.to_string());
        } else if !self.entry.paused.is_empty() {
            self.entry.paused.remove(&object.to_string());
        }
    }

    /// An object without a watch is noted again when a write or a deletion of it is due.
    pub(super) fn note_pauses(&mut self, watched: &Watched) {
        let paused = self
            .inventory
            .keys()
            .filter(|object| match watched.of(object) {
                Observation::Present(live) => live.paused,
                Observation::Unknown | Observation::Unwatchable(_) => self.is_paused(object),
                Observation::Missing | Observation::Unwatched => false,
            });
        self.entry.paused = paused.map(ToString::to_string).collect();
    }

    /// Whether a paused object is behind the revision, and so may need what that has dropped.
    pub(super) fn has_paused_update(&self) -> bool {
        let mut items = self.inventory.iter();
        items.any(|(object, item)| !matches!(item.sent, Sent::Landed(_)) && self.is_paused(object))
    }

    /// Forgets the objects that have left the inventory.
    pub(super) fn paused_names(&self) -> impl Iterator<Item = String> {
        let paused = self.inventory.keys().filter(|it| self.is_paused(it));
        paused.map(ToString::to_string)
    }

    pub(super) fn is_paused(&self, object: &Identity) -> bool {
        !self.entry.paused.is_empty() && self.entry.paused.contains(&object.to_string())
    }
}
