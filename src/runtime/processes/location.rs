//! Where the programs of workers are.

use std::path::{Path, PathBuf};

/// The full path of something that `make` installs in the user's cache.
pub fn in_user_cache(path: &str) -> PathBuf {
    let cache = match std::env::var_os("XDG_CACHE_HOME") {
        Some(directory) if !directory.is_empty() => PathBuf::from(directory),
        _ => std::env::home_dir().unwrap_or_default().join(".cache"),
    };
    cache.join("outfitter").join(path)
}

pub fn find_on_path(name: &Path) -> Option<PathBuf> {
    let search_path = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&search_path)
        .map(|directory| directory.join(name))
        .find(|candidate| candidate.is_file())
}

/// Resolves a program's path here, because a worker starts in another directory and has no `PATH`.
pub fn absolute_program(program: PathBuf) -> PathBuf {
    let is_bare_name = program.components().count() == 1;
    let on_path = is_bare_name.then(|| find_on_path(&program)).flatten();
    std::path::absolute(on_path.as_ref().unwrap_or(&program)).unwrap_or(program)
}
