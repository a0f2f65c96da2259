//! Printing the objects, CRDs and hooks of the AddonSets in files.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use serde_json::Value;

use crate::apply::marks;
use crate::cli::files::Files;
use crate::cli::flags::{RendererFlags, SourceFlags};
use crate::cli::offline::{DescribedCluster, OfflineSets};
use crate::sources::Desired;
use crate::sources::origins::Origins;

#[derive(clap::Args)]
#[command(next_help_heading = "For AddonSets")]
pub struct SetArguments {
    /// A file or directory with AddonSets and their ConfigMaps and Secrets, or - for standard input
    /// [repeatable]
    #[arg(long = "filename", short, value_name = "FILE|DIR|-")]
    #[arg(conflicts_with = "composite")]
    pub filenames: Vec<PathBuf>,
    /// The namespace of the sets and sources that name none
    #[arg(long, short, default_value = "default")]
    namespace: String,
    /// A file with the Cluster or ProviderConfig that templates read
    #[arg(long, value_name = "FILE")]
    cluster: Option<PathBuf>,
    /// The cluster's version of Kubernetes [default: Helm's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that the cluster has beside the built-in ones, as GROUP/VERSION or GROUP/VERSION/KIND
    /// [repeatable]
    #[arg(long, value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,
    #[command(flatten)]
    renderer: RendererFlags,
    #[command(flatten)]
    pub sources: SourceFlags,
}

#[tokio::main]
pub async fn run(arguments: SetArguments) -> anyhow::Result<()> {
    let files = Files::of(arguments.filenames).read()?;
    let offline = OfflineSets::read(&files, &arguments.namespace)?;
    ensure!(!offline.sets.is_empty(), "the input has no AddonSet");
    let mut cluster = DescribedCluster {
        kube_version: arguments.kube_version.unwrap_or_default(),
        api_versions: arguments.api_versions,
        ..DescribedCluster::default()
    };
    if let Some(path) = &arguments.cluster {
        cluster.document = super::lookup::read_one(path, "Cluster")?;
    }
    let origins = Origins {
        rules: arguments.sources.into(),
        renderer: arguments.renderer.into(),
    };

    let mut objects = Vec::new();
    for set in &offline.sets {
        let render = async {
            offline
                .render(&offline.fetch(set, &origins).await?, &origins, &cluster)
                .await
        };
        let desired = render.await;
        let desired = desired.with_context(|| format!("the set {}", set.key()))?;
        for release in desired
            .releases
            .iter()
            .filter(|it| !it.lookups().is_empty())
        {
            eprintln!(
                "warning: {} uses lookup, which finds nothing here",
                release.source
            );
        }
        objects.extend(printed(&desired));
    }
    crate::cli::print_yaml(&objects)
}

/// A chart's objects are as it writes them, so that they can be compared with Helm's.
fn printed(desired: &Desired) -> Vec<Value> {
    let mut objects = Vec::new();
    for source in &desired.sources {
        if let Some(release) = desired.releases.iter().find(|it| it.source == *source) {
            objects.extend_from_slice(release.as_written());
            continue;
        }
        let own = desired.objects.iter().filter(|it| it.source == *source);
        objects.extend(own.map(|it| marks::without(it.manifest.object())));
    }
    objects
}
