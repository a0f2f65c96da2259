//! A set's spec, checked and compiled once for each generation.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use regex::Regex;

use super::rollout::{RolloutRules, Stage};
use crate::api::Kind;
use crate::api::outfitter::addon_set::{self, AddonSetSpec, POINTER, Rollout};
use crate::api::selector::Labels;
use crate::apply::health::HealthCheck;
use crate::payload::Manifest;
use crate::payload::query::Query;

pub struct Policy {
    pub spec: AddonSetSpec,
    pub timeout: Duration,
    pub checks: Vec<KindCheck>,
    pub rules: Option<RolloutRules>,
    /// What admission cannot see, or an older CRD has let through. While there is any, no new revision is taken.
    pub problems: Vec<String>,
    has_valid_selector: bool,
}

pub struct KindCheck {
    pub api_version: String,
    pub kind: String,
    /// `None` if it does not compile, and then the kind's health is unknown.
    pub check: Option<Arc<HealthCheck>>,
}

impl Policy {
    /// It blocks.
    pub fn new(spec: AddonSetSpec) -> Self {
        let mut problems = Problems::default();
        let has_valid_selector = problems
            .take("clusterSelector", spec.cluster_selector.validate())
            .is_some();
        let timeout = spec
            .health
            .as_ref()
            .map_or_else(addon_set::default_timeout, |health| health.timeout.clone());
        let timeout = problems
            .take("health.timeout", timeout.duration())
            .unwrap_or(Duration::from_mins(5));
        let written = spec.health.iter().flat_map(|health| &health.checks);
        let checks = written
            .enumerate()
            .map(|(index, check)| problems.compile(index, check))
            .collect();
        let rules = spec.rollout.as_ref().map(|rollout| problems.rules(rollout));
        for path in spec.ignore.iter().flat_map(|rule| &rule.paths) {
            problems.take("ignore", validate_pointer(path));
        }
        Self {
            spec,
            timeout,
            checks,
            rules,
            problems: problems.0,
            has_valid_selector,
        }
    }

    pub fn selects(&self, labels: &Labels) -> bool {
        self.has_valid_selector && self.spec.cluster_selector.matches(labels)
    }

    pub fn stage(&self, labels: &Labels) -> usize {
        self.rules
            .as_ref()
            .map_or(0, |rules| rules.stage_of(labels))
    }

    pub fn check(&self, api_version: &str, kind: &str) -> Option<&KindCheck> {
        self.checks.iter().find(|it| {
            it.kind == kind && Kind::group_of(&it.api_version) == Kind::group_of(api_version)
        })
    }

    /// The fields of this object that are set on creation only.
    pub fn ignored(&self, manifest: &Manifest) -> Vec<String> {
        let identity = &manifest.identity;
        let rules = self
            .spec
            .ignore
            .iter()
            .filter(|rule| rule.kind == identity.kind);
        let rules = rules.filter(|rule| {
            rule.name
                .as_ref()
                .is_none_or(|name| *name == identity.key.name)
        });
        let mut pointers = Vec::new();
        for path in rules
            .flat_map(|rule| &rule.paths)
            .filter(|path| validate_pointer(path).is_ok())
        {
            // The set's own marks are among the labels and annotations, and must stay its own.
            if matches!(path.as_str(), "/metadata/labels" | "/metadata/annotations") {
                let object = manifest.object();
                let keys = object
                    .pointer(path)
                    .and_then(|map| map.as_object())
                    .into_iter()
                    .flat_map(|map| map.keys());
                let keys = keys.filter(|key| !key.starts_with("outfitter.dev/"));
                pointers.extend(
                    keys.map(|key| format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"))),
                );
            } else {
                pointers.push(path.clone());
            }
        }
        // A custom kind with no status subresource takes a manifest's status, and its controller then changes it.
        pointers.extend(manifest.sets_custom_status.then(|| "/status".into()));
        pointers
    }
}

fn validate_pointer(path: &str) -> Result<(), String> {
    static VALID: LazyLock<Regex> = crate::pattern!(POINTER);
    let is_needed = matches!(
        path,
        "/apiVersion" | "/kind" | "/metadata" | "/metadata/name" | "/metadata/namespace"
    );
    if !VALID.is_match(path) {
        Err(format!(
            "{path:?} is no JSON pointer such as /spec/replicas"
        ))
    } else if is_needed || (path.starts_with("/metadata/") && path.contains("/outfitter.dev~1")) {
        Err(format!(
            "{path} says which object it is, or whose, and cannot be ignored"
        ))
    } else {
        Ok(())
    }
}

#[derive(Default)]
struct Problems(Vec<String>);

impl Problems {
    fn take<T>(&mut self, field: &str, result: Result<T, impl std::fmt::Display>) -> Option<T> {
        result
            .map_err(|problem| self.0.push(format!("spec.{field}: {problem}")))
            .ok()
    }

    fn compile(&mut self, index: usize, written: &addon_set::CheckSpec) -> KindCheck {
        let field = |name: &str| format!("health.checks[{index}].{name}");
        let ready = self.take(&field("ready"), Query::compile(&written.ready));
        let failed = self.take(
            &field("failed"),
            written.failed.as_deref().map(Query::compile).transpose(),
        );
        let check = ready
            .zip(failed)
            .map(|(ready, failed)| Arc::new(HealthCheck { ready, failed }));
        KindCheck {
            api_version: written.api_version.clone(),
            kind: written.kind.clone(),
            check,
        }
    }

    fn rules(&mut self, rollout: &Rollout) -> RolloutRules {
        self.take("rollout.maxConcurrent", rollout.max_concurrent.validate());
        let mut stages: Vec<Stage> = Vec::new();
        for (index, stage) in rollout.stages.iter().enumerate() {
            let field = |name: &str| format!("rollout.stages[{index}].{name}");
            if stages.iter().any(|earlier| earlier.name == stage.name) {
                self.0.push(format!(
                    "spec.{}: every stage needs a name of its own",
                    field("name")
                ));
            }
            self.take(&field("selector"), stage.selector.validate());
            let soak = self
                .take(&field("soak"), stage.soak.duration())
                .unwrap_or(Duration::MAX);
            stages.push(Stage {
                name: stage.name.clone(),
                selector: stage.selector.clone(),
                soak,
            });
        }
        let (max_concurrent, max_failures) = (
            rollout.max_concurrent.clone(),
            rollout.max_failures as usize,
        );
        RolloutRules {
            stages,
            max_concurrent,
            max_failures,
            on_failure: rollout.on_failure,
        }
    }
}
