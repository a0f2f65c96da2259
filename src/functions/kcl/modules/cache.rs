//! Downloads on disk, as `KEY/ID/FILES`. A key stands for an origin and the way that it is reached,
//! and an id for one content of it. The functions here block.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;
use tempfile::TempDir;

use crate::payload::digest;
use crate::sources::origins::Tree;

pub struct ModuleCache {
    /// A canonical path.
    pub root: PathBuf,
    /// It is removed when the cache is dropped.
    _temporary: Option<TempDir>,
}

impl ModuleCache {
    /// Programs may read the whole cache, so it is a folder of its own in `directory`.
    pub fn within(directory: &Path) -> io::Result<Self> {
        let root = directory.join("kcl-modules");
        std::fs::create_dir_all(&root)?;
        Ok(Self {
            root: root.canonicalize()?,
            _temporary: None,
        })
    }

    pub fn temporary() -> io::Result<Self> {
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let directory = tempfile::Builder::new().permissions(private).tempdir()?;
        Ok(Self {
            root: directory.path().canonicalize()?,
            _temporary: Some(directory),
        })
    }

    pub fn place_of(&self, key: &str, id: &str) -> PathBuf {
        self.root.join(key).join(digest::of::<16>([id]))
    }

    /// The copy that was stored last, perhaps by an earlier process.
    pub fn newest(&self, key: &str) -> Option<PathBuf> {
        self.copies(key).pop()
    }

    /// The oldest comes first.
    fn copies(&self, key: &str) -> Vec<PathBuf> {
        let entries = self
            .root
            .join(key)
            .read_dir()
            .into_iter()
            .flatten()
            .flatten();
        let mut copies: Vec<_> = entries
            .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
            .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
            .collect();
        copies.sort();
        copies.into_iter().map(|(_, path)| path).collect()
    }

    /// Returns where the files are. They appear there all at once.
    pub fn store(&self, key: &str, tree: &Tree) -> io::Result<PathBuf> {
        let place = self.place_of(key, &tree.id);
        if !place.is_dir() {
            std::fs::create_dir_all(self.root.join(key))?;
            let unfinished = tempfile::tempdir_in(self.root.join(key))?;
            for (name, content) in &tree.files {
                let path = unfinished.path().join(name);
                path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
                std::fs::write(path, content)?;
            }
            // Another replica may have been faster.
            let renamed = std::fs::rename(&unfinished, &place);
            renamed.or_else(|error| if place.is_dir() { Ok(()) } else { Err(error) })?;
        }
        std::fs::File::open(&place)?.set_modified(std::time::SystemTime::now())?;
        // A program may still be reading the copy before this one.
        for outdated in self.copies(key).iter().rev().skip(2) {
            std::fs::remove_dir_all(outdated)?;
        }
        Ok(place)
    }

    /// The message, with each path in a download shortened to its part within that. A key is made
    /// from a password too, and would let a reader try guesses.
    pub fn without_keys(&self, message: &str) -> String {
        static PLACE: LazyLock<Regex> = crate::pattern!(r"\x00/[0-9a-f]{32}(/[0-9a-f]{16})?");
        let marked = message.replace(&*self.root.to_string_lossy(), "\0");
        PLACE.replace_all(&marked, ".").replace('\0', "")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_two_copies_are_kept_and_no_message_has_their_key() {
        let (cache, key) = (ModuleCache::temporary().unwrap(), &"a".repeat(32));
        let store = |id: &str| {
            let files = [("lib/main.k".into(), id.into())].into();
            cache
                .store(
                    key,
                    &Tree {
                        id: id.into(),
                        files,
                    },
                )
                .unwrap()
        };
        let places = ["1", "2", "3", "2"].map(store);
        assert_eq!(cache.copies(key), places[2..]);
        let file = cache.newest(key).unwrap().join("lib/main.k");
        assert_eq!(std::fs::read(&file).unwrap(), b"2");
        let message = format!("error at {}:3", file.display());
        assert_eq!(cache.without_keys(&message), "error at ./lib/main.k:3");
    }
}
