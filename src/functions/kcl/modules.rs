//! Finding a program's files and packages in the directory that the operator fills. Nothing is downloaded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use toml::{Table, Value};

const REMOTE: [&str; 7] = [
    "oci://",
    "git::",
    "github.com",
    "gitlab.com/",
    "bitbucket.org/",
    "http://",
    "https://",
];
pub const ADVICE: &str = "modules come only from the directory that --kcl-modules names";

/// What the engine is to compile.
#[derive(Debug, Default, PartialEq)]
pub struct Program {
    pub files: Vec<PathBuf>,
    /// The text of the one file, if it is inline.
    pub code: Option<String>,
    /// By the name under which they are imported.
    pub packages: BTreeMap<String, PathBuf>,
}

/// The directory, as a canonical path.
pub struct Modules<'a>(pub Option<&'a Path>);

impl Modules<'_> {
    /// It blocks.
    pub fn program(&self, source: &str, dependencies: &str) -> Result<Program, String> {
        let (mut program, location) = (Program::default(), source.trim());
        let declared = dependencies
            .parse()
            .map_err(|error: toml::de::Error| format!("spec.dependencies: {}", error.message()))?;
        self.add(&declared, Path::new(""), &mut program.packages)?;
        if REMOTE.iter().any(|prefix| location.starts_with(prefix)) {
            // The address may have a password in it.
            return Err(format!(
                "spec.source is remote, and nothing is downloaded: {ADVICE}; put it there and give its path"
            ));
        } else if !location.starts_with(['/', '.']) {
            return Ok(Program {
                files: vec!["prog.k".into()],
                code: Some(source.into()),
                ..program
            });
        }
        let path = self.find(Path::new(location))?;
        let home = path
            .ancestors()
            .take_while(|it| self.has(it))
            .find(|it| it.join("kcl.mod").is_file());
        let manifest = home
            .map(|home| self.add_needs_of(home, &mut program.packages))
            .transpose()?
            .unwrap_or_default();
        let entries = manifest
            .get("profile")
            .and_then(|it| it.get("entries")?.as_array())
            .filter(|_| home == Some(&path));
        program.files = match entries {
            Some(entries) => entries
                .iter()
                .filter_map(Value::as_str)
                .map(|it| self.find(&path.join(it)))
                .collect::<Result<_, _>>()?,
            None => vec![path],
        };
        Ok(program)
    }

    /// A path that is relative to the directory, or else lies inside it.
    pub fn find(&self, path: &Path) -> Result<PathBuf, String> {
        let found = self
            .0
            .and_then(|root| root.join(path).canonicalize().ok())
            .filter(|found| self.has(found));
        found.ok_or_else(|| format!("{} is not among the modules: {ADVICE}", path.display()))
    }

    fn has(&self, path: &Path) -> bool {
        self.0.is_some_and(|root| path.starts_with(root))
    }

    fn add(
        &self,
        dependencies: &Table,
        beside: &Path,
        packages: &mut BTreeMap<String, PathBuf>,
    ) -> Result<(), String> {
        for (name, dependency) in dependencies {
            let imported_as = name.replace('-', "_");
            if packages.contains_key(&imported_as) {
                continue;
            }
            let field = |name: &str| dependency.get(name).and_then(Value::as_str);
            let home = match field("path") {
                Some(path) => self.find(&beside.join(path))?,
                None => self.stand_in(
                    name,
                    dependency.as_str().or(field("version")).or(field("tag")),
                )?,
            };
            packages.insert(imported_as, home.clone());
            self.add_needs_of(&home, packages)?;
        }
        Ok(())
    }

    /// The local copy of a remote package: `NAME_VERSION`, as `kcl mod` stores it, or else `NAME`.
    fn stand_in(&self, name: &str, version: Option<&str>) -> Result<PathBuf, String> {
        let versioned = version.map(|version| format!("{name}_{version}"));
        let found = versioned
            .iter()
            .map(String::as_str)
            .chain([name])
            .find_map(|it| self.find(Path::new(it)).ok());
        let wanted = versioned.as_deref().unwrap_or(name);
        found.ok_or_else(|| {
            format!("the dependency {name} is remote, and nothing is downloaded: {ADVICE}; put it there as {wanted}")
        })
    }

    /// Adds what the package's `kcl.mod` depends on, and returns that file.
    fn add_needs_of(
        &self,
        home: &Path,
        packages: &mut BTreeMap<String, PathBuf>,
    ) -> Result<Table, String> {
        let Ok(path) = self.find(&home.join("kcl.mod")) else {
            return Ok(Table::new());
        };
        let invalid = |cause: &str| format!("{}: {cause}", path.display());
        let text = std::fs::read_to_string(&path).map_err(|error| invalid(&error.to_string()))?;
        let manifest: Table = text
            .parse()
            .map_err(|error: toml::de::Error| invalid(error.message()))?;
        if let Some(dependencies) = manifest.get("dependencies").and_then(Value::as_table) {
            self.add(dependencies, home, packages)?;
        }
        Ok(manifest)
    }
}
