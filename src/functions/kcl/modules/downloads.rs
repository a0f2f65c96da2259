//! Brings remote modules into the cache: only from where the operator allows, once for all the
//! composites that need one, and again when a tag or a branch may have moved.

use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use parking_lot::Mutex;

use super::address::{PackageName, RemoteModule};
use super::cache::ModuleCache;
use super::folder::{ModulePath, PackageManifest};
use crate::client::PassProgress;
use crate::functions::kcl::input::{INSECURE_ANNOTATION, RegistryLogin};
use crate::payload::digest;
use crate::sources::origins::{
    FetchError, FetchReason, FetchRules, Forbidden, HostPrefix, Password, TreeOrigin, TreeVersion,
    Url, highest_version,
};

const CHECK_INTERVAL: Duration = Duration::from_mins(10);
/// A failure stands for this long, so that a thousand composites do not each try.
const RETRY_PAUSE: Duration = Duration::from_secs(5);

/// What the operator allows, and where downloads go.
#[derive(Clone)]
pub struct DownloadOptions {
    pub allowed: Vec<HostPrefix>,
    pub rules: FetchRules,
    pub cache: Arc<ModuleCache>,
}

/// Each message continues the module's name.
#[derive(Clone, Debug, thiserror::Error)]
pub enum DownloadError {
    #[error("is remote, and is downloaded only with --kcl-allow-source={0}")]
    NotAllowed(String),
    #[error(
        "cannot be downloaded: {0}; for plain HTTP, annotate the input with \
         {INSECURE_ANNOTATION}: \"true\""
    )]
    NeedsPlainHttp(Box<FetchError>),
    #[error(
        "cannot be downloaded: {0} wants a valid username and password, in the step's credential \
         kcl-registry, whose url must be that host"
    )]
    Unauthorized(String),
    #[error("cannot be downloaded: {0}")]
    Fetch(Box<FetchError>),
    #[error("cannot be stored in the directory of --kcl-cache: {0}")]
    Cache(std::io::ErrorKind),
    #[error("has no package {0} of that version")]
    NoSuchPackage(String),
}

impl DownloadError {
    fn of(error: FetchError, url: &Url) -> Self {
        match error {
            FetchError::NoTls(_) | FetchError::Forbidden(Forbidden::Plain(_)) => {
                Self::NeedsPlainHttp(error.into())
            }
            _ if error.reason() == FetchReason::Unauthorized => {
                Self::Unauthorized(url.site.to_string())
            }
            _ => Self::Fetch(error.into()),
        }
    }
}

/// What one step brings to its downloads.
pub struct StepAccess {
    pub allows_plain: bool,
    /// The password, and the one host that it is for.
    login: Option<(String, Password)>,
}

impl StepAccess {
    /// A login without a `url` is for the host of `source`, if the step's program is remote.
    pub fn new(allows_plain: bool, login: Option<RegistryLogin>, source: Option<&Url>) -> Self {
        let login = login.and_then(|login| {
            let address = login.url.trim();
            let host = match address.split_once("://") {
                _ if address.is_empty() => host_of(source?),
                Some(_) => host_of(&Url::parse(address).ok()?),
                None => host_of(&Url::parse(&format!("https://{address}")).ok()?),
            };
            Some((host, login.password))
        });
        Self {
            allows_plain,
            login,
        }
    }

    fn password_for(&self, url: &Url) -> Option<&Password> {
        let (host, password) = self.login.as_ref()?;
        (*host == host_of(url)).then_some(password)
    }

    /// Steps share a download only if they reach it in the same way, so none gets what it could not
    /// fetch itself.
    fn key_of(&self, origin: &TreeOrigin) -> String {
        let (kind, version) = match &origin.version {
            TreeVersion::Artifact(version) => ("artifact", version.as_deref()),
            TreeVersion::Git(version) => ("git", version.as_deref()),
            TreeVersion::File => ("file", None),
        };
        let (url, plain) = (origin.url.to_string(), self.allows_plain.to_string());
        let place = [kind, &url, version.unwrap_or(""), &origin.folder, &plain];
        let password = self.password_for(&origin.url).cloned().unwrap_or_default();
        let parts = place.map(str::as_bytes).into_iter();
        digest::of::<32>(parts.chain([&password.user[..], &password.word[..]]))
    }
}

