//! `outfitter plan`
//!
//! `world` lays the files over what the hub has, `forecast` tries each cluster by dry run, and `report` folds the
//! results, with each `diff` once.

mod diff;
mod forecast;
mod report;
mod world;

use std::collections::BTreeMap;

use anyhow::{anyhow, bail, ensure};
use futures::StreamExt;

use self::report::Report;
use self::world::{Local, World};
use super::files::Files;
use super::flags::ExecFlags;
use super::hub::HubFlags;
use super::reader::HubReader;
use crate::api::Key;
use crate::client::Gate;
use crate::payload;
use crate::targets::Sessions;

/// How many clusters are asked at once.
const AT_ONCE: usize = 32;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Output {
    /// Every line of every diff, and every cluster's name
    Wide,
    Json,
}

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The namespace of the sets and sources that name none [default: the context's]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The form of the output [default: text, with long diffs and lists cut short]
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Output>,
    #[command(flatten)]
    hub: HubFlags,
    #[command(flatten)]
    exec: ExecFlags,
}

/// Says whether nothing would change.
#[tokio::main]
pub async fn run(arguments: Arguments) -> anyhow::Result<bool> {
    let (files, reader) = (
        arguments.files.read()?,
        HubReader::connect(&arguments.hub).await?,
    );
    let namespace = reader.namespace(arguments.namespace.as_ref());
    let errors = super::lint::errors(&files, namespace);
    ensure!(
        errors.is_empty(),
        "the files cannot be applied\n{}",
        errors.trim_end()
    );
    let mut locals: BTreeMap<String, Local> = BTreeMap::new();
    for file in &files {
        for (_, manifest) in
            payload::read(&file.bytes).map_err(|error| anyhow!("{}: {error}", file.name))?
        {
            let object = manifest.object();
            let key = Key::new(
                object["metadata"]["namespace"]
                    .as_str()
                    .unwrap_or(namespace),
                &manifest.identity.key.name,
            );
            if !locals.entry(key.namespace.clone()).or_default().take(
                &key,
                &manifest.identity,
                object,
            )? {
                eprintln!(
                    "warning: {} {} is neither a set nor a source, and is left out",
                    manifest.identity.kind, key.name
                );
            }
        }
    }
    locals.retain(|_, local| !local.is_empty());
    ensure!(
        !locals.is_empty(),
        "the input has no set and no source; `outfitter pack` makes them from manifests"
    );

    let mut worlds = Vec::new();
    for (namespace, local) in &locals {
        worlds.push(World::read(&reader, namespace, local).await?);
    }
    // Dry runs are writes to a gate.
    let sessions = Sessions::new(arguments.exec.into(), Gate::default());
    let visits: Vec<_> = worlds
        .iter()
        .flat_map(|world| world.concerned().map(move |place| (world, place)))
        .collect();
    let (bar, mut report) = (super::progress_bar(visits.len())?, Report::new(&worlds));
    let forecasts = visits
        .into_iter()
        .map(|(world, place)| forecast::of(&reader, &sessions, world, place));
    let mut forecasts = futures::stream::iter(forecasts).buffer_unordered(AT_ONCE);
    while let Some(forecast) = forecasts.next().await {
        report.add(forecast);
        bar.inc(1);
    }
    drop(bar);

    super::print(&match arguments.output {
        Some(Output::Json) => format!("{:#}\n", report.json()),
        output => report.text(output.is_some(), super::wants_colour()),
    })?;
    if let Some(problem) = report.problem() {
        bail!("{problem}");
    }
    Ok(!report.has_changes())
}
