//! Finds a program's files and packages in the directory that the operator fills.
//!
//! Nothing is downloaded. The functions here read the file system, and block while they do.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};

use toml::{Table, Value};

const REMOTE_PREFIXES: [&str; 7] = [
    "oci://",
    "git::",
    "github.com",
    "gitlab.com/",
    "bitbucket.org/",
    "http://",
    "https://",
];
const MANIFEST_FILE: &str = "kcl.mod";
pub const ADVICE: &str = "modules come only from the directory that --kcl-modules names";

/// Why a program's files cannot be found.
///
/// An address may have a password in it. So no variant holds one, nor the TOML parser's whole
/// error, which quotes its input.
#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("spec.dependencies: {message}")]
    InvalidDependencies { message: String },
    #[error(
        "spec.source is remote, and nothing is downloaded: {ADVICE}; put it there and give its path"
    )]
    RemoteSource,
    #[error(
        "the dependency {name} is remote, and nothing is downloaded: {ADVICE}; put it there as \
         {directory}"
    )]
    RemoteDependency { name: String, directory: String },
    #[error("{} is not among the modules: {ADVICE}", .path.display())]
    NotFound { path: PathBuf },
    #[error("{}: {cause}", .path.display())]
    UnreadableManifest {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("{}: {message}", .path.display())]
    InvalidManifest { path: PathBuf, message: String },
}

/// The directory of each package, by the name under which it is imported.
type PackagePaths = BTreeMap<String, PathBuf>;

/// A table of dependencies, and the directory that a `path` in it is relative to.
type Declarations = (Table, PathBuf);

/// What the engine is to compile.
pub struct KclProgram {
    pub files: Vec<PathBuf>,
    /// The text of the one file, if the program is written in the Composition.
    pub inline_code: Option<String>,
    pub packages: PackagePaths,
}

/// The directory that `--kcl-modules` names.
pub struct ModuleDirectory {
    /// A canonical path. `None` if there is no such directory, and so no file can be found.
    root: Option<PathBuf>,
}

impl ModuleDirectory {
    pub fn new(root: Option<PathBuf>) -> Self {
        Self { root }
    }

    /// Resolves `spec.source`, which is the program's text or a path, and `spec.dependencies`.
    pub fn program(&self, source: &str, dependencies: &str) -> Result<KclProgram, ModuleError> {
        let declared = dependencies.parse::<Table>().map_err(|error| {
            let message = error.message().into();
            ModuleError::InvalidDependencies { message }
        })?;
        let mut declarations = VecDeque::from([(declared, PathBuf::new())]);

        let location = source.trim();
        if REMOTE_PREFIXES
            .iter()
            .any(|prefix| location.starts_with(prefix))
        {
            return Err(ModuleError::RemoteSource);
        }
        if !location.starts_with(['/', '.']) {
            return Ok(KclProgram {
                files: vec!["prog.k".into()],
                inline_code: Some(source.into()),
                packages: self.resolve(declarations)?,
            });
        }
        let path = self.find(Path::new(location))?;
        let mut files = vec![path.clone()];
        if let Some(package) = self.enclosing_package(&path) {
            let manifest = self.manifest_of(package)?;
            declarations.push_back((dependencies_in(&manifest), package.into()));
            // A source that is a whole package runs the files that its manifest lists.
            if package == path
                && let Some(entries) = profile_entries(&manifest)
            {
                files.clear();
                for entry in entries.iter().filter_map(Value::as_str) {
                    files.push(self.find(&path.join(entry))?);
                }
            }
        }
        Ok(KclProgram {
            files,
            inline_code: None,
            packages: self.resolve(declarations)?,
        })
    }

    /// The canonical form of a path, which is relative to the directory or absolute. It must exist
    /// and, with symbolic links resolved, lie inside the directory.
    pub fn find(&self, path: &Path) -> Result<PathBuf, ModuleError> {
        if let Some(root) = &self.root
            && let Ok(found) = root.join(path).canonicalize()
            && self.contains(&found)
        {
            return Ok(found);
        }
        Err(ModuleError::NotFound { path: path.into() })
    }

    fn contains(&self, path: &Path) -> bool {
        self.root
            .as_ref()
            .is_some_and(|root| path.starts_with(root))
    }

    /// The nearest directory at or above `path` that has a `kcl.mod`, if one does.
    fn enclosing_package<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        path.ancestors()
            .take_while(|ancestor| self.contains(ancestor))
            .find(|ancestor| ancestor.join(MANIFEST_FILE).is_file())
    }

    /// Finds each dependency, and those that it has in turn. Of two with one name, the one that is
    /// declared nearer to the step wins.
    fn resolve(&self, mut pending: VecDeque<Declarations>) -> Result<PackagePaths, ModuleError> {
        let mut packages = PackagePaths::new();
        while let Some((dependencies, base)) = pending.pop_front() {
            for (name, dependency) in &dependencies {
                let imported_as = name.replace('-', "_");
                if packages.contains_key(&imported_as) {
                    continue;
                }
                let field = |name: &str| dependency.get(name).and_then(Value::as_str);
                let package = if let Some(path) = field("path") {
                    self.find(&base.join(path))?
                } else {
                    let version = dependency.as_str().or(field("version")).or(field("tag"));
                    self.local_copy(name, version)?
                };
                let its_own = dependencies_in(&self.manifest_of(&package)?);
                pending.push_back((its_own, package.clone()));
                packages.insert(imported_as, package);
            }
        }
        Ok(packages)
    }

    /// The local copy of a remote package: `NAME_VERSION`, as `kcl mod` stores it, or else `NAME`.
    fn local_copy(&self, name: &str, version: Option<&str>) -> Result<PathBuf, ModuleError> {
        let directory = match version {
            Some(version) => format!("{name}_{version}"),
            None => name.to_owned(),
        };
        self.find(Path::new(&directory))
            .or_else(|_| self.find(Path::new(name)))
            .map_err(|_| ModuleError::RemoteDependency {
                name: name.into(),
                directory,
            })
    }

    /// A package's `kcl.mod`. It is empty if the package has none.
    fn manifest_of(&self, package: &Path) -> Result<Table, ModuleError> {
        match self.find(&package.join(MANIFEST_FILE)) {
            Ok(path) => read_manifest(path),
            Err(_) => Ok(Table::new()),
        }
    }
}

fn dependencies_in(manifest: &Table) -> Table {
    let dependencies = manifest.get("dependencies").and_then(Value::as_table);
    dependencies.cloned().unwrap_or_default()
}

fn read_manifest(path: PathBuf) -> Result<Table, ModuleError> {
    let text = match std::fs::read_to_string(&path) {
        Ok(text) => text,
        Err(cause) => return Err(ModuleError::UnreadableManifest { path, cause }),
    };
    text.parse::<Table>().map_err(|error| {
        let message = error.message().into();
        ModuleError::InvalidManifest { path, message }
    })
}

/// The files that a manifest lists as `profile.entries`, if it has such a list.
fn profile_entries(manifest: &Table) -> Option<&Vec<Value>> {
    manifest.get("profile")?.get("entries")?.as_array()
}
