//! The AddonSet for a HelmChartProxy, and whether it leaves every cluster as it is.

use std::collections::{BTreeSet, HashMap};

use anyhow::{Context, ensure};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};

use super::values_template;
use crate::api::TargetId;
use crate::api::outfitter::addon_source::is_exact_version;
use crate::api::selector::LabelSelector;
use crate::payload::query::RenderingBudget;
use crate::payload::{self, Adopted, Expressions, Sensitivity, SetBudget};
use crate::targets::{Candidate, Target};

#[derive(Deserialize)]
pub struct ChartProxy {
    pub metadata: ObjectMeta,
    spec: ProxySpec,
}

/// What the provider has installed on one cluster.
#[derive(Deserialize)]
pub struct ReleaseProxy {
    metadata: ObjectMeta,
    spec: ProxySpec,
    #[serde(default)]
    status: Value,
}

/// The fields of both kinds.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ProxySpec {
    cluster_selector: LabelSelector,
    cluster_ref: Value,
    #[serde(rename = "repoURL")]
    repo_url: String,
    chart_name: String,
    version: String,
    release_name: String,
    namespace: String,
    values_template: String,
    values: String,
    reconcile_strategy: String,
    options: Value,
    credentials: Value,
    tls_config: Value,
}

/// The options that become a field, and those whose effect an AddonSet always has.
const COVERED_OPTIONS: [&str; 8] = [
    "atomic",
    "disableHooks",
    "skipCRDs",
    "timeout",
    "wait",
    "waitForJobs",
    "takeOwnership",
    "install.createNamespace",
];

impl ProxySpec {
    fn release_namespace(&self) -> &str {
        if self.namespace.is_empty() {
            "default"
        } else {
            &self.namespace
        }
    }
}

impl ChartProxy {
    pub fn options_without_counterpart(&self) -> Vec<String> {
        let mut options =
            differing_paths(&self.spec.options, &json!({"upgrade": {"maxHistory": 10}}));
        options.retain(|path| {
            let value = self
                .spec
                .options
                .pointer(&format!("/{}", path.replace('.', "/")));
            value.is_some_and(|it| it != false) && !COVERED_OPTIONS.contains(&path.as_str())
        });
        let mut paths: Vec<_> = options
            .iter()
            .map(|path| format!("options.{path}"))
            .collect();
        if self.spec.tls_config["insecureSkipTLSVerify"] == true {
            paths.push("tlsConfig.insecureSkipTLSVerify".into());
        }
        paths
    }
}

pub struct Conversion<'a> {
    proxy: &'a ProxySpec,
    credentials: Option<&'a str>,
    /// With their expressions.
    values: Value,
    expressions: Expressions,
    compiled: Adopted,
}

impl<'a> Conversion<'a> {
    /// `values` is a file that stands for the proxy's `valuesTemplate`.
    pub fn new(
        proxy: &'a ChartProxy,
        values: Option<&[u8]>,
        credentials: Option<&'a str>,
    ) -> anyhow::Result<Self> {
        let proxy = &proxy.spec;
        proxy
            .cluster_selector
            .validate()
            .context("an AddonSet cannot have this clusterSelector")?;
        ensure!(
            is_exact_version(&proxy.version),
            "the proxy does not say which version its clusters have; set spec.version to an exact one"
        );
        ensure!(
            credentials.is_some()
                || (proxy.credentials.is_null() && proxy.tls_config["caSecret"].is_null()),
            "the proxy has a login or a CA; put them in a Secret with the label \
             outfitter.dev/credentials=true, and name it with --credentials"
        );
        let values = match values {
            Some(file) => values_template::read_values(file).context("--values")?,
            None => values_template::convert(&proxy.values_template)
                .context("valuesTemplate cannot be converted, so give the values with --values")?,
        };
        let mut expressions = Expressions::default();
        let named = json!({"kind": "the values of", "metadata": {"name": proxy.chart_name}, "values": values});
        let compiled = expressions.adopt(named, Sensitivity::Public, &mut SetBudget::default())?;
        Ok(Self {
            proxy,
            credentials,
            values,
            expressions,
            compiled,
        })
    }

    /// Without a name in the proxy, the provider has made one up for each cluster.
    fn release_name<'r>(&'r self, releases: &'r [ReleaseProxy]) -> &'r str {
        let made_up = releases.iter().map(|release| &release.spec.release_name);
        let mut names = [&self.proxy.release_name].into_iter().chain(made_up);
        names
            .find(|name| !name.is_empty())
            .unwrap_or(&self.proxy.chart_name)
    }

