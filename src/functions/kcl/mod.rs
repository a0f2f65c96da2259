//! function-kcl, built in.
//!
//! `input` and `modules` say what to run, the real engine runs it in one of the confined `workers`, and `targets` and
//! `meta` turn what it prints into a response.

mod input;
mod meta;
mod modules;
mod seccomp;
mod targets;
mod workers;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Map, Value, json};

use self::input::Input;
use self::modules::Modules;
use self::workers::Workers;
use super::{Request, Resource, Response};
use crate::payload::{digest, whole_numbers};

const FAILED: &str = "failed to run kcl function pipelines";
static SETS_ITEMS: LazyLock<Regex> = crate::pattern!(r"(?m)^items *[:=]");

/// The operator's choices for KCL. `cli::flags` fills them in.
#[derive(Clone)]
pub struct KclOptions {
    /// A Python that has the package kcl-lib, or `None` for the one that `make kcl` installs.
    pub kcl_python: Option<PathBuf>,
    /// The only directory from which KCL programs may read.
    pub kcl_modules: Option<PathBuf>,
}

pub struct Kcl {
    workers: Workers,
    modules: Option<PathBuf>,
}

impl Kcl {
    pub fn new(
        KclOptions {
            kcl_python,
            kcl_modules,
        }: KclOptions,
    ) -> Self {
        let cache = std::env::var_os("XDG_CACHE_HOME")
            .filter(|it| !it.is_empty())
            .map(PathBuf::from);
        let cache =
            cache.unwrap_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"));
        let python = kcl_python.unwrap_or_else(|| cache.join("outfitter/kcl/bin/python"));
        // The worker starts in another directory, and with no PATH to search.
        let path = std::env::var_os("PATH")
            .filter(|_| python.components().count() == 1)
            .unwrap_or_default();
        let on_path = std::env::split_paths(&path)
            .map(|it| it.join(&python))
            .find(|it| it.is_file());
        let python = std::path::absolute(on_path.as_ref().unwrap_or(&python)).unwrap_or(python);
        Self {
            workers: Workers::new(python, kcl_modules.clone()),
            modules: kcl_modules,
        }
    }

    pub async fn warm_up(&self) -> Result<(), String> {
        self.workers.warm_up().await
    }

    /// An `Err` is a fatal result.
    pub async fn run(&self, request: &Request<'_>) -> Result<Response, String> {
        let input = Input::read(request.input)?;
        let reply = self
            .workers
            .evaluate(
                digest::of::<16>([&input.source]),
                &self.call(&input, request)?,
            )
            .await;
        let reply = reply.map_err(|cause| format!("{FAILED}: {cause}"))?;
        let response = match reply.error.as_str() {
            // A missing key is Undefined, which the output leaves out. That must not read as "delete everything".
            "" if reply.output.trim() == "{}" && SETS_ITEMS.is_match(&input.source) => {
                Err("the program's `items` is Undefined, and must be a list".into())
            }
            "" => targets::items(&reply.output)
                .and_then(|items| targets::respond(&input, request, items)),
            error => Err(format!("{FAILED}: {}", one_line(error))),
        };
        let printed = Some(reply.printed).filter(|it| !it.is_empty());
        Ok(Response {
            printed,
            ..response.unwrap_or_else(Response::fatal)
        })
    }

