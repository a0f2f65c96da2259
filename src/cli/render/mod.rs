//! `outfitter render`: prints what an AddonSet would deliver, or what a Composition would compose.
//! It needs no hub.

mod composition;
mod lookup;
mod sets;

#[derive(clap::Args)]
pub struct RenderArguments {
    #[command(flatten)]
    composition: composition::CompositionArguments,
    #[command(flatten)]
    sets: sets::SetArguments,
}

pub fn run(arguments: RenderArguments) -> anyhow::Result<()> {
    if arguments.sets.filenames.is_empty() {
        composition::run(arguments.composition, &arguments.sets.sources.into())
    } else {
        sets::run(arguments.sets)
    }
}
