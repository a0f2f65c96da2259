//! Where a program or a dependency is, from the way that it is written. All of this is pure.

use toml::Value;

use crate::sources::origins::{Scheme, TreeOrigin, TreeVersion, Url, UrlError, clean_path};

/// On these, the first two segments of a path are a repository, and the rest is a folder in it.
const GIT_HOSTS: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];

/// No variant quotes the address, which may have a password in it.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum AddressError {
    #[error("is no address such as oci://example.org/team/module or https://example.org/path")]
    Malformed,
    #[error("is for SSH, which is not supported; use https://")]
    Ssh,
    #[error("holds a user name or a password; put them in the step's credential kcl-registry")]
    HasCredentials,
    #[error("has the parameter {0}, which is not supported")]
    UnknownParameter(String),
    #[error("names more than one version")]
    SeveralVersions,
    #[error("must be a version, or a table with path, oci, git or version")]
    UnknownForm,
}

impl From<UrlError> for AddressError {
    fn from(error: UrlError) -> Self {
        match error {
            UrlError::Malformed => Self::Malformed,
            UrlError::Ssh => Self::Ssh,
            UrlError::HasCredentials => Self::HasCredentials,
        }
    }
}

/// A step's `spec.source`.
#[derive(Debug, PartialEq)]
pub enum ProgramSource<'a> {
    Inline,
    Path(&'a str),
    Remote(RemoteModule),
}

/// An entry of `spec.dependencies`, or of a `kcl.mod`'s `[dependencies]`.
#[derive(Debug, PartialEq)]
pub enum Dependency<'a> {
    Path(&'a str),
    Remote(RemoteModule),
}

#[derive(Debug, PartialEq)]
pub struct RemoteModule {
    pub origin: TreeOrigin,
    /// Which of the modules in the download is meant. `None` for its root.
    pub package: Option<PackageName>,
}

#[derive(Debug, PartialEq)]
pub struct PackageName {
    pub name: String,
    /// `None` for the highest.
    pub version: Option<String>,
}

impl<'a> ProgramSource<'a> {
    pub fn parse(source: &'a str) -> Result<Self, AddressError> {
        let source = source.trim();
        let origin = if source.starts_with("oci://") {
            return artifact(source).map(Self::Remote);
        } else if let Some(address) = source.strip_prefix("git::") {
            repository(address)?
        } else if GIT_HOSTS.iter().any(|host| source.starts_with(host)) {
            repository(&hosted_repository(source))?
        } else if source.starts_with("https://") || source.starts_with("http://") {
            with_folder(source, TreeVersion::File)?
        } else if source.starts_with(['/', '.']) {
            return Ok(Self::Path(source));
        } else {
            return Ok(Self::Inline);
        };
        let package = None;
        Ok(Self::Remote(RemoteModule { origin, package }))
    }
}

impl<'a> Dependency<'a> {
    /// `default_registry` is a host and an organisation, for a dependency that names only a version.
    pub fn parse(
        name: &str,
        entry: &'a Value,
        default_registry: &Url,
    ) -> Result<Self, AddressError> {
        let field = |name: &str| entry.get(name)?.as_str().filter(|it| !it.is_empty());
        if let Some(path) = field("path") {
            return Ok(Self::Path(path));
        }
        let version = entry.as_str().or(field("version"));
        let package = |name: &str| PackageName {
            name: name.into(),
            version: version.map(str::to_owned),
        };
        let module = if let Some(address) = field("git") {
            let mut origin = repository(address)?;
            for named in ["tag", "commit", "branch"].into_iter().filter_map(field) {
                name_version(&mut origin.version, named)?;
            }
            let package = field("package").map(package);
            RemoteModule { origin, package }
        } else if let Some(address) = field("oci") {
            let mut module = artifact(address)?;
            module.package = field("package").map(package).or(module.package);
            if let Some(tag) = field("tag").or(version.filter(|_| module.package.is_none())) {
                name_version(&mut module.origin.version, tag)?;
            }
            module
        } else {
            let tag = field("tag").or(version).ok_or(AddressError::UnknownForm)?;
            let mut module = artifact(&match field("repo") {
                Some(repository) => format!("oci://{}/{repository}", default_registry.site),
                None => format!("{default_registry}/{}", field("package").unwrap_or(name)),
            })?;
            name_version(&mut module.origin.version, tag)?;
            module
        };
        Ok(Self::Remote(module))
    }
}

