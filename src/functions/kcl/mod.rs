//! function-kcl, built in.
//!
//! 1. `input` reads the step's `KCLInput`.
//! 2. `modules` finds the program's files, and `options` builds what the program can read.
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
use self::modules::{ModuleDirectory, ModuleError};
use self::output::KclOutputError;
pub use self::workers::WorkerError;
use self::workers::{KclEngine, POOL_LIMITS, WorkerReply};
use super::{FunctionRequest, FunctionResponse};
use crate::payload::digest;
use crate::runtime::Priority;
use crate::runtime::processes::{Pool, absolute_program, in_user_cache};

/// How function-kcl begins the message for a program that it could not run.
const RUN_FAILED: &str = "failed to run kcl function pipelines";

/// The operator's choices for KCL. `cli::flags` fills them in.
#[derive(Clone)]
pub struct KclOptions {
    /// A Python that has the package kcl-lib, or `None` for the one that `make kcl` installs.
    pub kcl_python: Option<PathBuf>,
    /// The only directory from which KCL programs may read.
    pub kcl_modules: Option<PathBuf>,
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
    modules: ModuleDirectory,
}

impl KclFunction {
    pub fn new(options: KclOptions) -> Self {
        let python = options.kcl_python.unwrap_or_else(installed_python);
        let engine = KclEngine {
            python: absolute_program(python),
            modules: options.kcl_modules.clone(),
        };
        Self {
            workers: Pool::new(engine, POOL_LIMITS),
            modules: ModuleDirectory::new(options.kcl_modules),
        }
    }

    pub async fn warm_up(&self) -> Result<(), WorkerError> {
        self.workers.warm_up().await
    }

    pub async fn run(&self, request: &FunctionRequest<'_>) -> FunctionResponse {
        let input = match KclInput::read(request.input) {
            Ok(input) => input,
            Err(error) => return FunctionResponse::fatal(&error),
        };
        let reply = match self.evaluate(&input, request).await {
            Ok(reply) => reply,
            Err(error) => return FunctionResponse::fatal(&error),
        };
        let mut response = response_from(&reply, &input, request)
            .unwrap_or_else(|error| FunctionResponse::fatal(&error));
        // What a program printed is kept even if it then failed.
        if !reply.printed.is_empty() {
            response.printed = Some(reply.printed);
        }
        response
    }

    async fn evaluate(
        &self,
        input: &KclInput,
        request: &FunctionRequest<'_>,
    ) -> Result<WorkerReply, KclError> {
        let source_digest = digest::of::<16>([&input.source]);
        let worker_request = self.worker_request(input, request)?;
        let reply = self
            .workers
            .ask(&source_digest, &worker_request, Priority::Normal);
        reply.await.map_err(KclError::Worker)
    }

    /// The line that `worker.py` reads. Its `program` is the engine's `ExecProgramArgs`.
    fn worker_request(
        &self,
        input: &KclInput,
        request: &FunctionRequest<'_>,
    ) -> Result<Value, KclError> {
        let config = &input.config;
        let program = self.modules.program(&input.source, &input.dependencies)?;
        let files: Value = program.files.iter().map(|file| path_json(file)).collect();
        let packages: Value = program
            .packages
            .iter()
            .map(|(name, path)| json!({"pkg_name": name, "pkg_path": path_json(path)}))
            .collect();
        let arguments: Value = options::for_program(input, request)?
            .into_iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        let mut settings = Vec::new();
        for file in &config.settings {
            settings.push(path_json(&self.modules.find(Path::new(file))?));
        }
        Ok(json!({
            "program": {
                "k_filename_list": files,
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
            "settings": settings,
        }))
    }
}

fn response_from(
    reply: &WorkerReply,
    input: &KclInput,
    request: &FunctionRequest<'_>,
) -> Result<FunctionResponse, KclError> {
    static SETS_ITEMS: LazyLock<Regex> = crate::pattern!(r"(?m)^items *[:=]");
    if !reply.error.is_empty() {
        return Err(KclError::Program {
            report: reply.error.clone(),
        });
    }
    // In KCL, looking up a missing key gives Undefined, and the engine leaves an Undefined `items`
    // out of its output. That must not read as "delete every composed resource".
    if reply.output.trim() == "{}" && SETS_ITEMS.is_match(&input.source) {
        return Err(KclOutputError::ItemsUndefined.into());
    }
    let items = output::items(&reply.output)?;
    Ok(output::respond(input, request, items)?)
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
        format!("{line}; list it in spec.dependencies: {}", modules::ADVICE)
    } else {
        line
    }
}
