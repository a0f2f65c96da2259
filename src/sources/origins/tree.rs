//! Fetching a folder as plain files, from a registry, Git or a URL.

use super::credentials::basic_authorization;
use super::files::{self, Files, FilesError};
use super::folder::{COMMITS, TREES};
use super::git::{self, Repository};
use super::limits::{MAX_MODULE_BYTES, MAX_TIME};
use super::origin::OriginError;
use super::registry::{self, Registry};
use super::url::Url;
use super::web::{Web, digest_of};
use super::{FetchError, FetchRules};
use crate::payload::Values;

/// The name of a downloaded file that is no archive.
const ONLY_FILE: &str = "main.k";
/// Where a tar has the word `ustar`.
const TAR_MARK_OFFSET: usize = 257;

#[derive(Clone, Debug, PartialEq)]
pub struct TreeOrigin {
    pub url: Url,
    pub version: TreeVersion,
    /// Empty for the root.
    pub folder: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TreeVersion {
    /// A tag or a digest. With neither, the tag that is the highest version.
    Artifact(Option<String>),
    /// A branch, a tag or a commit. With none, the default branch.
    Git(Option<String>),
    /// Whatever is at the URL.
    File,
}

pub struct Tree {
    /// A digest or a commit.
    pub id: String,
    /// By their path from the folder.
    pub files: Values,
}

#[derive(Clone, Default)]
pub struct Password {
    pub user: Vec<u8>,
    pub word: Vec<u8>,
}

impl TreeOrigin {
    /// Whether it can never have other content.
    pub fn is_fixed(&self) -> bool {
        match &self.version {
            TreeVersion::Artifact(Some(reference)) => registry::is_digest(reference),
            TreeVersion::Git(Some(name)) => git::is_commit(name),
            _ => false,
        }
    }

    /// What the origin has now. `None` if that has an id which `is_known`.
    pub async fn fetch(
        &self,
        rules: &FetchRules,
        password: Option<&Password>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Option<Tree>, FetchError> {
        let login = password.map(|it| [it.user.trim_ascii(), it.word.trim_ascii()].join(&b':'));
        let login = login.as_deref().and_then(basic_authorization);
        let web = Web::with_login(rules, login);
        let fetch = async {
            match &self.version {
                TreeVersion::Artifact(tag) => self.artifact(&web, tag.as_deref(), is_known).await,
                TreeVersion::Git(name) => self.commit(&web, name.as_deref(), is_known).await,
                TreeVersion::File => self.file(&web, is_known).await,
            }
        };
        let fetched = tokio::time::timeout(MAX_TIME, Box::pin(fetch)).await;
        fetched.map_err(|_| FetchError::TimedOut)?
    }

    async fn artifact(
        &self,
        web: &Web<'_>,
        reference: Option<&str>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Option<Tree>, FetchError> {
        let mut registry = Registry::new(web, &self.url);
        let reference = match reference {
            Some(reference) => reference.to_owned(),
            None => highest_version(registry.tags().await?).ok_or(FetchError::NoVersionTag)?,
        };
        let manifest = registry.manifest(&reference).await?;
        if is_known(&manifest.digest) {
            return Ok(None);
        }
        let [layer] = manifest.layers() else {
            return Err(FetchError::WrongArtifact(
                "the artifact must have one layer",
            ));
        };
        let archive = registry.blob_within(layer, MAX_MODULE_BYTES).await?;
        self.unpacked(manifest.digest, async { Ok(archive) }).await
    }

    async fn commit(
        &self,
        web: &Web<'_>,
        name: Option<&str>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Option<Tree>, FetchError> {
        let name = name.unwrap_or(git::DEFAULT_BRANCH);
        if !git::is_name(name) {
            return Err(OriginError::Version("branch, tag or commit").into());
        }
        let repository = Repository::open(web, &self.url).await?;
        let reference = repository.resolve(name).await?;
        if is_known(&reference.commit) {
            return Ok(None);
        }
        let _room = COMMITS.acquire().await;
        let commit = repository.fetch(&reference).await?;
        let archive = repository.archive(&commit, &self.folder);
        self.unpacked(commit.clone(), archive).await
    }

    async fn file(
        &self,
        web: &Web<'_>,
        is_known: impl Fn(&str) -> bool,
    ) -> Result<Option<Tree>, FetchError> {
        let login = web.login_at(&self.url.site);
        let reply = web.get(&self.url, "*/*", &login).await?;
        let bytes = reply.bytes("the file", MAX_MODULE_BYTES).await?;
        if bytes.trim_ascii().is_empty() {
            return Err(FetchError::WrongArtifact("the file is empty"));
        }
        let id = digest_of(&bytes);
        if is_known(&id) {
            return Ok(None);
        }
        let is_tar = (bytes.get(TAR_MARK_OFFSET..)).is_some_and(|it| it.starts_with(b"ustar"));
        if is_tar || str::from_utf8(&bytes).is_err() {
            return self.unpacked(id, async { Ok(bytes) }).await;
        }
        let files = [(ONLY_FILE.into(), bytes)].into();
        Ok(Some(Tree { id, files }))
    }

    /// `archive` runs only once there is memory for it.
    async fn unpacked(
        &self,
        id: String,
        archive: impl Future<Output = Result<Vec<u8>, FetchError>>,
    ) -> Result<Option<Tree>, FetchError> {
        let _permit = TREES.acquire().await;
        let (archive, folder) = (archive.await?, self.folder.clone());
        let files = tokio::task::spawn_blocking(move || unpack(&archive, &folder));
        let files = files.await.map_err(|_| FetchError::Crashed)??;
        Ok(Some(Tree { id, files }))
    }
}

/// kpm pushes a plain tar under the media type of a gzipped one, so only the content tells.
fn unpack(archive: &[u8], folder: &str) -> Result<Values, FilesError> {
    let mut files = Files::around(folder);
    if files::is_gzip(archive) {
        files.add_gzipped_tar(archive)?;
    } else {
        files.add_tar(archive)?;
    }
    let owned = |(path, content): (&str, &Vec<u8>)| (path.into(), content.clone());
    Ok(files.folder(folder)?.into_iter().map(owned).collect())
}

/// Of the tags that are numbers with dots, such as `1.31` or `v0.2.1`. That leaves out `latest`,
/// pre-releases and build numbers.
pub fn highest_version(tags: impl IntoIterator<Item = String>) -> Option<String> {
    let numbered = tags.into_iter().filter_map(|tag| {
        let parts = tag.trim_start_matches('v').split('.');
        let numbers: Vec<u64> = parts.map(|it| it.parse().ok()).collect::<Option<_>>()?;
        (numbers.len() > 1).then_some((numbers, tag))
    });
    numbered.max().map(|(_, tag)| tag)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_highest_version_goes_by_numbers() {
        let highest = |tags: &str| highest_version(tags.split(' ').map(String::from));
        let tags = "latest 1.9 v1.10 1.10.1 2.0.0-rc.1 20260101 0.99.0";
        assert_eq!(highest(tags).unwrap(), "1.10.1");
        assert_eq!(highest("latest main"), None);
    }
}
