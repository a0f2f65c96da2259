//! What a set tells its clusters. It is worked out once, and they all share it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::{Member, Offer, Withdrawal, history, offers};
use crate::api::outfitter::addon_binding::DeliveryState;
use crate::api::outfitter::addon_ledger::{AddonLedger, Phase, SourcePin};
use crate::api::outfitter::addon_set::{KIND, OnLeave, RETRY_ANNOTATION};
use crate::api::outfitter::addon_source::ResourceKind;
use crate::api::{Key, NewerFormat, TargetId};
use crate::apply;
use crate::client::prometheus::NoVerdict;
use crate::controllers::sets::addon_sets::dependencies::DependencyError;
use crate::controllers::sets::addon_sets::policy::SpecError;
use crate::controllers::sets::addon_sets::{Policy, StoredAddonSet};
use crate::sources::archive::ArchiveError;
use crate::sources::origins::FetchError;
use crate::sources::{Revision, RevisionError, RevisionPart, UnavailableSource};
use crate::targets::Tenancy;

/// How many unavailable sources a message names.
pub const NAMED_SOURCES: usize = 3;

#[derive(Clone)]
pub struct SetPlan {
    pub key: Key,
    pub uid: String,
    pub generation: i64,
    pub mode: SetMode,
    pub policy: Arc<Policy>,
    /// While there is one, the last good revision stays in force and nothing is deleted.
    pub problem: Option<SetProblem>,
    /// Why it is suspended, although its spec does not say so.
    pub restraint: Option<Restraint>,
    pub fetches: Vec<SourceFetch>,
    /// A digest of the ConfigMaps and Secrets as its pass has read them.
    pub observed_sources: Option<String>,
    /// Why the open stage's gate has neither passed nor failed, once it has been asked.
    pub gate_problem: Option<NoVerdict>,
    pub dependency_error: Option<DependencyError>,
    /// The selector was edited and now matches no cluster, which is more often a typo than meant.
    pub selector_matches_nothing: bool,
    pub ledger: AddonLedger,
    /// The value of the retry annotation.
    pub retry: Option<String>,
    /// By id, the revisions that a cluster has or may be offered.
    pub revisions: BTreeMap<String, Result<Arc<Revision>, RevisionError>>,
    /// While the set is suspended: what its sources have now, which other sets must not delete.
    pub withheld: Option<Result<Arc<Revision>, SetProblem>>,
    /// The clusters that have one of `maxConcurrent`'s slots.
    pub admitted: BTreeSet<TargetId>,
    /// Set while the clusters of the open stage must show that they still answer.
    pub roll_call: Option<Timestamp>,
    /// The daemon's uptime at which the sources will have been unchanged for long enough to prune.
    pub prune_from: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SetMode {
    Active,
    /// By its spec, by a [`Restraint`], or because this release cannot read it.
    Suspended,
    Deleting,
    /// The set is being deleted by a move, with its CRD, with `--cascade=orphan`, or while
    /// suspended. Nobody has asked for its objects to go.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Restraint {
    #[error(
        "spec.namespaceSelector is not permitted, unless the daemon has --fleet-namespace={0} and \
         no --namespace, so nothing is changed"
    )]
    NotPermitted(String),
    #[error(
        "The daemon cannot list {0} on the management cluster, so nothing is changed; check its role"
    )]
    NotListed(String),
}

/// Why a set's newest content or its spec cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum SetProblem {
    #[error("The binding CRD is not installed; `outfitter crds addon-sets` prints one")]
    NoBindingCrd,
    #[error("The set is left alone, since {0}")]
    Undecodable(String),
    #[error("The set is left alone, since {0}")]
    NewerLedger(NewerFormat),
    #[error("spec.resources is empty; to remove everything, delete the set under onLeave: Remove")]
    NoResources,
    #[error("{}", sentences(.0.iter()))]
    InvalidSpec(Vec<SpecError>),
    #[error("{}", sentences(.0.iter().take(NAMED_SOURCES)))]
    Unavailable(Vec<UnavailableSource>),
    #[error("{0} is being fetched")]
    Fetching(String),
    #[error("Revision {0}, which has the pinned sources, cannot be read from the hub")]
    PinsNotRead(String),
    #[error(transparent)]
    Revision(#[from] RevisionError),
    #[error("Revision {id} cannot be stored in a Secret: {error}")]
    NotArchived { id: String, error: ArchiveError },
}