fn host_of(url: &Url) -> String {
    url.site.of_registry().to_string()
}

pub struct Downloads {
    /// `None` if nothing is allowed.
    options: Option<DownloadOptions>,
    /// By the key in the cache.
    states: DashMap<String, Arc<DownloadState>>,
}

#[derive(Default)]
struct DownloadState {
    copy: Mutex<Option<Arc<LocalCopy>>>,
    /// Whoever holds the lock may fetch.
    last_try: tokio::sync::Mutex<Option<LastTry>>,
}

struct LastTry {
    ended: Instant,
    failure: Option<DownloadError>,
}

struct LocalCopy {
    root: ModulePath,
    packages: OnceLock<Vec<(ModulePath, PackageManifest)>>,
}

impl Downloads {
    pub fn new(options: Option<DownloadOptions>) -> Self {
        let states = DashMap::new();
        Self { options, states }
    }

    pub fn cache(&self) -> Option<&ModuleCache> {
        Some(&self.options.as_ref()?.cache)
    }

    /// The module's directory.
    pub async fn get(
        &self,
        module: &RemoteModule,
        access: &StepAccess,
    ) -> Result<ModulePath, DownloadError> {
        let url = &module.origin.url;
        let is_allowed = |it: &&DownloadOptions| it.allowed.iter().any(|prefix| prefix.covers(url));
        let Some(options) = self.options.as_ref().filter(is_allowed) else {
            // The path of a plain URL may hold a token.
            let path = if module.origin.version == TreeVersion::File {
                ""
            } else {
                &url.path
            };
            return Err(DownloadError::NotAllowed(format!("{}{path}", url.site)));
        };
        let key = access.key_of(&module.origin);
        let state = Arc::clone(&self.states.entry(key.clone()).or_default());
        let download = Download {
            options,
            origin: &module.origin,
            access,
            key,
            state: &state,
        };
        let copy = download.current_copy().await?;
        match &module.package {
            Some(package) => copy.package(package),
            None => Ok(copy.root.clone()),
        }
    }
}

struct Download<'a> {
    options: &'a DownloadOptions,
    origin: &'a TreeOrigin,
    access: &'a StepAccess,
    key: String,
    state: &'a DownloadState,
}

