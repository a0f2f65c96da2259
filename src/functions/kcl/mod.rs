//! function-kcl, built in.
//!
//! 1. `input` reads the step's `KCLInput`.
//! 2. `modules` finds or downloads the program's files, and `options` builds what the program can read.
//! 3. The real KCL engine runs it in one of the `workers`, which are confined.
//! 4. `output` and `meta` turn what the program yields into a response.

mod input;
mod meta;
mod modules;
mod options;
mod output;
mod workers;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use self::input::{KclInput, KclInputError};
pub use self::modules::{DownloadOptions, ModuleCache};
use self::modules::{KclProgram, ModuleError, Modules};
use self::output::KclOutputError;
pub use self::workers::WorkerError;
use self::workers::{KclEngine, POOL_LIMITS, WorkerReply};
use super::{FunctionRequest, FunctionResponse};
use crate::payload::digest;
use crate::runtime::Priority;
use crate::runtime::processes::{Pool, absolute_program, in_user_cache};
use crate::sources::origins::Url;

/// How function-kcl begins the message for a program that it could not run.
const RUN_FAILED: &str = "failed to run kcl function pipelines";

/// The operator's choices for KCL. `cli::flags` fills them in.
#[derive(Clone)]
pub struct KclOptions {
    /// A Python that has the package kcl-lib, or `None` for the one that `make kcl` installs.
    pub python: Option<PathBuf>,
    /// A directory of modules, as a canonical path. It is searched before anything is downloaded.
    pub modules: Option<PathBuf>,
    /// `None` if nothing may be downloaded.
    pub downloads: Option<DownloadOptions>,
    /// Where a dependency is that names only a version.
    pub default_registry: Url,
}

/// Why a step's result is fatal. It may quote the program's data, so the pipeline redacts it.
#[derive(Debug, thiserror::Error)]
enum KclError {
    #[error(transparent)]
    Input(#[from] KclInputError),
    #[error(transparent)]
    Module(#[from] ModuleError),
    #[error("{RUN_FAILED}: {0}")]
    Worker(WorkerError),
    /// The program does not compile, or failed while it ran.
    #[error("{RUN_FAILED}: {}", one_line(.report))]
    Program { report: String },
    #[error(transparent)]
    Output(#[from] KclOutputError),
}

pub struct KclFunction {
    workers: Pool<KclEngine>,
    modules: Modules,
}

impl KclFunction {
    pub fn new(mut options: KclOptions) -> Self {
        let python = options.python.take().unwrap_or_else(installed_python);
        let directory = options.modules.clone().unwrap_or_else(|| "/".into());
        let modules = Modules::new(options);
        let engine = KclEngine {
            python: absolute_program(python),
            directory,
            readable: modules.readable(),
        };
        Self {
            workers: Pool::new(engine, POOL_LIMITS),
            modules,
        }
    }

    pub async fn warm_up(&self) -> Result<(), WorkerError> {
        self.workers.warm_up().await
    }

    pub async fn run(&self, request: &FunctionRequest<'_>) -> FunctionResponse {
        let mut printed = String::new();
        let evaluated = self.evaluate(request, &mut printed).await;
        let mut response = evaluated.unwrap_or_else(|error| {
            FunctionResponse::fatal(self.modules.without_cache_paths(error.to_string()))
        });
        // What a program printed is kept even if it then failed.
        response.printed = Some(printed).filter(|text| !text.is_empty());
        response
    }

    async fn evaluate(
        &self,
        request: &FunctionRequest<'_>,
        printed: &mut String,
    ) -> Result<FunctionResponse, KclError> {
        let input = KclInput::read(request)?;
        let program = self.modules.program(&input).await?;
        let source_digest = digest::of::<16>([&input.source]);
        let line = worker_request(&program, &input, request)?;
        let reply = self.workers.ask(&source_digest, &line, Priority::Normal);
        let reply: WorkerReply = reply.await.map_err(KclError::Worker)?;
        *printed = reply.printed;
        if !reply.error.is_empty() {
            let report = reply.error;
            return Err(KclError::Program { report });
        }
        if reply.output.trim() == "{}" {
            check_yields_nothing(&program)?;
        }
        let items = output::items(&reply.output)?;
        Ok(output::respond(&input, request, items)?)
    }
}

/// Two accidents look like a program that yields nothing, and must not read as "delete every
/// composed resource".
fn check_yields_nothing(program: &KclProgram) -> Result<(), KclError> {
    static SETS_ITEMS: LazyLock<Regex> = crate::pattern!(r"(?m)^items *[:=]");
    let texts = program.texts();
    if texts.iter().all(|text| text.trim().is_empty()) {
        return Err(KclInputError::EmptySource.into());
    }
    // Looking up a missing key gives Undefined, and the engine leaves that out of its output.
    if texts.iter().any(|text| SETS_ITEMS.is_match(text)) {
        return Err(KclOutputError::ItemsUndefined.into());
    }
    Ok(())
}

/// The line that `worker.py` reads. Its `program` is the engine's `ExecProgramArgs`.
fn worker_request(
    program: &KclProgram,
    input: &KclInput,
    request: &FunctionRequest<'_>,
) -> Result<Value, KclInputError> {
    let config = &input.config;
    let paths = |paths: &[PathBuf]| -> Value { paths.iter().map(|it| path_json(it)).collect() };
    let packages: Value = program
        .packages
        .iter()
        .map(|(name, it)| json!({"pkg_name": name, "pkg_path": path_json(&it.path)}))
        .collect();
    let arguments: Value = options::for_program(input, request)?
        .into_iter()
        .map(|(name, value)| json!({"name": name, "value": value}))
        .collect();
    Ok(json!({
        "program": {
            "k_filename_list": paths(&program.files),
            "k_code_list": program.inline_code.as_slice(),
            "external_pkgs": packages,
            "args": arguments,
            "overrides": config.overrides,
            "path_selector": config.path_selectors,
            "sort_keys": config.sort_keys,
            "show_hidden": config.show_hidden,
            "disable_none": config.disable_none,
            "debug": i32::from(config.debug),
            "strict_range_check": config.strict_range_check,
            "disable_yaml_result": true,
        },
        "settings": paths(&program.settings),
    }))
}

/// The Python that `make kcl` installs.
fn installed_python() -> PathBuf {
    in_user_cache("kcl/bin/python")
}

fn path_json(path: &Path) -> Value {
    path.to_string_lossy().into()
}

/// Shortens the engine's report, which is made for a terminal, to the message of a condition. Only
/// the first error is kept.
fn one_line(report: &str) -> String {
    static DECORATION: LazyLock<Regex> = crate::pattern!(
        r"\x1b\[[0-9;]*m|(?m)^suggestion: (?:try 'kcl mod|browse more).*$|-+> (?:File )?"
    );
    let report = DECORATION.replace_all(report, "");
    let first_error = report.trim().split("\n\n\n").next().unwrap_or_default();
    let line = first_error.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.contains("CannotFindModule") {
        format!("{line}; list it in spec.dependencies")
    } else {
        line
    }
}