/// How the fetching of a source from outside the hub stands.
#[derive(Clone, Debug, PartialEq)]
pub struct SourceFetch {
    pub kind: ResourceKind,
    pub name: String,
    pub state: FetchState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum FetchState {
    /// It has no content, and the first try has not ended.
    Fetching,
    /// It has the content that is pinned, and the first check has not ended.
    Checking,
    Fetched,
    Failed(FetchError),
}

impl Display for SourceFetch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

fn sentences(errors: impl Iterator<Item = impl Display>) -> String {
    errors
        .map(|error| error.to_string())
        .collect::<Vec<_>>()
        .join(". ")
}

/// What a set has to do on one cluster.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Duty {
    Deliver,
    /// Delete its objects once that is permitted, and keep them repaired until then.
    Withdraw,
    /// Keep its objects repaired, and bring nothing new.
    Linger,
    /// Let go of its objects, and remember what was delivered in case the cluster returns.
    Leave,
    /// Drop its entry from the binding.
    Forget,
    Nothing,
}

impl Duty {
    /// Whether the duty takes a connection to the cluster.
    pub fn needs_cluster(self) -> bool {
        matches!(self, Self::Deliver | Self::Withdraw | Self::Linger)
    }
}

/// The part of a plan that is about one cluster. The cluster is woken when this changes.
#[derive(PartialEq)]
pub struct Assignment {
    /// The attempt that is on offer, and whether the cluster may begin it.
    offer: Option<(u32, bool)>,
    /// Under `prune`, the attempt that the fleet is heading for. What that lists is not pruned, so
    /// a change of it can let an object go.
    goal: Option<u32>,
    has_permit: bool,
    roll_call: Option<Timestamp>,
}

impl SetPlan {
    /// The plan of an active set before any of its revisions has been read.
    pub fn new(set: &StoredAddonSet, policy: Arc<Policy>, prune_from: Duration) -> Self {
        Self {
            key: set.key(),
            uid: set.uid().into(),
            generation: set.generation(),
            mode: SetMode::Active,
            policy,
            problem: set.why_unreadable(),
            restraint: None,
            fetches: Vec::new(),
            observed_sources: None,
            gate_problem: None,
            dependency_error: None,
            selector_matches_nothing: false,
            ledger: set.ledger(),
            retry: set.annotation(RETRY_ANNOTATION).map(Into::into),
            revisions: BTreeMap::new(),
            withheld: None,
            admitted: BTreeSet::new(),
            roll_call: None,
            prune_from,
        }
    }

    /// The plan that the set would have once these sources had passed every stage. The set need not
    /// be stored anywhere. This blocks.
    pub fn once_completed(
        set: &StoredAddonSet,
        parts: Vec<RevisionPart>,
        tenancy: &Tenancy,
        now: Timestamp,
    ) -> Result<Self, SetProblem> {
        let revision = Revision::parse(&set.key(), parts)?;
        let policy = Policy::new(set.key(), set.spec.clone(), tenancy);
        if !policy.problems.is_empty() {
            return Err(SetProblem::InvalidSpec(policy.problems));
        }
        let mut plan = Self::new(set, policy.into(), Duration::ZERO);
        plan.problem.take().map_or(Ok(()), Err)?;
        plan.adopt(revision.into(), now);
        history::set_phase(&mut plan.ledger, Phase::Completed, "");
        Ok(plan)
    }

    /// Makes the revision the newest.
    pub fn adopt(&mut self, revision: Arc<Revision>, now: Timestamp) {
        history::adopt(&mut self.ledger, &revision.id, revision.keeps(), now);
        self.revisions.insert(revision.id.clone(), Ok(revision));
    }

    /// Notes which versions of its sources the newest revision holds.
    pub fn pin(&mut self, pins: Vec<SourcePin>) {
        let AddonLedger {
            history, current, ..
        } = &mut self.ledger;
        if let Some(record) = history
            .iter_mut()
            .find(|it| Some(&it.id) == current.as_ref())
        {
            record.sources = pins;
        }
    }

