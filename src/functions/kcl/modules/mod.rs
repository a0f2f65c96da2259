//! Finds a program's files and packages.
//!
//! `address` reads where each is. It is looked for in the operator's directory, and otherwise
//! `downloads` brings it into the `cache`. `folder` reads either, and never leaves it.

mod address;
mod cache;
mod downloads;
mod folder;

use std::collections::{BTreeMap, VecDeque};
use std::path::PathBuf;

use toml::Table;

use self::address::{AddressError, Dependency, ProgramSource, RemoteModule};
pub use self::cache::ModuleCache;
pub use self::downloads::DownloadOptions;
use self::downloads::{DownloadError, Downloads, StepAccess};
use self::folder::ModulePath;
use super::KclOptions;
use super::input::KclInput;
use crate::sources::origins::{TreeVersion, Url};

const MAX_PACKAGES: usize = 100;

/// Why a program's files cannot be found.
///
/// An address may have a password in it. So no variant holds one, nor the TOML parser's whole
/// error, which quotes its input.
#[derive(Debug, thiserror::Error)]
pub enum ModuleError {
    #[error("spec.dependencies: {message}")]
    InvalidDependencies { message: String },
    #[error("spec.source {0}")]
    SourceAddress(AddressError),
    #[error("spec.source {0}")]
    SourceDownload(DownloadError),
    #[error("the dependency {0} {1}")]
    DependencyAddress(String, AddressError),
    #[error("the dependency {0} {1}")]
    DependencyDownload(String, DownloadError),
    #[error(
        "the dependency {name} {cause}; or put it in the directory of --kcl-modules, as {copy}"
    )]
    DependencyNotAllowed {
        name: String,
        cause: DownloadError,
        copy: String,
    },
    #[error("the program has more than {MAX_PACKAGES} dependencies")]
    TooManyPackages,
    #[error(
        "{} is not among the modules: a path must stay within its own download, or else within \
         the directory that --kcl-modules names",
        .0.display()
    )]
    NotFound(PathBuf),
    #[error("{}: {cause}", .path.display())]
    UnreadableManifest {
        path: PathBuf,
        cause: std::io::Error,
    },
    #[error("{}: {message}", .path.display())]
    InvalidManifest { path: PathBuf, message: String },
}

/// The directory of each package, by the name under which it is imported.
type PackagePaths = BTreeMap<String, ModulePath>;

/// A table of dependencies, and the package that has it. `None` stands for the step.
type Declarations = (Table, Option<ModulePath>);

/// What the engine is to compile.
#[derive(Default)]
pub struct KclProgram {
    pub files: Vec<PathBuf>,
    /// The text of the one file, if the program is written in the Composition.
    pub inline_code: Option<String>,
    pub packages: PackagePaths,
    /// The files that `spec.config.settings` names.
    pub settings: Vec<PathBuf>,
}

impl KclProgram {
    /// The text of each of its files. One that cannot be read is left out.
    pub fn texts(&self) -> Vec<String> {
        if let Some(code) = &self.inline_code {
            return vec![code.clone()];
        }
        let in_directories = (self.files.iter())
            .flat_map(|path| path.read_dir().into_iter().flatten().flatten())
            .map(|entry| entry.path())
            .filter(|path| path.extension().is_some_and(|it| it == "k"));
        let files = in_directories.chain(self.files.iter().cloned());
        files.flat_map(std::fs::read_to_string).collect()
    }
}

pub struct Modules {
    /// The directory that `--kcl-modules` names.
    local: Option<ModulePath>,
    downloads: Downloads,
    default_registry: Url,
}

impl Modules {
    pub fn new(options: KclOptions) -> Self {
        Self {
            local: options.modules.map(ModulePath::root),
            downloads: Downloads::new(options.downloads),
            default_registry: options.default_registry,
        }
    }

    /// The only directories from which programs may read.
    pub fn readable(&self) -> Vec<PathBuf> {
        let local = self.local.iter().map(|local| &local.path);
        let cache = self.downloads.cache().map(|cache| &cache.root);
        local.chain(cache).cloned().collect()
    }

    /// The message, without the places of downloads in the cache.
    pub fn without_cache_paths(&self, message: String) -> String {
        match self.downloads.cache() {
            Some(cache) => cache.without_keys(&message),
            None => message,
        }
    }

