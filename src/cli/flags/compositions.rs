//! The flags for compositions, and for the KCL function that `outfitter render` runs too.

use std::path::PathBuf;

use anyhow::ensure;

use crate::controllers::compositions::CompositionOptions;
use crate::functions::KclOptions;

#[derive(clap::Args)]
#[command(next_help_heading = "Compositions")]
pub struct CompositionFlags {
    /// Serve XRDs, claims and composites. Leave this off where Crossplane runs
    #[arg(long, conflicts_with = "namespace")]
    enable_compositions: bool,
    /// Sync claims with their composites by merge patches, under which a removed field stays
    #[arg(long)]
    no_enable_ssa_claims: bool,
    #[command(flatten)]
    kcl: KclFlags,
}

impl CompositionFlags {
    /// `None` if compositions are not to be served.
    pub fn into_options(self) -> Option<CompositionOptions> {
        if !self.enable_compositions {
            return None;
        }
        Some(CompositionOptions {
            server_side_claims: !self.no_enable_ssa_claims,
            functions: self.kcl.into(),
        })
    }
}

#[derive(Clone, clap::Args)]
pub struct KclFlags {
    /// A Python that has the package kcl-lib [default: the one that `make kcl` installs]
    #[arg(long, value_name = "FILE")]
    kcl_python: Option<PathBuf>,
    /// The only directory from which KCL programs may read, for local sources and dependencies
    #[arg(long, value_name = "DIR", value_parser = module_directory)]
    pub kcl_modules: Option<PathBuf>,
}

fn module_directory(path: &str) -> anyhow::Result<PathBuf> {
    let path = std::fs::canonicalize(path)?;
    // Allowing the root would let programs read everything, /proc and the daemon's token too.
    ensure!(
        path.is_dir() && path.parent().is_some() && !path.starts_with("/proc"),
        "it must be a directory of its own"
    );
    Ok(path)
}

impl From<KclFlags> for KclOptions {
    fn from(flags: KclFlags) -> Self {
        Self {
            kcl_python: flags.kcl_python,
            kcl_modules: flags.kcl_modules,
        }
    }
}