    pub fn failed_fetches(&self) -> impl Iterator<Item = (&SourceFetch, &FetchError)> {
        self.fetches.iter().filter_map(|fetch| match &fetch.state {
            FetchState::Failed(error) => Some((fetch, error)),
            _ => None,
        })
    }

    /// Whether its `dependsOn` names that set.
    pub fn depends_on(&self, other: &Key) -> bool {
        (self.policy.spec.depends_on.iter()).any(|name| self.key.resolve(name) == *other)
    }

    pub fn field_manager(&self) -> String {
        apply::manager(&format!("outfitter/{KIND}"), &self.key.to_string())
    }

    pub fn revision(&self, id: &str) -> Result<&Arc<Revision>, RevisionError> {
        match self.revisions.get(id) {
            Some(loaded) => loaded.as_ref().map_err(RevisionError::clone),
            None => Err(RevisionError::NotRead { id: id.into() }),
        }
    }

    pub fn has_templates(&self) -> bool {
        self.revisions
            .values()
            .flatten()
            .any(|revision| revision.is_templated())
    }

    pub fn duty(&self, member: &Member) -> Duty {
        let entry = member.entry.as_ref();
        let has_objects = entry.is_some_and(|entry| entry.state != DeliveryState::Left);
        let removes = has_objects && self.policy.spec.on_leave == OnLeave::Remove;
        match self.mode {
            SetMode::Active if member.selected => Duty::Deliver,
            SetMode::Active | SetMode::Deleting if removes => Duty::Withdraw,
            SetMode::Active if has_objects && self.selector_matches_nothing => Duty::Linger,
            SetMode::Active if has_objects => Duty::Leave,
            SetMode::Deleting if entry.is_some() => Duty::Forget,
            _ => Duty::Nothing,
        }
    }

    pub fn offer(&self, member: &Member) -> Option<Offer<'_>> {
        offers::offer(&self.ledger, self.policy.rules.as_ref(), member)
    }

    /// Whether the cluster waits for neither a window nor a slot.
    pub fn may_take(&self, target: &TargetId, offer: Offer<'_>) -> bool {
        !offer.awaits_window && (!offer.needs_slot || self.admitted.contains(target))
    }

    /// The roll call that the cluster is to answer, if there is one.
    pub fn roll_call_for(&self, member: &Member) -> Option<Timestamp> {
        let is_called = || {
            let rules = self.policy.rules.as_ref();
            rules.is_some_and(|rules| {
                rules.stage_of(member, &self.ledger) == rules.open_stage(&self.ledger)
            })
        };
        self.roll_call.filter(|_| is_called())
    }

    pub fn permits(&self, target: &TargetId, withdrawal: Withdrawal) -> bool {
        let permits = &self.ledger.permits;
        let name = || withdrawal.permit_name(&self.policy.reach.name_of(target), &self.ledger);
        !permits.is_empty() && permits.contains(&name())
    }

    /// Whether every cluster has to look again, and not only those whose [`Assignment`] has
    /// changed.
    pub fn concerns_every_cluster(&self, previous: &Self) -> bool {
        let has_read_again = self.ledger.current == previous.ledger.current
            && self
                .revisions
                .iter()
                .any(|(id, now)| now.is_ok() && previous.revision(id).is_err());
        has_read_again
            || self.uid != previous.uid
            || self.generation != previous.generation
            || self.mode != previous.mode
            || self.retry != previous.retry
            || self.ledger.windows_ignored_for != previous.ledger.windows_ignored_for
            || self.selector_matches_nothing != previous.selector_matches_nothing
            || self.problem != previous.problem
            || self.dependency_error != previous.dependency_error
    }

    pub fn assignment(&self, target: &TargetId, member: &Member) -> Assignment {
        let withdrawal = if member.selected && self.mode != SetMode::Deleting {
            Withdrawal::Pruning
        } else {
            Withdrawal::Leaving
        };
        let goal = if self.policy.spec.prune {
            self.ledger.goal()
        } else {
            None
        };
        Assignment {
            offer: self
                .offer(member)
                .map(|offer| (offer.record.number, self.may_take(target, offer))),
            goal: goal.map(|goal| goal.number),
            has_permit: self.permits(target, withdrawal),
            roll_call: self.roll_call_for(member),
        }
    }
}
