//! `outfitter lint`: finds what is wrong with manifests, sources and sets without asking a cluster.
//! No finding quotes a Secret's value.

mod autoscalers;
mod checks;
mod contents;
mod fetch;
mod finding;
mod input;
mod placeholders;
mod sets;
mod sources;

use serde_json::{Value, json};

use self::checks::{LintReport, Scope};
use self::finding::{Level, LintFinding, LintFindings};
use super::counted;
use super::files::{File, Files};
use super::flags::{RendererFlags, SourceFlags};
use crate::sources::origins::Origins;

#[derive(clap::Args)]
pub struct LintArguments {
    #[command(flatten)]
    files: Files,
    /// The namespace of the sets and sources that name none
    #[arg(long, short, default_value = "default")]
    namespace: String,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Also fetch the AddonSets' sources, and render them
    #[arg(long)]
    fetch: bool,
    #[command(flatten)]
    renderer: RendererFlags,
    #[command(flatten)]
    sources: SourceFlags,
}

/// Prints the findings, and says whether the files pass.
pub fn run(arguments: LintArguments) -> anyhow::Result<bool> {
    let files = arguments.files.read()?;
    let LintReport { findings, objects } =
        checks::check(&files, &arguments.namespace, Scope::Everything);
    let mut errors = at_level(&findings, Level::Error).count();
    let mut said = lines(&files, &findings);
    let mut count = findings.len();
    if arguments.fetch && errors == 0 {
        let origins = Origins {
            rules: arguments.sources.into(),
            renderer: arguments.renderer.into(),
        };
        let (more, failed) = fetch::check(&files, &arguments.namespace, &origins)?;
        count += more.lines().count();
        errors = failed;
        said.push_str(&more);
    }
    let warnings = count - errors;
    super::print(&format!(
        "{said}{} in {}: {}, {}\n",
        counted(objects, "object"),
        counted(files.len(), "file"),
        counted(errors, "error"),
        counted(warnings, "warning"),
    ))?;
    Ok(if arguments.strict {
        count == 0
    } else {
        errors == 0
    })
}

/// What there is to say about files that are to be packed, as warnings, since `pack` goes on.
pub fn warnings(files: &[File]) -> String {
    let findings = checks::check(files, "default", Scope::Files).findings;
    let warning = |finding| {
        LintFinding {
            level: Level::Warning,
            ..finding
        }
        .to_line(files)
    };
    findings.into_iter().map(warning).collect()
}

/// What there is to say about the objects that a set and its sources would deliver, as warnings.
pub fn about_packed(objects: &[Value]) -> String {
    let packed = File {
        name: String::new(),
        bytes: json!(objects).to_string().into(),
    };
    let report = checks::check(&[packed], "default", Scope::Contents);
    let warning = |finding: &LintFinding| format!("warning: {}\n", finding.message);
    report.findings.iter().map(warning).collect()
}

/// Only the errors, for a command that cannot go on with any.
pub fn errors(files: &[File], namespace: &str) -> String {
    let report = checks::check(files, namespace, Scope::Everything);
    lines(files, at_level(&report.findings, Level::Error))
}

fn at_level(findings: &LintFindings, level: Level) -> impl Iterator<Item = &LintFinding> {
    findings
        .iter()
        .filter(move |finding| finding.level == level)
}

fn lines<'a>(files: &[File], findings: impl IntoIterator<Item = &'a LintFinding>) -> String {
    findings
        .into_iter()
        .map(|finding| finding.to_line(files))
        .collect()
}