    /// The worker's request. Its `program` is the engine's `ExecProgramArgs`.
    fn call(&self, input: &Input, request: &Request<'_>) -> Result<Value, String> {
        let (modules, config) = (Modules(self.modules.as_deref()), &input.config);
        let program = modules.program(&input.source, &input.dependencies)?;
        let text = |path: &PathBuf| path.to_string_lossy().into_owned();
        let settings = config
            .settings
            .iter()
            .map(|file| modules.find(file.as_ref()).map(|it| text(&it)));
        let packages = program
            .packages
            .iter()
            .map(|(name, path)| json!({"pkg_name": name, "pkg_path": text(path)}));
        let arguments = options(input, request)?
            .into_iter()
            .map(|(name, value)| json!({"name": name, "value": value}));
        let program = json!({
            "k_filename_list": program.files.iter().map(text).collect::<Vec<_>>(), "k_code_list": Vec::from_iter(&program.code),
            "external_pkgs": packages.collect::<Vec<_>>(), "args": arguments.collect::<Vec<_>>(),
            "overrides": config.overrides, "path_selector": config.path_selectors, "sort_keys": config.sort_keys,
            "show_hidden": config.show_hidden, "disable_none": config.disable_none, "debug": i32::from(config.debug),
            "strict_range_check": config.strict_range_check, "disable_yaml_result": true,
        });
        Ok(json!({"program": program, "settings": settings.collect::<Result<Vec<_>, _>>()?}))
    }
}

/// What a program reads with `option(…)`.
fn options(input: &Input, request: &Request<'_>) -> Result<BTreeMap<String, String>, String> {
    let params = params(input, request);
    let mut config = json!({"apiVersion": "krm.kcl.dev/v1alpha1", "kind": "KCLRun", "metadata": request.input["metadata"]});
    config["spec"] = json!({"source": input.source, "params": params});
    let list = json!({"apiVersion": "config.kubernetes.io/v1", "kind": "ResourceList", "items": [], "functionConfig": config});
    let mut options = BTreeMap::new();
    for argument in &input.config.arguments {
        let (name, value) = argument
            .split_once('=')
            .ok_or("each of spec.config.arguments must be NAME=VALUE")?;
        options.insert(name.to_owned(), value.to_owned());
    }
    let ours = [
        ("params", params),
        ("resource_list", list),
        ("items", json!([])),
        ("env", json!({})),
        ("PATH", json!("")),
    ];
    options.extend(ours.map(|(name, value)| (name.to_owned(), value.to_string())));
    Ok(options)
}

fn params(input: &Input, request: &Request<'_>) -> Value {
    let oxr = &request.observed.composite.object;
    let each = |resources: &BTreeMap<String, Resource>,
                field: &str,
                value: fn(&Resource) -> Value|
     -> Value {
        resources
            .iter()
            .map(|(name, it)| (name, json!({"Resource": it.object, field: value(it)})))
            .collect()
    };
    let found = |found: &BTreeMap<String, Vec<Value>>| -> Value {
        found
            .iter()
            .map(|(key, objects)| {
                (
                    key,
                    objects
                        .iter()
                        .map(|it| json!({"Resource": it}))
                        .collect::<Value>(),
                )
            })
            .collect()
    };
    let ours = [
        ("oxr", oxr.clone()),
        ("dxr", targets::desired_composite(request)),
        ("ctx", request.context.clone().into()),
        (
            "ocds",
            each(&request.observed.resources, "ConnectionDetails", |it| {
                json!(it.details)
            }),
        ),
        (
            "dcds",
            each(&request.desired.resources, "Ready", |it| {
                targets::readiness(it.ready).into()
            }),
        ),
        ("extraResources", found(&request.found.extra_resources)),
        ("requiredResources", found(&request.found.resources)),
    ];
    let mut params = input
        .params
        .clone()
        .into_iter()
        .chain(ours.map(|(name, value)| (name.into(), value)))
        .collect::<Map<_, _>>()
        .into();
    whole_numbers(&mut params);
    params
}

/// The engine's report, which is made for a terminal, as the message of a condition.
fn one_line(report: &str) -> String {
    static DECORATION: LazyLock<Regex> = crate::pattern!(
        r"\x1b\[[0-9;]*m|(?m)^suggestion: (?:try 'kcl mod|browse more).*$|-+> (?:File )?"
    );
    let report = DECORATION.replace_all(report, "");
    let first = report
        .trim()
        .split("\n\n\n")
        .next()
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    if first.contains("CannotFindModule") {
        format!("{first}; list it in spec.dependencies: {}", modules::ADVICE)
    } else {
        first
    }
}
