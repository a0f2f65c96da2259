//! What an entry of `spec.resources` asks to have fetched, checked and without what does not matter
//! to the fetch.

use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::signature::PublicKey;
use super::url::{Scheme, Url, UrlError};
use super::{files, git, registry};
use crate::api::outfitter::addon_ledger::{AddonLedger, SourcePin, SourceVersion};
use crate::api::outfitter::addon_source::{Misfit, ResourceKind, SourceSpec, is_exact_version};
use crate::api::units::{Span, UnitError};
use crate::payload::digest;

const DEFAULT_INTERVAL: Duration = Duration::from_mins(10);
const LEAST_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum OriginError {
    #[error(transparent)]
    Misfit(#[from] Misfit),
    #[error("url {0}")]
    Url(#[from] UrlError),
    #[error("url must begin with {0}")]
    WrongScheme(&'static str),
    #[error("url must name a repository, without a tag, a digest or a query")]
    NoRepository,
    #[error("chart must be a name of letters, digits, dashes, dots and underscores")]
    Chart,
    #[error("version is no {0}")]
    Version(&'static str),
    #[error("digest must be sha256: and 64 hex digits")]
    Digest,
    #[error("a range cannot have a digest")]
    DigestOfRange,
    #[error("path must be a folder below the root, without ..")]
    Path,
    #[error("interval: {0}")]
    Interval(#[from] UnitError),
    #[error("interval must be at least {LEAST_INTERVAL:?}")]
    ShortInterval,
    #[error("publicKeys is only for oci://; provenance files are not supported")]
    KeysWithoutRegistry,
    #[error(
        "publicKeys[{0}] is no ECDSA P-256 public key as PEM; keyless signatures are not supported"
    )]
    Key(usize),
}

/// Sources with equal origins can share a fetch.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Origin {
    pub(super) kind: OriginKind,
    pub(super) url: Url,
    /// Empty for a file.
    pub(super) version: String,
    pub(super) digest: Option<String>,
    /// Empty for the root.
    pub(super) folder: String,
    pub(super) is_chart: bool,
    pub(super) keys: Vec<PublicKey>,
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum OriginKind {
    Chart(String),
    Artifact,
    Git,
    File,
}

impl OriginKind {
    /// For the metrics, and a part of [`Origin::place`].
    pub fn word(&self) -> &'static str {
        match self {
            Self::Chart(_) => "Chart",
            Self::Artifact => "OCI",
            Self::Git => "Git",
            Self::File => "URL",
        }
    }
}

impl Origin {
    /// `None` for a ConfigMap or Secret.
    pub fn of(resource: &SourceSpec) -> Option<Result<Self, OriginError>> {
        let chart = resource.chart.as_ref().unwrap_or(&resource.name);
        let kind = match resource.kind {
            ResourceKind::Secret | ResourceKind::ConfigMap => return None,
            ResourceKind::Chart => OriginKind::Chart(chart.clone()),
            ResourceKind::Oci => OriginKind::Artifact,
            ResourceKind::Git => OriginKind::Git,
            ResourceKind::Url => OriginKind::File,
        };
        Some(Self::new(kind, resource))
    }

    fn new(kind: OriginKind, resource: &SourceSpec) -> Result<Self, OriginError> {
        if let Some(misfit) = resource.misfits().into_iter().next() {
            return Err(misfit.into());
        }
        interval(resource)?;
        let keys = resource.public_keys.iter().enumerate();
        let keys = keys.map(|(index, pem)| PublicKey::from_pem(pem).ok_or(OriginError::Key(index)));
        let path = resource.path.as_deref().unwrap_or_default();
        let origin = Self {
            kind,
            url: Url::parse(resource.url.as_deref().unwrap_or_default())?,
            version: resource.version.clone().unwrap_or_default(),
            digest: resource.digest.clone(),
            folder: files::clean(path).map_err(|_| OriginError::Path)?,
            is_chart: resource.is_chart(),
            keys: keys.collect::<Result<_, _>>()?,
            secret_name: resource.secret_name.clone(),
        };
        origin.validate_url()?;
        origin.validate_version()?;
        Ok(origin)
    }

    fn validate_url(&self) -> Result<(), OriginError> {
        static CHART: LazyLock<Regex> = crate::pattern!(r"^(?-u)\w[\w.-]*(/\w[\w.-]*)*$");
        let url = &self.url;
        let is_registry = url.site.scheme == Scheme::Oci;
        match &self.kind {
            OriginKind::Chart(chart) if !CHART.is_match(chart) => Err(OriginError::Chart),
            OriginKind::Artifact if !is_registry => Err(OriginError::WrongScheme("oci://")),
            OriginKind::Artifact if url.segments().next().is_none() => {
                Err(OriginError::NoRepository)
            }
            OriginKind::Git | OriginKind::File if is_registry => {
                Err(OriginError::WrongScheme("https://"))
            }
            _ if is_registry && url.path_and_query().contains([':', '@', '?']) => {
                Err(OriginError::NoRepository)
            }
            _ if !is_registry && !self.keys.is_empty() => Err(OriginError::KeysWithoutRegistry),
            _ => Ok(()),
        }
    }

    fn validate_version(&self) -> Result<(), OriginError> {
        let version = &self.version;
        match (&self.kind, &self.digest) {
            (_, Some(digest)) if !registry::is_digest(digest) => Err(OriginError::Digest),
            (_, Some(_)) if self.range().is_some() => Err(OriginError::DigestOfRange),
            (OriginKind::Artifact, _) if !registry::is_tag(version) => {
                Err(OriginError::Version("tag"))
            }
            (OriginKind::Git, _) if !git::is_name(version) => {
                Err(OriginError::Version("branch, tag or commit"))
            }
            _ => Ok(()),
        }
    }

    /// A chart's version, unless it is exact.
    pub fn range(&self) -> Option<&str> {
        let is_range =
            matches!(self.kind, OriginKind::Chart(_)) && !is_exact_version(&self.version);
        is_range.then_some(&self.version)
    }

    /// Whether it is fetched once, and not checked at intervals.
    pub fn is_fixed(&self) -> bool {
        match self.kind {
            OriginKind::Chart(_) => self.range().is_none(),
            OriginKind::Artifact | OriginKind::File => self.digest.is_some(),
            OriginKind::Git => git::is_commit(&self.version),
        }
    }

    /// A digest of all that decides the content, but for the version. This is a stored format.
    fn place(&self) -> String {
        let chart = match &self.kind {
            OriginKind::Chart(chart) => chart,
            _ => "",
        };
        let (url, is_chart) = (self.url.to_string(), self.is_chart.to_string());
        let fields = [self.kind.word(), &url, chart, &self.folder, &is_chart];
        let keys = self.keys.iter().map(PublicKey::bytes);
        digest::of::<16>(fields.map(str::as_bytes).into_iter().chain(keys))
    }

    pub fn pin(&self, name: &str, found: SourceVersion, refreshed: Option<String>) -> SourcePin {
        SourcePin {
            name: name.into(),
            found,
            place: self.place(),
            asked: self.version.clone(),
            refreshed,
        }
    }

    /// The pin that satisfies this source, and the id of the revision that has its content. For a
    /// fixed origin an earlier revision will do, so that a return to it needs no fetch.
    pub fn pin_in<'a>(
        &self,
        name: &str,
        ledger: &'a AddonLedger,
    ) -> Option<(&'a str, &'a SourcePin)> {
        let place = self.place();
        let satisfies = |pin: &&SourcePin| {
            let found = &pin.found;
            let is_version = [&found.version, &found.commit]
                .into_iter()
                .any(|it| it.as_ref() == Some(&self.version));
            pin.name == name
                && pin.place == place
                && (pin.asked == self.version || is_version)
                && (self.digest.is_none() || self.digest == found.digest)
        };
        let earlier = ledger.history.iter().rev().filter(|_| self.is_fixed());
        let mut records = ledger.newest().into_iter().chain(earlier);
        records
            .find_map(|record| Some((record.id.as_str(), record.sources.iter().find(satisfies)?)))
    }
}

/// How often the source is checked, if its origin is not fixed.
pub fn interval(resource: &SourceSpec) -> Result<Duration, OriginError> {
    let written = resource.interval.as_ref();
    let interval = written.map_or(Ok(DEFAULT_INTERVAL), Span::duration)?;
    if interval < LEAST_INTERVAL {
        return Err(OriginError::ShortInterval);
    }
    Ok(interval)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// A chart, but for the changes.
    fn origin(changes: &Value) -> Result<Origin, OriginError> {
        let mut entry =
            json!({"kind": "Chart", "name": "web", "url": "https://example.org", "version": "1.x"});
        for (field, value) in changes.as_object().unwrap() {
            entry[field] = value.clone();
        }
        Origin::of(&serde_json::from_value(entry).unwrap()).unwrap()
    }

    #[test]
    fn a_field_that_cannot_be_used_is_named() {
        let digest = format!("sha256:{}", "0".repeat(64));
        for (changes, cause) in [
            (json!({"chart": "../other"}), "chart must be a name"),
            (json!({"digest": digest}), "a range cannot have a digest"),
            (json!({"interval": "9s"}), "at least 10s"),
            (json!({"url": "oci://example.org/web:1"}), "without a tag"),
            (json!({"publicKeys": ["me@example.org"]}), "keyless"),
            (json!({"kind": "OCI"}), "must begin with oci://"),
            (json!({"kind": "Git", "version": "--all"}), "no branch"),
            (json!({"kind": "Git", "path": "a/../.."}), "path must be"),
            (json!({"kind": "Git", "url": "ssh://example.org/a"}), "SSH"),
        ] {
            let error = origin(&changes).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_pin_satisfies_what_it_was_made_for_and_its_own_version() {
        let record = |id: &str, version: &str| {
            let found = SourceVersion {
                version: Some(version.into()),
                ..SourceVersion::default()
            };
            let pin = origin(&json!({})).unwrap().pin("web", found, None);
            let began = "2026-01-02T03:04:05Z";
            json!({"id": id, "number": 1, "began": began, "phase": "Completed", "sources": [pin]})
        };
        let ledger =
            json!({"current": "b", "history": [record("a", "1.0.0"), record("b", "1.1.0")]});
        let ledger = serde_json::from_value(ledger).unwrap();
        for (changes, revision) in [
            (json!({"secretName": "login", "interval": "1h"}), Some("b")),
            (json!({"version": "1.0.0"}), Some("a")),
            (json!({"version": "1.2.0"}), None),
            (json!({"version": "1.0.x"}), None),
            (json!({"url": "https://example.net"}), None),
            (json!({"chart": "other"}), None),
        ] {
            let pinned = origin(&changes).unwrap().pin_in("web", &ledger);
            assert_eq!(pinned.map(|(id, _)| id), revision, "{changes}");
        }
    }
}
