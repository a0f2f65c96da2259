//! A set's spec, checked and compiled once for each generation.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use regex::Regex;

use super::rollout::{Membership, RolloutRules, Stage};
use crate::api::outfitter::addon_set::{self, AddonSetSpec, CheckSpec, POINTER, Rollout, Strategy};
use crate::api::outfitter::addon_source::{DNS_LABEL, Misfit, SourceSpec};
use crate::api::outfitter::addon_values::{IDENTIFIER, ValueOrigin, ValueSource};
use crate::api::selector::SelectorError;
use crate::api::units::{CountOrPercent, UnitError};
use crate::api::window::{self, Closed, WindowError, Windows};
use crate::api::{Account, Key, Kind};
use crate::apply::health::{self, HealthCheck};
use crate::apply::{Detail, Particulars};
use crate::client::prometheus;
use crate::payload::query::{Query, QueryError};
use crate::payload::{Identity, Manifest, TemplateError};
use crate::sources::origins::{Origin, OriginError};
use crate::sources::{ValueError, ValueSources};
use crate::targets::{Reach, Target, Tenancy};

/// Used while `health.timeout` is not valid.
const FALLBACK_TIMEOUT: Duration = Duration::from_mins(5);

/// A field of the spec that cannot be used.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("spec.{field}: {problem}")]
pub struct SpecError {
    field: String,
    problem: FieldProblem,
}

