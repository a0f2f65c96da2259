//! Reading one commit of a Git repository. It is fetched into a bare repository in a temporary
//! folder, and nothing is checked out.

mod program;

use std::sync::LazyLock;

use regex::Regex;

use self::program::Git;
use super::files::{self, FilesError, MAX_TAR_BYTES, is_within};
use super::limits::MAX_LISTING_BYTES;
use super::url::Url;
use super::web::Web;
use super::{FetchError, FetchReason};

pub const DEFAULT_BRANCH: &str = "HEAD";
const SUBMODULE_MODE: &str = "160000";
const LINK_MODE: &str = "120000";

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GitError {
    #[error("the program git is not installed; Outfitter's default image has it")]
    NotInstalled,
    #[error("the program git must be of version 2.37 or later")]
    TooOld,
    #[error("git cannot be run in a temporary folder: {0}")]
    Local(std::io::ErrorKind),
    #[error("the repository needs a valid username and password in secretName")]
    LoginRefused,
    #[error("the server redirects, which is not followed for Git; give the repository's own url")]
    Redirected,
    #[error("there is no repository at url")]
    NoRepository,
    #[error("the repository has no branch, tag or commit {0}")]
    NoSuchName(String),
    #[error("{0} is both a branch and a tag; write refs/heads/{0} or refs/tags/{0}")]
    Ambiguous(String),
    #[error("{0:?} is a submodule, and submodules are not supported")]
    Submodule(String),
    #[error("`git {0}` failed")]
    Failed(String),
}

impl GitError {
    pub(super) fn reason(&self) -> FetchReason {
        match self {
            Self::NotInstalled | Self::TooOld | Self::Local(_) | Self::Failed(_) => {
                FetchReason::Unavailable
            }
            Self::LoginRefused => FetchReason::Unauthorized,
            Self::NoRepository | Self::NoSuchName(_) | Self::Ambiguous(_) => FetchReason::NotFound,
            Self::Redirected | Self::Submodule(_) => FetchReason::NotAllowed,
        }
    }
}

pub struct Repository {
    git: Git,
    url: String,
}

/// What a version names.
#[derive(Debug, PartialEq)]
pub struct Reference {
    /// The full name of a branch or tag, or a commit's id.
    name: String,
    pub commit: String,
}

impl Repository {
    pub async fn open(web: &Web<'_>, url: &Url) -> Result<Self, FetchError> {
        let addresses = web.resolve(&url.site).await?;
        Ok(Self {
            git: Git::new(&url.site, &addresses, &web.credentials).await?,
            url: url.to_string(),
        })
    }

    pub async fn resolve(&self, version: &str) -> Result<Reference, FetchError> {
        if is_commit(version) {
            return Ok(Reference {
                name: version.into(),
                commit: version.into(),
            });
        }
        let names = full_names(version);
        let peeled: Vec<_> = names.iter().map(|name| format!("{name}^{{}}")).collect();
        let mut arguments = vec!["ls-remote", "--", &self.url];
        arguments.extend(names.iter().chain(&peeled).map(String::as_str));
        let listing = self.git.run(&arguments, MAX_LISTING_BYTES).await?;
        Ok(find(version, &String::from_utf8_lossy(&listing))?)
    }

    /// Returns the commit that came, since a branch may have moved on.
    pub async fn fetch(&self, reference: &Reference) -> Result<String, FetchError> {
        let name = &reference.name;
        let arguments = [
            "fetch",
            "-q",
            "--depth=1",
            "--no-tags",
            "--",
            &self.url,
            name,
        ];
        self.git.run(&arguments, MAX_LISTING_BYTES).await?;
        let arguments = ["rev-parse", "--verify", "FETCH_HEAD^{commit}"];
        let commit = self.git.run(&arguments, MAX_LISTING_BYTES).await?;
        Ok(String::from_utf8_lossy(&commit).trim().into())
    }