/// `oci://HOST/REPOSITORY`, with `:TAG`, `@DIGEST`, `?tag=TAG` or `?mod=NAME`.
fn artifact(address: &str) -> Result<RemoteModule, AddressError> {
    let mut url = Url::parse(address)?;
    let mut version = TreeVersion::Artifact(None);
    if let Some((repository, digest)) = url.path.clone().split_once('@') {
        // A digest makes a tag before it a comment.
        url.path = repository.split(':').next().unwrap_or_default().into();
        name_version(&mut version, digest)?;
    } else if let Some((repository, tag)) = url.path.clone().split_once(':') {
        url.path = repository.into();
        name_version(&mut version, tag)?;
    }
    let mut package = None;
    for (name, value) in take_parameters(&mut url) {
        match name.as_str() {
            "tag" => name_version(&mut version, &value)?,
            "mod" => {
                let mut parts = value.splitn(2, ':').map(str::to_owned);
                let (name, version) = (parts.next().unwrap_or_default(), parts.next());
                package = Some(PackageName { name, version });
            }
            _ => return Err(AddressError::UnknownParameter(name)),
        }
    }
    if url.site.scheme != Scheme::Oci || url.segments().next().is_none() {
        return Err(AddressError::Malformed);
    }
    let folder = String::new();
    let origin = TreeOrigin {
        url,
        version,
        folder,
    };
    Ok(RemoteModule { origin, package })
}

/// `URL//FOLDER?ref=NAME`.
fn repository(address: &str) -> Result<TreeOrigin, AddressError> {
    let mut origin = with_folder(address, TreeVersion::Git(None))?;
    for (name, value) in take_parameters(&mut origin.url) {
        match name.as_str() {
            "ref" => name_version(&mut origin.version, &value)?,
            // Only one commit is fetched anyway.
            "depth" => {}
            _ => return Err(AddressError::UnknownParameter(name)),
        }
    }
    Ok(origin)
}

/// `HOST/OWNER/NAME/FOLDER?ref=NAME` in the form that [`repository`] takes.
fn hosted_repository(source: &str) -> String {
    let (path, query) = source.split_at(source.find('?').unwrap_or(source.len()));
    let third_slash = path.match_indices('/').nth(2);
    let (repository, folder) = (path.split_once("//"))
        .or(third_slash.map(|(index, _)| (&path[..index], &path[index + 1..])))
        .unwrap_or((path, ""));
    let repository = repository.trim_end_matches(".git");
    format!("https://{repository}.git//{folder}{query}")
}

/// Two slashes in a URL's path begin a folder in what it leads to.
fn with_folder(address: &str, version: TreeVersion) -> Result<TreeOrigin, AddressError> {
    let mut url = Url::parse(address)?;
    let path = std::mem::take(&mut url.path);
    let (path, folder) = path.split_once("//").unwrap_or((&path, ""));
    if url.site.scheme == Scheme::Oci || path.is_empty() {
        return Err(AddressError::Malformed);
    }
    url.path = path.into();
    let folder = percent_encoding::percent_decode_str(folder).decode_utf8_lossy();
    let folder = clean_path(&folder).map_err(|_| AddressError::Malformed)?;
    Ok(TreeOrigin {
        url,
        version,
        folder,
    })
}

fn take_parameters(url: &mut Url) -> Vec<(String, String)> {
    // In a version, a plus is no space.
    let query = url.query.take().unwrap_or_default().replace('+', "%2B");
    let parameters = form_urlencoded::parse(query.as_bytes());
    parameters.into_owned().collect()
}

