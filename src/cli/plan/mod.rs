//! `outfitter plan`
//!
//! `input` reads the files, and `namespace` lays them over what the hub has. `forecast` then runs
//! the daemon's planner and executor against each cluster, by dry run. `report` folds the results,
//! and shows each `diff` once for all the clusters that have it.

pub(super) mod diff;
mod forecast;
mod input;
mod namespace;
mod report;
mod surroundings;
mod text;

use std::collections::BTreeMap;

use anyhow::bail;
use futures::StreamExt;

use self::namespace::PlannedNamespace;
use self::report::PlanReport;
use self::text::{Length, Palette};
use super::files::Files;
use super::flags::{AccessFlags, RendererFlags, SourceFlags, TenancyFlags};
use super::hub::HubFlags;
use super::reader::HubReader;
use crate::api::Key;
use crate::client::Gate;
use crate::sources::origins::Origins;
use crate::targets::Sessions;

/// How many clusters are asked at once.
const CLUSTERS_AT_ONCE: usize = 32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum PlanFormat {
    /// Every line of every diff, and every cluster's name
    Wide,
    Json,
}

#[derive(clap::Args)]
#[command(mut_arg("filenames", |files| files.required(false).required_unless_present("delete")))]
pub struct PlanArguments {
    #[command(flatten)]
    files: Option<Files>,
    /// Show what deleting this AddonSet would do [repeatable]
    #[arg(long, value_name = "NAME")]
    delete: Vec<String>,
    /// Print only the counts of each set
    #[arg(long, conflicts_with = "output")]
    summary: bool,
    /// The namespace of the sets and sources that name none [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The field manager that will apply the files, whose fields go if the files lack them
    /// [default: whichever of kubectl, Helm, Flux and Argo CD has last applied each object]
    #[arg(long, value_name = "NAME")]
    field_manager: Option<String>,
    /// The form of the output [default: text, with long diffs and lists cut short]
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<PlanFormat>,
    #[command(flatten)]
    hub: HubFlags,
    #[command(flatten)]
    access: AccessFlags,
    #[command(flatten)]
    tenancy: TenancyFlags,
    #[command(flatten)]
    renderer: RendererFlags,
    #[command(flatten)]
    sources: SourceFlags,
}

/// Returns whether nothing would change.
#[tokio::main]
pub async fn run(arguments: PlanArguments) -> anyhow::Result<bool> {
    let files = arguments.files.as_ref().map(Files::read).transpose()?;
    let reader = HubReader::connect(&arguments.hub).await?;
    let default_namespace = reader.namespace(arguments.namespace.as_ref());
    let origins = Origins {
        rules: arguments.sources.into(),
        renderer: arguments.renderer.into(),
    };
    let tenancy = arguments.tenancy.into();
    let mut namespaces = Vec::new();
    let manager = arguments.field_manager.as_deref();
    let mut inputs = match &files {
        Some(files) => input::by_namespace(files, default_namespace, &reader, manager).await?,
        None => BTreeMap::new(),
    };
    for name in &arguments.delete {
        let input = inputs.entry(default_namespace.into()).or_default();
        input.deleted.insert(Key::new(default_namespace, name));
    }
    for (name, input) in inputs {
        namespaces.push(PlannedNamespace::read(&reader, &origins, &tenancy, &name, &input).await?);
    }

    // The write gate treats a dry run as a write, so it must be open. `Executor::dry_run` is what
    // keeps the clusters unchanged.
    let sessions = Sessions::new(arguments.access.into_policy()?, Gate::default());
    let mut forecasts = Vec::new();
    for namespace in &namespaces {
        let clusters = namespace.affected_clusters();
        forecasts.extend(clusters.map(|cluster| {
            forecast::of(&reader, &sessions, &origins.renderer, namespace, cluster)
        }));
    }
    let progress = super::progress_bar(forecasts.len())?;
    let mut report = PlanReport::new(&namespaces);
    let mut forecasts = futures::stream::iter(forecasts).buffer_unordered(CLUSTERS_AT_ONCE);
    while let Some(forecast) = forecasts.next().await {
        report.add(forecast);
        progress.inc(1);
    }
    drop(progress);

    let palette = if super::wants_colour() {
        Palette::Coloured
    } else {
        Palette::Plain
    };
    super::print(&match arguments.output {
        Some(PlanFormat::Json) => format!("{:#}\n", report.json()),
        Some(PlanFormat::Wide) => text::render(&report, Length::Full, palette),
        None if arguments.summary => text::render(&report, Length::Counts, palette),
        None => text::render(&report, Length::Abridged, palette),
    })?;
    if report.has_errors() {
        bail!("applying this would fail for some objects; see the errors in the plan");
    }
    if report.tried == 0 && !report.unreachable.is_empty() {
        bail!("no cluster could be asked");
    }
    Ok(!report.has_changes())
}