    /// A tar of the folder, or of the whole tree if the folder may refer to the rest.
    pub async fn archive(&self, commit: &str, folder: &str) -> Result<Vec<u8>, FetchError> {
        let arguments = ["ls-tree", "-r", "-z", commit];
        let listing = self.git.run(&arguments, MAX_TAR_BYTES).await?;
        let mut arguments = vec!["archive", "--format=tar", commit];
        if stands_alone(folder, &String::from_utf8_lossy(&listing))? {
            arguments.extend(["--", folder]);
        }
        self.git.run(&arguments, MAX_TAR_BYTES).await
    }
}

pub fn is_commit(version: &str) -> bool {
    static COMMIT: LazyLock<Regex> = crate::pattern!("^[0-9a-f]{40}$");
    COMMIT.is_match(version)
}

/// Whether it can be a branch or a tag, and neither an option, a pattern nor a refspec.
pub fn is_name(version: &str) -> bool {
    static NAME: LazyLock<Regex> =
        crate::pattern!(r"^[^\x00-\x20\x7f~^:?*\[\\-][^\x00-\x20\x7f~^:?*\[\\]*$");
    NAME.is_match(version)
}

fn full_names(version: &str) -> Vec<String> {
    if version.starts_with("refs/") || version == DEFAULT_BRANCH {
        return vec![version.into()];
    }
    vec![
        format!("refs/heads/{version}"),
        format!("refs/tags/{version}"),
    ]
}

/// `git ls-remote` also lists the names that merely end in the one that was asked for.
fn find(version: &str, listing: &str) -> Result<Reference, GitError> {
    let id_of = |wanted: &str| {
        let mut lines = listing.lines().filter_map(|line| line.split_once('\t'));
        lines.find_map(|(id, name)| (name == wanted).then_some(id))
    };
    let mut found = full_names(version).into_iter().filter_map(|name| {
        // An annotated tag is an object of its own, and this form gives its commit.
        let commit = id_of(&format!("{name}^{{}}")).or(id_of(&name))?.into();
        Some(Reference { name, commit })
    });
    match (found.next(), found.next()) {
        (Some(reference), None) => Ok(reference),
        (Some(_), Some(_)) => Err(GitError::Ambiguous(version.into())),
        (None, _) => Err(GitError::NoSuchName(version.into())),
    }
}

/// Whether a folder below the root has neither a kustomization nor a link, by what `git ls-tree`
/// lists.
fn stands_alone(folder: &str, listing: &str) -> Result<bool, FetchError> {
    let mut exists = false;
    let mut refers = folder.is_empty();
    for (about, path) in listing.split('\0').filter_map(|line| line.split_once('\t')) {
        if !is_within(path, folder) && !is_within(folder, path) {
            continue;
        }
        if about.starts_with(SUBMODULE_MODE) {
            return Err(GitError::Submodule(path.into()).into());
        }
        let (parent, name) = path.rsplit_once('/').unwrap_or(("", path));
        refers |=
            about.starts_with(LINK_MODE) || (parent == folder && files::is_kustomization(name));
        exists |= is_within(path, folder);
    }
    if !exists && !refers {
        return Err(FilesError::NoFolder(folder.into()).into());
    }
    Ok(!refers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_matches_exactly_and_only_once() {
        let listing = "1\trefs/heads/old/refs/tags/v1\n2\trefs/tags/v1\n3\trefs/tags/v1^{}\n\
                       4\trefs/heads/both\n5\trefs/tags/both\n";
        let commit = |version| find(version, listing).map(|found| found.commit);
        assert_eq!(commit("v1"), Ok("3".into()));
        assert_eq!(commit("refs/tags/both"), Ok("5".into()));
        assert_eq!(commit("both"), Err(GitError::Ambiguous("both".into())));
        assert_eq!(commit("v"), Err(GitError::NoSuchName("v".into())));
    }

    #[test]
    fn only_the_submodules_that_touch_the_folder_matter() {
        let listing = "100644 blob 1\tapp/a.yaml\x00160000 commit 2\tapps/vendor\x00\
                       100644 blob 3\tprod/kustomization.yaml\x00";
        assert_eq!(stands_alone("app", listing), Ok(true));
        assert_eq!(stands_alone("prod", listing), Ok(false));
        for folder in ["", "apps", "apps/vendor/deploy"] {
            let error = GitError::Submodule("apps/vendor".into());
            assert_eq!(stands_alone(folder, listing), Err(error.into()));
        }
    }
}