fn name_version(version: &mut TreeVersion, name: &str) -> Result<(), AddressError> {
    if let TreeVersion::Artifact(named) | TreeVersion::Git(named) = version
        && !name.is_empty()
        && named.get_or_insert_with(|| name.into()) != name
    {
        return Err(AddressError::SeveralVersions);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The URL, the version, the folder and the package, with a space between them.
    fn spelled(module: &RemoteModule) -> String {
        let origin = &module.origin;
        let version = match &origin.version {
            TreeVersion::Artifact(tag) => format!("tag={}", tag.as_deref().unwrap_or("")),
            TreeVersion::Git(name) => format!("ref={}", name.as_deref().unwrap_or("")),
            TreeVersion::File => "file".into(),
        };
        let package = module.package.as_ref().map_or("", |it| &it.name);
        let words = format!("{} {version} {} {package}", origin.url, origin.folder);
        words.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    fn source(text: &str) -> Result<String, AddressError> {
        Ok(match ProgramSource::parse(text)? {
            ProgramSource::Remote(module) => spelled(&module),
            other => format!("{other:?}"),
        })
    }

    fn dependency(entry: &str) -> Result<String, AddressError> {
        let table: toml::Table = format!("lib = {entry}").parse().unwrap();
        let registry = Url::parse("oci://example.org/modules").unwrap();
        Ok(match Dependency::parse("lib", &table["lib"], &registry)? {
            Dependency::Remote(module) => spelled(&module),
            Dependency::Path(path) => path.into(),
        })
    }

    #[test]
    fn each_form_of_a_source_is_read() {
        for (written, meaning) in [
            ("items = []", "Inline"),
            ("./app\n", "Path(\"./app\")"),
            ("oci://h.test:5000/a/b\n", "oci://h.test:5000/a/b tag="),
            ("oci://h.test:5000/a:1.0", "oci://h.test:5000/a tag=1.0"),
            ("oci://h.test/a?tag=1.0&mod=m:2", "oci://h.test/a tag=1.0 m"),
            ("oci://h.test/a:1@sha256:00", "oci://h.test/a tag=sha256:00"),
            (
                "git::https://h.test/a.git//b/c?ref=v1+2",
                "https://h.test/a.git ref=v1+2 b/c",
            ),
            (
                "github.com/o/r/a/b?ref=main",
                "https://github.com/o/r.git ref=main a/b",
            ),
            (
                "gitlab.com/o/g/r.git//a",
                "https://gitlab.com/o/g/r.git ref= a",
            ),
            ("github.com/o/r", "https://github.com/o/r.git ref="),
            (
                "https://h.test/a.tgz//top?key=1",
                "https://h.test/a.tgz?key=1 file top",
            ),
        ] {
            assert_eq!(source(written).unwrap(), meaning, "{written}");
        }
    }

    #[test]
    fn each_form_of_a_dependency_is_read() {
        for (written, meaning) in [
            (r#""1.31""#, "oci://example.org/modules/lib tag=1.31"),
            (
                r#"{package = "k8s", version = "1"}"#,
                "oci://example.org/modules/k8s tag=1",
            ),
            (
                r#"{repo = "team/a", tag = "1"}"#,
                "oci://example.org/team/a tag=1",
            ),
            (
                r#"{oci = "oci://h.test/a", tag = "t", version = "1"}"#,
                "oci://h.test/a tag=t",
            ),
            (
                r#"{oci = "oci://h.test/a", version = "1"}"#,
                "oci://h.test/a tag=1",
            ),
            (
                r#"{git = "https://h.test/a", branch = "b", package = "p"}"#,
                "https://h.test/a ref=b p",
            ),
            (r#"{path = "../lib"}"#, "../lib"),
        ] {
            assert_eq!(dependency(written).unwrap(), meaning, "{written}");
        }
    }

    #[test]
    fn what_is_ambiguous_or_cannot_be_fetched_is_refused() {
        let unknown = AddressError::UnknownParameter("tag".into());
        for (written, error) in [
            ("oci://h.test/a:1?tag=2", AddressError::SeveralVersions),
            ("oci://h.test", AddressError::Malformed),
            ("oci://me:word@h.test/a", AddressError::HasCredentials),
            ("git::ssh://h.test/a", AddressError::Ssh),
            ("git::https://h.test/a?tag=1", unknown),
        ] {
            assert_eq!(source(written), Err(error), "{written}");
        }
        let both = r#"{git = "https://h.test/a", tag = "1", branch = "b"}"#;
        assert_eq!(dependency(both), Err(AddressError::SeveralVersions));
        assert_eq!(dependency("1.31"), Err(AddressError::UnknownForm));
    }
}