impl SpecError {
    /// For example `rollout`, for an error in `rollout.stages[0].soak`.
    pub fn top_level_field(&self) -> &str {
        self.field.split(['.', '[']).next().unwrap_or_default()
    }
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum FieldProblem {
    #[error(transparent)]
    Selector(#[from] SelectorError),
    #[error(transparent)]
    Unit(#[from] UnitError),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error("{0:?} is no JSON pointer such as /spec/replicas")]
    NotAPointer(String),
    #[error("{0} says which object it is, or whose, and cannot be ignored")]
    IdentifyingField(String),
    #[error(transparent)]
    Origin(#[from] OriginError),
    #[error("a source from outside the hub needs a DNS label that no other source has")]
    SourceName,
    #[error("an earlier source is the release {0} too")]
    SameRelease(Key),
    #[error("every stage needs a name of its own")]
    DuplicateStage,
    #[error("a stage needs either a selector or a size")]
    Membership,
    #[error("the query is empty, or its brackets or quotes are not paired")]
    UnbalancedGate,
    #[error(transparent)]
    Window(#[from] WindowError),
    #[error(transparent)]
    Template(#[from] TemplateError),
    #[error("`as` needs a name of letters, digits and underscores that no other entry has")]
    ValueAlias,
    #[error("a value from the Hub is a ConfigMap or Secret, and has no namespace")]
    HubValue,
    #[error("a value from the Workload needs an apiVersion")]
    WorkloadValue,
}

pub struct Policy {
    pub spec: AddonSetSpec,
    pub reach: Reach,
    pub actor: Arc<Actor>,
    pub timeout: Duration,
    pub checks: Vec<KindCheck>,
    pub rules: Option<RolloutRules>,
    windows: Windows,
    pub values: Result<Arc<ValueSources>, ValueError>,
    /// What the CRD's validation cannot see, or an older CRD has let through. While there is any,
    /// the set takes no new revision.
    pub problems: Vec<SpecError>,
}

/// Who a set is on its clusters. Sets that are the same there share their watches.
#[derive(PartialEq, Eq, Hash)]
pub struct Actor {
    pub namespace: String,
    pub account: Option<Account>,
}

/// An entry of `health.checks`.
pub struct KindCheck {
    pub api_version: String,
    pub kind: String,
    /// `None` if it does not compile. The health of the kind's objects is then unknown.
    pub compiled: Option<Arc<HealthCheck>>,
}

impl Policy {
    /// This blocks.
    pub fn new(set: Key, spec: AddonSetSpec, tenancy: &Tenancy) -> Self {
        let mut checker = SpecChecker::default();
        checker.check("clusterSelector", spec.cluster_selector.validate());
        if let Some(selector) = &spec.namespace_selector {
            checker.check("namespaceSelector", selector.validate_terms());
        }
        let timeout = match &spec.health {
            Some(health) => health.timeout.duration(),
            None => addon_set::default_timeout().duration(),
        };
        let timeout = checker
            .check("health.timeout", timeout)
            .unwrap_or(FALLBACK_TIMEOUT);
        let written = spec.health.iter().flat_map(|health| &health.checks);
        let checks = written
            .enumerate()
            .map(|(index, check)| checker.compile(index, check))
            .collect();
        checker.sources(&spec.resources);
        let rules = spec
            .rollout
            .as_ref()
            .map(|rollout| checker.rules(rollout, &set));
        for path in spec.ignore.iter().flat_map(|rule| &rule.paths) {
            checker.check("ignore", validate_pointer(path));
        }
        let windows = window::of_list(spec.windows.iter().map(String::as_str));
        checker.check("windows", windows.clone());
        checker.values(&spec.values_from);
        let values = ValueSources::compile(&spec.values_from).map(Arc::new);
        checker.check("valuesFrom", values.clone());
        let actor = Actor {
            account: tenancy.account(&set.namespace, spec.service_account_name.as_deref()),
            namespace: set.namespace.clone(),
        };
        Self {
            reach: Reach::of_addon_set(set, &spec, tenancy),
            actor: actor.into(),
            spec,
            timeout,
            checks,
            rules,
            windows,
            values: values.map_err(Into::into),
            problems: checker.errors,
        }
    }

    /// Whether it has a `namespaceSelector` where the operator permits none.
    pub fn overreaches(&self) -> bool {
        self.spec.namespace_selector.is_some() && !self.reach.is_fleet_set()
    }

    pub fn account(&self) -> Option<&Account> {
        self.actor.account.as_ref()
    }

    /// `None` if the cluster is inside the set's windows and its own.
    pub fn closed(&self, target: &Target, now: Timestamp) -> Option<Closed> {
        Closed::at(now, [&self.windows, &target.windows])
    }

    /// The user's check for a kind, in whatever version.
    pub fn check(&self, api_version: &str, kind: &str) -> Option<&KindCheck> {
        let group = Kind::group_of(api_version);
        let checks = &self.checks;
        checks
            .iter()
            .find(|check| check.kind == kind && Kind::group_of(&check.api_version) == group)
    }

    /// How much the set must see of its objects of a kind, for their health and their drift. `None`
    /// if nothing about them matters once they have been sent.
    pub fn watched_detail(&self, api_version: &str, kind: &str) -> Option<Detail> {
        if health::has_rule(api_version, kind) || self.check(api_version, kind).is_some() {
            return Some(Detail::Whole);
        }
        let is_enforced = self.spec.strategy == Strategy::Enforce;
        is_enforced.then(|| Particulars::detail_of_drift(api_version, kind))
    }

    /// JSON pointers to the fields of this object that are set on creation only.
    pub fn ignored(&self, manifest: &Manifest) -> Vec<String> {
        let mut pointers = Vec::new();
        for path in self.ignored_paths(&manifest.identity) {
            if matches!(path, "/metadata/labels" | "/metadata/annotations") {
                pointers.extend(keys_but_marks(manifest, path));
            } else if validate_pointer(path).is_ok() {
                pointers.push(path.into());
            }
        }
        // A custom kind with no status subresource takes the status from the manifest, and its
        // controller then changes it.
        if manifest.sets_custom_status {
            pointers.push("/status".into());
        }
        pointers
    }

    /// The paths of the `ignore` rules that are about this object, as they are written.
    pub fn ignored_paths<'a>(&'a self, object: &'a Identity) -> impl Iterator<Item = &'a str> {
        let rules = self.spec.ignore.iter().filter(|rule| {
            let has_name = (rule.name.as_ref()).is_none_or(|name| *name == object.key.name);
            rule.kind == object.kind && has_name
        });
        rules.flat_map(|rule| &rule.paths).map(String::as_str)
    }
}

/// A pointer to each of the manifest's labels or annotations, but not to the set's own marks.
fn keys_but_marks(manifest: &Manifest, map_pointer: &str) -> Vec<String> {
    let object = manifest.object();
    let Some(map) = object.pointer(map_pointer).and_then(|map| map.as_object()) else {
        return Vec::new();
    };
    let keys = map.keys().filter(|key| !key.starts_with("outfitter.dev/"));
    keys.map(|key| {
        format!(
            "{map_pointer}/{}",
            key.replace('~', "~0").replace('/', "~1")
        )
    })
    .collect()
}

fn validate_pointer(path: &str) -> Result<(), FieldProblem> {
    static VALID: LazyLock<Regex> = crate::pattern!(POINTER);
    if !VALID.is_match(path) {
        return Err(FieldProblem::NotAPointer(path.into()));
    }
    let names_object = matches!(
        path,
        "/apiVersion" | "/kind" | "/metadata" | "/metadata/name" | "/metadata/namespace"
    );
    let is_mark = path.starts_with("/metadata/") && path.contains("/outfitter.dev~1");
    if names_object || is_mark {
        return Err(FieldProblem::IdentifyingField(path.into()));
    }
    Ok(())
}

/// Collects every error of a spec, and not only the first.
#[derive(Default)]
struct SpecChecker {
    errors: Vec<SpecError>,
}

impl SpecChecker {
    fn check<T>(&mut self, field: &str, result: Result<T, impl Into<FieldProblem>>) -> Option<T> {
        result
            .map_err(|problem| self.report(field, problem.into()))
            .ok()
    }

    fn report(&mut self, field: &str, problem: FieldProblem) {
        self.errors.push(SpecError {
            field: field.into(),
            problem,
        });
    }

    fn sources(&mut self, resources: &[SourceSpec]) {
        static LABEL: LazyLock<Regex> = crate::pattern!(DNS_LABEL);
        for (index, resource) in resources.iter().enumerate() {
            let field = format!("resources[{index}]");
            let misfits = resource.misfits();
            let origin = Origin::of(resource).filter(|_| misfits.is_empty());
            for misfit in misfits {
                self.report(&field, misfit.into());
            }
            let release = resource.release_key();
            let mut charts = resources[..index].iter().filter(|it| it.is_chart());
            if resource.is_chart() && charts.any(|it| it.release_key() == release) {
                self.report(&field, FieldProblem::SameRelease(release));
            }
            let Some(origin) = origin else {
                continue;
            };
            self.check(&field, origin);
            let name = &resource.name;
            let namesakes = resources.iter().filter(|other| other.name == *name);
            if name.len() > 63 || !LABEL.is_match(name) || namesakes.count() > 1 {
                self.report(&format!("{field}.name"), FieldProblem::SourceName);
            }
        }
    }

    fn values(&mut self, entries: &[ValueSource]) {
        static ALIAS: LazyLock<Regex> = crate::pattern!(IDENTIFIER);
        for (index, entry) in entries.iter().enumerate() {
            let is_taken = entries[..index].iter().any(|it| it.alias == entry.alias);
            let is_on_hub = entry.hub_kind().is_some() && entry.namespace.is_none();
            let problem = match entry.from {
                _ if is_taken || !ALIAS.is_match(&entry.alias) => FieldProblem::ValueAlias,
                ValueOrigin::Hub if !is_on_hub => FieldProblem::HubValue,
                ValueOrigin::Workload if entry.api_version.is_none() => FieldProblem::WorkloadValue,
                ValueOrigin::Hub | ValueOrigin::Workload => continue,
            };
            self.report(&format!("valuesFrom[{index}]"), problem);
        }
    }

    fn compile(&mut self, index: usize, written: &CheckSpec) -> KindCheck {
        let field = |name: &str| format!("health.checks[{index}].{name}");
        let ready = self.check(&field("ready"), Query::compile(&written.ready));
        let failed = written.failed.as_deref().map(Query::compile).transpose();
        let failed = self.check(&field("failed"), failed);
        KindCheck {
            api_version: written.api_version.clone(),
            kind: written.kind.clone(),
            compiled: ready
                .zip(failed)
                .map(|(ready, failed)| Arc::new(HealthCheck { ready, failed })),
        }
    }

    fn rules(&mut self, rollout: &Rollout, set: &Key) -> RolloutRules {
        self.check("rollout.maxConcurrent", rollout.max_concurrent.validate());
        let mut stages: Vec<Stage> = Vec::new();
        for (index, stage) in rollout.stages.iter().enumerate() {
            let field = |name: &str| format!("rollout.stages[{index}].{name}");
            if stages.iter().any(|earlier| earlier.name == stage.name) {
                self.report(&field("name"), FieldProblem::DuplicateStage);
            }
            let membership = match (stage.selector.clone(), stage.size.clone()) {
                (Some(selector), None) => {
                    self.check(&field("selector"), selector.validate());
                    Membership::Selected(selector)
                }
                (None, Some(size)) => {
                    self.check(&field("size"), size.validate());
                    Membership::Drawn(size)
                }
                (selector, _) => {
                    self.report(&field("selector"), FieldProblem::Membership);
                    selector.map_or(Membership::Drawn(CountOrPercent::ONE), Membership::Selected)
                }
            };
            let is_sound = |gate: &String| !gate.trim().is_empty() && prometheus::is_balanced(gate);
            if !stage.gate.iter().all(is_sound) {
                self.report(&field("gate"), FieldProblem::UnbalancedGate);
            }
            // A stage whose soak cannot be read never passes.
            let soak = self
                .check(&field("soak"), stage.soak.duration())
                .unwrap_or(Duration::MAX);
            stages.push(Stage {
                name: stage.name.clone(),
                membership,
                soak,
                gate: stage.gate.clone(),
                promotion: stage.promotion.unwrap_or_default(),
            });
        }
        RolloutRules {
            namespace: set.namespace.clone(),
            stages,
            max_concurrent: rollout.max_concurrent.clone(),
            max_failures: rollout.max_failures as usize,
            on_failure: rollout.on_failure,
        }
    }
}
