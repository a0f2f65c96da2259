//! What the planned sets would do on one cluster.

use futures::future::join_all;

use super::world::{Draft, Place, Set, World};
use crate::api::outfitter::addon_binding::SetEntry;
use crate::api::outfitter::addon_set::OnLeave;
use crate::apply::{self, Effect};
use crate::cli::reader::HubReader;
use crate::client::{RequestError, Session};
use crate::controllers::sets::addon_sets::{Neighbour, binding_key};
use crate::payload::Identity;
use crate::targets::{ConnectError, Contact, HubAccess, Sessions};

pub struct Forecast<'a> {
    pub place: &'a Place,
    pub outcome: Outcome<'a>,
    /// Its records show that it would get something, whether or not it could be asked.
    pub is_behind: bool,
}

/// What becomes of each object, or why the set cannot be tried at all.
pub type Effects = Result<Vec<(Identity, Effect)>, String>;

pub enum Outcome<'a> {
    /// With how many objects each set has there now.
    Tried(Vec<(&'a Set, usize, Effects)>),
    Paused,
    Unreachable(String),
}

pub async fn of<'a>(
    reader: &HubReader,
    sessions: &Sessions,
    world: &'a World,
    place: &'a Place,
) -> Forecast<'a> {
    let tried = async {
        let Contact {
            session,
            cluster_id,
        } = connect(reader, sessions, place)
            .await
            .map_err(|error| error.to_string())?;
        let trial = Trial {
            world,
            place,
            cluster_id,
        };
        let mut sets = Vec::new();
        for set in world.planned_for(place) {
            match trial.effects(&session, set).await {
                Err(RequestError::Unreachable(cause)) => return Err(cause.to_string()),
                effects => sets.push((
                    set,
                    trial.entry(set).map_or(0, |it| it.objects.len()),
                    effects.map_err(|error| error.to_string()),
                )),
            }
        }
        Ok(sets)
    };
    let outcome = if place.1.paused {
        Outcome::Paused
    } else {
        tried
            .await
            .map_or_else(Outcome::Unreachable, Outcome::Tried)
    };
    sessions.forget(&place.0);
    let by_records = Trial {
        world,
        place,
        cluster_id: None,
    };
    Forecast {
        place,
        outcome,
        is_behind: world
            .planned_for(place)
            .any(|set| by_records.is_behind(set)),
    }
}

async fn connect(
    reader: &HubReader,
    sessions: &Sessions,
    (target, cluster): &Place,
) -> Result<Contact, ConnectError> {
    let credentials = cluster.credentials.as_ref().map_err(Clone::clone)?;
    sessions
        .connect(HubAccess::Direct(&reader.client), target, credentials)
        .await
}

struct Trial<'a> {
    world: &'a World,
    place: &'a Place,
    cluster_id: Option<String>,
}

impl Trial<'_> {
    async fn effects(
        &self,
        session: &Session,
        set: &Set,
    ) -> Result<Vec<(Identity, Effect)>, RequestError> {
        match &set.draft {
            Draft::Addons(draft) => {
                draft
                    .effects(
                        session,
                        &self.place.1,
                        self.entry(set),
                        &self.neighbours(set),
                    )
                    .await
            }
            Draft::Resources(draft) => {
                let writes = draft.writes(self.resource_binding());
                let previews = writes.iter().map(|write| {
                    apply::preview(session, write, writes.iter().map(|it| it.manifest))
                });
                let objects = writes.iter().map(|it| it.manifest.identity.clone());
                let mut effects = Effect::collect(objects.zip(join_all(previews).await).collect())?;
                if draft.replaces_secret(self.resource_binding()) {
                    for (_, effect) in &mut effects {
                        effect.mask();
                    }
                }
                Ok(effects)
            }
        }
    }

    fn is_behind(&self, set: &Set) -> bool {
        match &set.draft {
            Draft::Addons(draft) if !set.selects(self.place) => {
                draft.policy.spec.on_leave == OnLeave::Remove
            }
            Draft::Addons(draft) => {
                self.entry(set).and_then(|it| it.revision.as_deref()) != Some(draft.revision())
            }
            Draft::Resources(draft) => !draft.writes(self.resource_binding()).is_empty(),
        }
    }

    /// Records of an earlier cluster of this name say nothing about this one.
    fn is_own(&self, recorded: Option<&String>) -> bool {
        recorded
            .zip(self.cluster_id.as_ref())
            .is_none_or(|(recorded, live)| recorded == live)
    }

    fn entry(&self, set: &Set) -> Option<&SetEntry> {
        let binding = self.world.addon_bindings.get(&binding_key(&self.place.0));
        binding
            .filter(|it| self.is_own(it.spec.kube_system_uid.as_ref()))?
            .spec
            .entry(&set.key.name)
    }

    fn resource_binding(
        &self,
    ) -> Option<&crate::controllers::sets::resource_sets::ResourceBinding> {
        self.world
            .resource_bindings
            .get(self.place.0.key())
            .filter(|it| self.is_own(it.state.kube_system_uid.as_ref()))
    }

    fn neighbours(&self, set: &Set) -> Vec<Neighbour> {
        let others = self
            .world
            .sets
            .iter()
            .filter(|other| !std::ptr::eq(*other, set) && other.selects(self.place));
        let neighbour = |other: &Set| match &other.draft {
            Draft::Addons(draft) => Neighbour {
                owner: Some(other.key.to_string()),
                listing: draft.listing(&self.place.1).unwrap_or_default(),
            },
            Draft::Resources(draft) => Neighbour {
                owner: None,
                listing: draft.listing(),
            },
        };
        others.map(neighbour).collect()
    }
}
