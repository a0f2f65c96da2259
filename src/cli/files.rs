//! `-f FILE|DIR|-`, as kubectl has it.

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

pub struct File {
    pub name: String,
    pub bytes: Vec<u8>,
}

impl Files {
    pub fn of(path: Option<PathBuf>) -> Self {
        Self {
            filenames: Vec::from_iter(path),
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
            entries.sort_by_key(std::fs::DirEntry::path);
            for path in entries.iter().map(std::fs::DirEntry::path) {
                let is_manifest = path
                    .extension()
                    .is_some_and(|it| ["yaml", "yml", "json"].iter().any(|end| it == *end));
                // A link to a directory could lead in a circle.
                if if path.is_dir() {
                    self.recursive && !path.is_symlink()
                } else {
                    is_manifest
                } {
                    self.collect(&path, files)?;
                }
            }
        } else {
            files.push(File::read(
                path.display().to_string(),
                std::fs::File::open(path).with_context(unreadable)?,
            )?);
        }
        Ok(())
    }
}

impl File {
    fn read(name: String, reader: impl Read) -> anyhow::Result<Self> {
        // A file may fill several sources.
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
