//! The flag that names the renderer.

use std::path::PathBuf;

use crate::sources::renderer::Renderer;

#[derive(clap::Args)]
pub struct RendererFlags {
    /// The program that renders charts and kustomizations [default: outfitter-render, beside this
    /// program or on the PATH]
    #[arg(long, value_name = "FILE")]
    renderer: Option<PathBuf>,
}

impl From<RendererFlags> for Renderer {
    fn from(flags: RendererFlags) -> Self {
        Self::new(flags.renderer)
    }
}
