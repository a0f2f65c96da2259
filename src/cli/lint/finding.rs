//! One thing that `lint` has found.

use std::collections::BTreeSet;

use crate::cli::files::File;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Error,
    Warning,
}

/// The order of the fields is the order in which findings are printed.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LintFinding {
    /// An index into the files.
    pub file: usize,
    pub line: usize,
    pub level: Level,
    pub message: String,
}

pub type LintFindings = BTreeSet<LintFinding>;

impl LintFinding {
    /// The finding as a compiler would print it, so that editors can jump to it.
    pub fn to_line(&self, files: &[File]) -> String {
        let level = match self.level {
            Level::Error => "error",
            Level::Warning => "warning",
        };
        let file = &files[self.file].name;
        format!("{file}:{}: {level}: {}\n", self.line, self.message)
    }
}
