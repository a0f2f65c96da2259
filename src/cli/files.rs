//! `-f FILE|DIR|-`, as kubectl has it.

use std::fs::DirEntry;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::payload::MAX_BYTES;

#[derive(clap::Args)]
pub struct Files {
    /// A file, a directory of .yaml, .yml and .json files, or - for standard input [repeatable]
    #[arg(long = "filename", short, value_name = "FILE|DIR|-", required = true)]
    filenames: Vec<PathBuf>,
    /// Read the directories below a directory too
    #[arg(long, short = 'R')]
    recursive: bool,
}

/// The content of one file, or of standard input.
pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Files {
    pub fn of(paths: impl IntoIterator<Item = PathBuf>) -> Self {
        Self {
            filenames: Vec::from_iter(paths),
            recursive: false,
        }
    }

    pub fn read(&self) -> anyhow::Result<Vec<File>> {
        let mut files = Vec::new();
        for path in &self.filenames {
            let before = files.len();
            self.collect(path, &mut files)?;
            ensure!(
                files.len() > before,
                "{} has no .yaml, .yml or .json file",
                path.display()
            );
        }
        Ok(files)
    }

    fn collect(&self, path: &Path, files: &mut Vec<File>) -> anyhow::Result<()> {
        let unreadable = || format!("cannot read {}", path.display());
        if path == Path::new("-") {
            files.push(File::read("<stdin>".into(), std::io::stdin())?);
        } else if path.is_dir() {
            let mut entries: Vec<_> = path
                .read_dir()
                .and_then(Iterator::collect)
                .with_context(unreadable)?;
            entries.sort_by_key(DirEntry::path);
            for entry in entries.iter().map(DirEntry::path) {
                if self.includes(&entry) {
                    self.collect(&entry, files)?;
                }
            }
        } else {
            let file = std::fs::File::open(path).with_context(unreadable)?;
            files.push(File::read(path.display().to_string(), file)?);
        }
        Ok(())
    }

    /// Whether to read this entry of a directory.
    fn includes(&self, entry: &Path) -> bool {
        if entry.is_dir() {
            // A link to a directory could lead in a circle.
            return self.recursive && !entry.is_symlink();
        }
        let extension = entry.extension().and_then(|extension| extension.to_str());
        matches!(extension, Some("yaml" | "yml" | "json"))
    }
}

impl File {
    fn read(name: String, reader: impl Read) -> anyhow::Result<Self> {
        // `pack` splits one file into several sources, so a file may be larger than a source.
        const LIMIT: usize = 8 * MAX_BYTES;
        let mut bytes = Vec::new();
        reader
            .take(LIMIT as u64 + 1)
            .read_to_end(&mut bytes)
            .with_context(|| format!("cannot read {name}"))?;
        ensure!(
            bytes.len() <= LIMIT,
            "{name} is past the limit of {} MiB",
            LIMIT >> 20
        );
        Ok(Self { name, bytes })
    }
}
