//! The client of `outfitter-render`, the Go program in the folder `renderer`, which links Helm's
//! engine and kustomize.
//!
//! The program reads no file and asks no cluster. What a chart needs to know goes in with the
//! [`ChartRequest`], and what it wants to look up comes back as [`ChartOutput::Asks`].

mod chart;
mod error;
mod program;
mod protocol;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::hash::Hash;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::chart::{
    ChartInfo, ChartOutput, ChartRequest, Generated, Lookup, LookupAnswer, Release, RenderedChart,
    RenderedFile,
};
pub use self::error::RenderError;
use self::program::{POOL_LIMITS, Program};
use self::protocol::{Reply, Request};
use crate::payload::Sensitivity;
use crate::runtime::Priority;
use crate::runtime::processes::Pool;

/// A cheap handle on the pool of workers.
#[derive(Clone)]
pub struct Renderer(Arc<Pool<Program>>);

impl Renderer {
    /// With `None`, the program is looked for whenever a worker starts: beside the running binary,
    /// then where `make renderer` puts it, then on the `PATH`.
    pub fn new(program: Option<PathBuf>) -> Self {
        Self(Arc::new(Pool::new(Program::new(program), POOL_LIMITS)))
    }

    pub async fn render_chart(
        &self,
        request: &ChartRequest<'_>,
        priority: Priority,
    ) -> Result<ChartOutput, RenderError> {
        self.ask(request.archive, &Request::RenderChart(request), priority)
            .await
    }

    /// Fails for a broken archive, one past the limits, a library chart and missing dependencies.
    pub async fn inspect_chart(&self, archive: &[u8]) -> Result<ChartInfo, RenderError> {
        let request = Request::InspectChart { archive };
        self.ask(archive, &request, Priority::Normal).await
    }

    /// Those of a chart's `paths` that Helm leaves out, given the `rules` of its `.helmignore`.
    pub async fn ignored(
        &self,
        rules: &[u8],
        paths: &[&String],
    ) -> Result<Vec<String>, RenderError> {
        let request = Request::Ignored { rules, paths };
        self.ask(rules, &request, Priority::Normal).await
    }

    /// Builds the kustomization in `folder` to YAML. The keys of `files` are paths from the root.
    pub async fn build_kustomization(
        &self,
        files: &BTreeMap<String, Vec<u8>>,
        folder: &str,
    ) -> Result<String, RenderError> {
        let request = Request::BuildKustomization { files, folder };
        self.ask(files, &request, Priority::Normal).await
    }

    /// Applies patches, each with a `patch` and a `target` as in a kustomization. The manifests
    /// keep their order, and those that a patch deletes are left out. Without manifests, this
    /// checks the patches.
    pub async fn patch(
        &self,
        manifests: &[Value],
        patches: &[Value],
        sensitivity: Sensitivity,
    ) -> Result<Vec<Value>, RenderError> {
        let request = Request::Patch {
            manifests,
            patches,
            sensitivity,
        };
        self.ask(patches, &request, Priority::Normal).await
    }

    /// The highest candidate that matches a range in Helm's syntax, spelled as it was given. An
    /// invalid range is an error, also without candidates.
    pub async fn pick_version(
        &self,
        range: &str,
        candidates: &[String],
    ) -> Result<Option<String>, RenderError> {
        let request = Request::PickVersion { range, candidates };
        self.ask(range, &request, Priority::Normal).await
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        program: &(impl Hash + ?Sized),
        request: &Request<'_>,
        priority: Priority,
    ) -> Result<T, RenderError> {
        match self.0.ask(program, request, priority).await? {
            Reply::Result(result) => Ok(result),
            Reply::Error(message) => Err(RenderError::Invalid(message)),
        }
    }
}
