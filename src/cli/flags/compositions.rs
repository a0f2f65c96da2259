//! The flags for compositions, and for the functions that `outfitter render` calls too.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, ensure};
use regex::Regex;

use crate::api::units::Span;
use crate::controllers::compositions::CompositionOptions;
use crate::functions::{CallLimits, DownloadOptions, FunctionOptions, KclOptions, ModuleCache};
use crate::sources::origins::{FetchRules, HostPrefix, Url};

/// The default of KCL's package manager.
const KPM_REGISTRY: &str = "ghcr.io/kcl-lang";

#[derive(clap::Args)]
#[command(next_help_heading = "Compositions")]
pub struct CompositionFlags {
    /// Serve XRDs, claims and composites. Leave this off where Crossplane runs
    #[arg(long, conflicts_with = "namespace")]
    enable_compositions: bool,
    /// Sync claims with their composites by merge patches, under which a removed field stays
    #[arg(long)]
    no_enable_ssa_claims: bool,
    /// Run the packages of Functions that are not built in, as Deployments in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = namespace_name)]
    function_namespace: Option<String>,
    /// How long one call to a function that is not built in may take
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = time_limit)]
    function_timeout: Duration,
    #[command(flatten)]
    functions: FunctionFlags,
}

impl CompositionFlags {
    /// `None` if compositions are not to be served.
    pub fn into_options(self, rules: &FetchRules) -> anyhow::Result<Option<CompositionOptions>> {
        if !self.enable_compositions {
            return Ok(None);
        }
        Ok(Some(CompositionOptions {
            server_side_claims: !self.no_enable_ssa_claims,
            functions: self.functions.into_options(self.function_timeout, rules)?,
            function_namespace: self.function_namespace,
        }))
    }
}

#[derive(Clone, clap::Args)]
pub struct FunctionFlags {
    /// A directory with ca.crt, tls.crt and tls.key, for Functions whose endpoint is https://
    #[arg(long, value_name = "DIR")]
    function_tls_dir: Option<PathBuf>,
    /// How large the response of a function that is not built in may be, in MiB
    #[arg(long, value_name = "N", default_value_t = 4)]
    #[arg(value_parser = clap::value_parser!(u8).range(1..=64))]
    function_response_mib: u8,
    /// A Python that has the package kcl-lib [default: the one that `make kcl` installs]
    #[arg(long, value_name = "FILE")]
    kcl_python: Option<PathBuf>,
    /// A directory from which KCL programs may read, for local sources and dependencies
    #[arg(long, value_name = "DIR", value_parser = module_directory)]
    pub kcl_modules: Option<PathBuf>,
    /// Download KCL modules from below this, by whole segments [repeatable; default: from nowhere]
    #[arg(long, value_name = "HOST/PATH", value_delimiter = ',')]
    kcl_allow_source: Vec<HostPrefix>,
    /// Keep downloaded KCL modules in this directory [default: a temporary one]
    #[arg(long, value_name = "DIR")]
    kcl_cache: Option<PathBuf>,
    /// Where a KCL dependency is that names only a version
    #[arg(long, value_name = "HOST/PATH", default_value = KPM_REGISTRY, value_parser = registry)]
    kcl_default_registry: Url,
}

impl FunctionFlags {
    pub fn into_options(
        self,
        call_time: Duration,
        rules: &FetchRules,
    ) -> anyhow::Result<FunctionOptions> {
        let mut downloads = None;
        if !self.kcl_allow_source.is_empty() {
            let cache = match &self.kcl_cache {
                Some(directory) => ModuleCache::within(directory),
                None => ModuleCache::temporary(),
            };
            let cache = cache.context("cannot make a folder for KCL modules; see --kcl-cache")?;
            downloads = Some(DownloadOptions {
                allowed: self.kcl_allow_source,
                rules: rules.clone(),
                cache: cache.into(),
            });
        }
        Ok(FunctionOptions {
            kcl: KclOptions {
                python: self.kcl_python,
                modules: self.kcl_modules,
                downloads,
                default_registry: self.kcl_default_registry,
            },
            calls: CallLimits {
                time: call_time,
                response_bytes: usize::from(self.function_response_mib) << 20,
            },
            tls_directory: self.function_tls_dir,
        })
    }
}

fn registry(text: &str) -> anyhow::Result<Url> {
    text.parse::<HostPrefix>()?;
    Ok(Url::parse(&format!(
        "oci://{}",
        text.trim_end_matches('/')
    ))?)
}

pub fn time_limit(text: &str) -> anyhow::Result<Duration> {
    let limit = Span::new(text).duration()?;
    ensure!(
        !limit.is_zero() && limit <= Duration::from_hours(24),
        "it must be more than 0s, and at most 24h"
    );
    Ok(limit)
}

fn namespace_name(name: &str) -> anyhow::Result<String> {
    static VALID: LazyLock<Regex> = crate::pattern!("^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$");
    ensure!(VALID.is_match(name), "it is no namespace's name");
    Ok(name.into())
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
