//! `outfitter lint`

mod checks;
mod sets;

use std::fmt::Write;

use self::checks::{Finding, Level};
use super::counted;
use super::files::{File, Files};

#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    files: Files,
    /// The namespace of the sets and sources that name none
    #[arg(long, short, default_value = "default")]
    namespace: String,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

/// Says whether the files pass.
pub fn run(arguments: &Arguments) -> anyhow::Result<bool> {
    let files = arguments.files.read()?;
    let (findings, objects) = checks::check(&files, &arguments.namespace);
    let mut text = lines(&files, &findings);
    let errors = findings
        .iter()
        .filter(|finding| finding.level == Level::Error)
        .count();
    let counts = [
        (objects, "object"),
        (files.len(), "file"),
        (errors, "error"),
        (findings.len() - errors, "warning"),
    ];
    let [objects, files, error_count, warning_count] =
        counts.map(|(count, noun)| counted(count, noun));
    writeln!(text, "{objects} in {files}: {error_count}, {warning_count}")?;
    super::print(&text)?;
    Ok(if arguments.strict {
        findings.is_empty()
    } else {
        errors == 0
    })
}

/// Only the warnings, for a command that goes on despite them.
pub fn warnings(files: &[File]) -> String {
    lines(
        files,
        checks::check(files, "default")
            .0
            .iter()
            .filter(|finding| finding.level == Level::Warning),
    )
}

/// Only the errors, for a command that cannot go on with any.
pub fn errors(files: &[File], namespace: &str) -> String {
    lines(
        files,
        checks::check(files, namespace)
            .0
            .iter()
            .filter(|finding| finding.level == Level::Error),
    )
}

fn lines<'a>(files: &[File], findings: impl IntoIterator<Item = &'a Finding>) -> String {
    findings.into_iter().fold(
        String::new(),
        |text,
         Finding {
             file,
             line,
             level,
             message,
         }| {
            let level = if *level == Level::Error {
                "error"
            } else {
                "warning"
            };
            text + &format!("{}:{line}: {level}: {message}\n", files[*file].name)
        },
    )
}