    /// Resolves the input's source, dependencies and settings.
    pub async fn program(&self, input: &KclInput) -> Result<KclProgram, ModuleError> {
        let declared = input.dependencies.parse::<Table>().map_err(|error| {
            let message = error.message().into();
            ModuleError::InvalidDependencies { message }
        })?;
        let source = ProgramSource::parse(&input.source).map_err(ModuleError::SourceAddress)?;
        let source_url = match &source {
            ProgramSource::Remote(module) => Some(&module.origin.url),
            ProgramSource::Inline | ProgramSource::Path(_) => None,
        };
        let access = StepAccess::new(input.allows_plain_http, input.login.clone(), source_url);
        let place = match &source {
            ProgramSource::Inline => None,
            ProgramSource::Path(path) => Some(self.find(None, path)?),
            ProgramSource::Remote(module) => Some(self.remote_source(module, &access).await?),
        };

        let mut program = KclProgram::default();
        let mut declarations = VecDeque::from([(declared, None)]);
        if let Some(package) = place.as_ref().and_then(ModulePath::enclosing_package) {
            declarations.push_back((package.manifest()?.dependencies(), Some(package)));
        }
        program.packages = self.resolve(declarations, &access).await?;
        if let Some(place) = &place {
            program.files = entry_files(place, &program.packages)?;
        } else {
            program.files = vec!["prog.k".into()];
            program.inline_code = Some(input.source.clone());
        }
        for file in &input.config.settings {
            let in_source = |error| place.as_ref().ok_or(error)?.find(file);
            program
                .settings
                .push(self.find(None, file).or_else(in_source)?.path);
        }
        Ok(program)
    }

    /// A path from a package, or else from the operator's directory.
    fn find(&self, package: Option<&ModulePath>, path: &str) -> Result<ModulePath, ModuleError> {
        let base = package.or(self.local.as_ref());
        base.ok_or_else(|| ModuleError::NotFound(path.into()))?
            .find(path)
    }

    /// An artifact with a tag may have a local copy, as `NAME_TAG`.
    async fn remote_source(
        &self,
        module: &RemoteModule,
        access: &StepAccess,
    ) -> Result<ModulePath, ModuleError> {
        if let TreeVersion::Artifact(Some(tag)) = &module.origin.version
            && let Some(name) = module.origin.url.segments().last()
            && module.package.is_none()
            && let Ok(copy) = self.find(None, &format!("{name}_{tag}"))
        {
            return Ok(copy);
        }
        let downloaded = self.downloads.get(module, access).await;
        downloaded.map_err(ModuleError::SourceDownload)
    }

    /// Finds each dependency, and those that it has in turn. Of two with one name, the one that is
    /// declared nearer to the step wins.
    async fn resolve(
        &self,
        mut pending: VecDeque<Declarations>,
        access: &StepAccess,
    ) -> Result<PackagePaths, ModuleError> {
        let mut packages = PackagePaths::new();
        while let Some((dependencies, declarer)) = pending.pop_front() {
            for (name, entry) in &dependencies {
                let imported_as = name.replace('-', "_");
                if packages.contains_key(&imported_as) {
                    continue;
                }
                if packages.len() == MAX_PACKAGES {
                    return Err(ModuleError::TooManyPackages);
                }
                let package = self
                    .dependency(name, entry, declarer.as_ref(), access)
                    .await?;
                packages.insert(imported_as, package.clone());
                pending.push_back((package.manifest()?.dependencies(), Some(package)));
            }
        }
        Ok(packages)
    }

    async fn dependency(
        &self,
        name: &str,
        entry: &toml::Value,
        declarer: Option<&ModulePath>,
        access: &StepAccess,
    ) -> Result<ModulePath, ModuleError> {
        // A local copy will do even for an address that could not be fetched.
        let version = ["version", "tag"]
            .iter()
            .find_map(|field| entry.get(field)?.as_str());
        // This is how `kcl mod` stores a package.
        let copy = match entry.as_str().or(version) {
            Some(version) => format!("{name}_{version}"),
            None => name.into(),
        };
        let local = self.find(None, &copy).or_else(|_| self.find(None, name));
        let parsed = Dependency::parse(name, entry, &self.default_registry);
        let name = name.to_owned();
        let module = match (parsed, local) {
            (Ok(Dependency::Path(path)), _) => return self.find(declarer, path),
            (_, Ok(local)) => return Ok(local),
            (Ok(Dependency::Remote(module)), _) => module,
            (Err(error), _) => return Err(ModuleError::DependencyAddress(name, error)),
        };
        let downloaded = self.downloads.get(&module, access).await;
        downloaded.map_err(|cause| match cause {
            DownloadError::NotAllowed(_) => ModuleError::DependencyNotAllowed { name, cause, copy },
            _ => ModuleError::DependencyDownload(name, cause),
        })
    }
}

/// A source that is a whole package runs the files that its manifest lists, if it lists any. An
/// entry may begin with `${KCL_MOD}/`, or with `${NAME:KCL_MOD}/` for a file of a dependency.
fn entry_files(source: &ModulePath, packages: &PackagePaths) -> Result<Vec<PathBuf>, ModuleError> {
    let manifest = source.manifest()?;
    let mut files = Vec::new();
    for entry in manifest.entries() {
        let in_dependency = entry.strip_prefix("${").and_then(|rest| {
            let (name, path) = rest.split_once(":KCL_MOD}/")?;
            Some((packages.get(&name.replace('-', "_"))?, path))
        });
        let own = (source, entry.trim_start_matches("${KCL_MOD}/"));
        let (package, path) = in_dependency.unwrap_or(own);
        files.push(package.find(path)?.path);
    }
    if files.is_empty() {
        files.push(source.path.clone());
    }
    Ok(files)
}