impl Download<'_> {
    async fn current_copy(&self) -> Result<Arc<LocalCopy>, DownloadError> {
        let mut last_try = match (self.state.last_try.try_lock(), self.copy()) {
            (Ok(last_try), _) => last_try,
            // Another pass is checking whether it has changed.
            (Err(_), Some(copy)) => return Ok(copy),
            (Err(_), None) => {
                PassProgress::current().step_aside();
                self.state.last_try.lock().await
            }
        };
        let since = last_try
            .as_ref()
            .map_or(Duration::MAX, |it| it.ended.elapsed());
        let failure = last_try.as_ref().and_then(|it| it.failure.clone());
        let known = self.copy();
        match (&known, failure) {
            (Some(copy), _) if self.origin.is_fixed() || since < CHECK_INTERVAL => {
                return Ok(Arc::clone(copy));
            }
            (None, Some(failure)) if since < RETRY_PAUSE => return Err(failure),
            _ => {}
        }

        let fetched = Box::pin(self.fetch(known.clone())).await;
        *last_try = Some(LastTry {
            ended: Instant::now(),
            failure: fetched.as_ref().err().cloned(),
        });
        fetched.or_else(|error| {
            let copy = known.ok_or_else(|| error.clone())?;
            tracing::warn!(host = %self.origin.url.site, "keeping a KCL module that {error}");
            Ok(copy)
        })
    }

    /// `None` if the cache has no copy.
    fn copy(&self) -> Option<Arc<LocalCopy>> {
        let mut copy = self.state.copy.lock();
        if copy.as_ref().is_none_or(|it| !it.root.path.is_dir()) {
            *copy = self.options.cache.newest(&self.key).map(LocalCopy::new);
        }
        copy.clone()
    }

    async fn fetch(&self, known: Option<Arc<LocalCopy>>) -> Result<Arc<LocalCopy>, DownloadError> {
        let (url, cache) = (&self.origin.url, Arc::clone(&self.options.cache));
        let rules = (self.options.rules).for_named_site(&url.site, self.access.allows_plain);
        let is_known = |id: &str| {
            (known.as_ref()).is_some_and(|copy| copy.root.path == cache.place_of(&self.key, id))
        };
        let tree = self
            .origin
            .fetch(&rules, self.access.password_for(url), is_known);
        let tree = tree.await.map_err(|error| DownloadError::of(error, url))?;
        let Some(tree) = tree else {
            return known.ok_or(DownloadError::Cache(std::io::ErrorKind::NotFound));
        };
        let key = self.key.clone();
        let stored = tokio::task::spawn_blocking(move || cache.store(&key, &tree)).await;
        let stored = stored.map_err(|_| DownloadError::Fetch(FetchError::Crashed.into()))?;
        let copy = LocalCopy::new(stored.map_err(|error| DownloadError::Cache(error.kind()))?);
        *self.state.copy.lock() = Some(Arc::clone(&copy));
        Ok(copy)
    }
}

impl LocalCopy {
    fn new(place: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            root: ModulePath::root(place),
            packages: OnceLock::new(),
        })
    }

    fn package(&self, wanted: &PackageName) -> Result<ModulePath, DownloadError> {
        let packages = self.packages.get_or_init(|| self.root.packages()).iter();
        let mut named = packages.filter(|(_, it)| it.name() == Some(&wanted.name));
        let versions = named
            .clone()
            .filter_map(|(_, it)| Some(it.version()?.into()));
        let version = wanted.version.clone().or_else(|| highest_version(versions));
        let found = named.find(|(_, it)| version.is_none() || it.version() == version.as_deref());
        let found = found.ok_or_else(|| DownloadError::NoSuchPackage(wanted.name.clone()))?;
        Ok(found.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn origin(url: &str) -> TreeOrigin {
        TreeOrigin {
            url: Url::parse(url).unwrap(),
            version: TreeVersion::Artifact(None),
            folder: String::new(),
        }
    }

    fn access(url: &str, word: &str) -> StepAccess {
        let password = Password {
            user: "me".into(),
            word: word.into(),
        };
        let url = url.into();
        let source = origin("oci://source.test/a").url;
        StepAccess::new(false, Some(RegistryLogin { url, password }), Some(&source))
    }

    #[test]
    fn a_password_goes_only_to_its_own_host_or_else_the_sources() {
        let hosts = ["source.test", "own.test", "own.test:5000"];
        let urls = hosts.map(|host| origin(&format!("oci://{host}/a")).url);
        for (written, expected) in [
            ("", [true, false, false]),
            ("own.test", [false, true, false]),
            ("https://own.test/v2/\n", [false, true, false]),
            ("http://own.test:5000", [false, false, true]),
            ("no host", [false; 3]),
        ] {
            let access = access(written, "word");
            let sent = urls
                .each_ref()
                .map(|url| access.password_for(url).is_some());
            assert_eq!(sent, expected, "{written}");
        }
    }

    #[test]
    fn a_download_is_shared_only_under_the_same_password_and_protocol() {
        let private = origin("oci://source.test/a");
        let key = access("", "word").key_of(&private);
        assert_eq!(access("source.test", "word").key_of(&private), key);
        assert_ne!(access("", "other").key_of(&private), key);
        let mut plain = access("", "word");
        plain.allows_plain = true;
        assert_ne!(plain.key_of(&private), key);
    }
}
