//! Files and packages below a root that a program may read: the operator's directory, or one
//! download. The functions here block while they read.

use std::path::{Path, PathBuf};

use toml::{Table, Value};

use super::ModuleError;

const MANIFEST_FILE: &str = "kcl.mod";

/// A file or a directory that exists, and the root that nothing which it names may leave.
#[derive(Clone)]
pub struct ModulePath {
    root: PathBuf,
    pub path: PathBuf,
}

/// A package's `kcl.mod`.
#[derive(Default)]
pub struct PackageManifest(Table);

impl ModulePath {
    /// `root` must be a canonical path.
    pub fn root(root: PathBuf) -> Self {
        let path = root.clone();
        Self { root, path }
    }

    /// Follows a path, which is relative to this one or absolute. With symbolic links resolved, it
    /// must lie below the root.
    pub fn find(&self, path: impl AsRef<Path>) -> Result<Self, ModuleError> {
        match self.path.join(&path).canonicalize() {
            Ok(found) if found.starts_with(&self.root) => Ok(self.moved_to(found)),
            _ => Err(ModuleError::NotFound(path.as_ref().into())),
        }
    }

    fn moved_to(&self, path: PathBuf) -> Self {
        let root = self.root.clone();
        Self { root, path }
    }

    /// The nearest directory at or above this one that has a `kcl.mod`, if one does.
    pub fn enclosing_package(&self) -> Option<Self> {
        let ancestors = self.path.ancestors();
        let mut within = ancestors.take_while(|ancestor| ancestor.starts_with(&self.root));
        let package = within.find(|ancestor| ancestor.join(MANIFEST_FILE).is_file())?;
        Some(self.moved_to(package.into()))
    }

    /// Each directory at or below this one that has a valid `kcl.mod`. There must be no links.
    pub fn packages(&self) -> Vec<(Self, PackageManifest)> {
        let mut packages = Vec::new();
        let mut pending = vec![self.path.clone()];
        while let Some(directory) = pending.pop() {
            let entries = directory.read_dir().into_iter().flatten().flatten();
            pending.extend(entries.map(|entry| entry.path()).filter(|it| it.is_dir()));
            if directory.join(MANIFEST_FILE).is_file() {
                let package = self.moved_to(directory);
                packages.extend(package.manifest().ok().map(|it| (package, it)));
            }
        }
        packages.sort_by(|(one, _), (other, _)| one.path.cmp(&other.path));
        packages
    }

    /// It is empty if this directory has none.
    pub fn manifest(&self) -> Result<PackageManifest, ModuleError> {
        let Ok(Self { path, .. }) = self.find(MANIFEST_FILE) else {
            return Ok(PackageManifest::default());
        };
        let text = match std::fs::read_to_string(&path) {
            Ok(text) => text,
            Err(cause) => return Err(ModuleError::UnreadableManifest { path, cause }),
        };
        text.parse()
            .map(PackageManifest)
            .map_err(|error: toml::de::Error| {
                let message = error.message().into();
                ModuleError::InvalidManifest { path, message }
            })
    }
}

impl PackageManifest {
    pub fn name(&self) -> Option<&str> {
        self.0.get("package")?.get("name")?.as_str()
    }

    pub fn version(&self) -> Option<&str> {
        self.0.get("package")?.get("version")?.as_str()
    }

    pub fn dependencies(&self) -> Table {
        let dependencies = self.0.get("dependencies").and_then(Value::as_table);
        dependencies.cloned().unwrap_or_default()
    }

    /// The files that it lists as `profile.entries`.
    pub fn entries(&self) -> Vec<&str> {
        let entries = self
            .0
            .get("profile")
            .and_then(|it| it.get("entries")?.as_array());
        entries
            .into_iter()
            .flatten()
            .filter_map(Value::as_str)
            .collect()
    }
}