    pub fn spec(&self, releases: &[ReleaseProxy]) -> anyhow::Result<Value> {
        let Self { proxy, values, .. } = self;
        let mut source = json!({
            "kind": "Chart",
            "name": "chart",
            "url": proxy.repo_url,
            "chart": proxy.chart_name,
            "version": proxy.version,
            "template": true,
            "release": {
                "name": self.release_name(releases),
                "namespace": proxy.release_namespace(),
                // As text, a null survives `kubectl apply`.
                "values": payload::to_yaml(values)?,
                "skipHooks": proxy.options["disableHooks"] == true,
                "skipCrds": proxy.options["skipCRDs"] == true,
            },
        });
        if let Some(secret) = self.credentials {
            source["secretName"] = secret.into();
        }
        let mut spec = json!({
            "clusterSelector": proxy.cluster_selector,
            "resources": [source],
            "takeOver": true,
        });
        if proxy.reconcile_strategy == "InstallOnce" {
            spec["strategy"] = "ApplyOnce".into();
        } else {
            spec["prune"] = true.into();
            spec["onLeave"] = "Remove".into();
        }
        if let Some(timeout) = proxy.options.get("timeout") {
            spec["health"] = json!({"timeout": timeout});
        }
        if proxy.options["atomic"] == true {
            spec["rollout"] = json!({"onFailure": "Rollback"});
        }
        Ok(spec)
    }

    /// A line for each target that the set would not leave as it is. None quotes a value.
    pub fn differences(&self, releases: &[ReleaseProxy], targets: &[Candidate]) -> Vec<String> {
        let name = self.release_name(releases);
        let mut by_cluster: HashMap<_, _> = releases
            .iter()
            .map(|it| (it.spec.cluster_ref["name"].as_str(), it))
            .collect();
        let mut lines = Vec::new();
        for Candidate { id, target, .. } in targets {
            let release = match id {
                TargetId::Cluster(key) => by_cluster.remove(&Some(key.name.as_str())),
                _ => None,
            };
            match (self.proxy.cluster_selector.matches(&target.labels), release) {
                (true, Some(release)) => {
                    let checked = self.check(release, name, target);
                    lines.extend(checked.err().map(|cause| format!("{id}: {cause:#}")));
                }
                (true, None) => lines.push(format!("{id}: it is selected, and has no release")),
                (false, Some(_)) => {
                    lines.push(format!("{id}: it has a release, and is not selected"));
                }
                (false, None) => {}
            }
        }
        lines
    }

    fn check(&self, release: &ReleaseProxy, name: &str, cluster: &Target) -> anyhow::Result<()> {
        let (installed, proxy) = (&release.spec, self.proxy);
        ensure!(
            release.status["status"] == "deployed"
                && release.status["observedGeneration"].as_i64() == release.metadata.generation,
            "its release is not deployed as its HelmReleaseProxy says"
        );
        for (what, has, gets) in [
            (
                "chart",
                installed.chart_name.as_str(),
                proxy.chart_name.as_str(),
            ),
            ("version", &installed.version, &proxy.version),
            ("release name", &installed.release_name, name),
            (
                "namespace",
                installed.release_namespace(),
                proxy.release_namespace(),
            ),
        ] {
            ensure!(
                has == gets,
                "it has the {what} {has:?}, and would get {gets:?}"
            );
        }
        let has = values_template::read_values(installed.values.as_bytes())?;
        let paths = differing_paths(&has, &self.values_for(cluster)?);
        ensure!(
            paths.is_empty(),
            "its values would differ at {}; give others with --values",
            paths.join(", ")
        );
        Ok(())
    }

    fn values_for(&self, cluster: &Target) -> anyhow::Result<Value> {
        let Adopted::Templated(template) = &self.compiled else {
            return Ok(self.values.clone());
        };
        let (cost, size) = (&mut RenderingBudget::start(), &mut SetBudget::default());
        let inputs = self.expressions.evaluate(
            &serde_json::from_str(&cluster.document)?,
            &Value::Null,
            cost,
            size,
        )?;
        Ok(self.expressions.fill(template, &inputs)?["values"].take())
    }
}

/// The dotted paths of the innermost fields in which two maps differ. A null is a value.
fn differing_paths(one: &Value, other: &Value) -> Vec<String> {
    let keys = [one, other]
        .into_iter()
        .filter_map(Value::as_object)
        .flat_map(|map| map.keys());
    let mut paths = Vec::new();
    for key in keys.collect::<BTreeSet<_>>() {
        if one.get(key) != other.get(key) {
            let within = differing_paths(&one[key], &other[key]);
            paths.extend(within.is_empty().then(|| key.clone()));
            paths.extend(within.iter().map(|path| format!("{key}.{path}")));
        }
    }
    paths
}
