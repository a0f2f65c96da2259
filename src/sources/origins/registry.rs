//! Pulling from one repository of an OCI registry.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use http::StatusCode;
use http::header::{LINK, WWW_AUTHENTICATE};
use http_auth::{ChallengeParser, ChallengeRef};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::Regex;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::credentials::authorization;
use super::limits::{MAX_DOWNLOAD_BYTES, MAX_LISTING_BYTES};
use super::url::{Scheme, Url};
use super::web::{Login, Reply, Web, check_digest, digest_of};
use super::{FetchError, FetchReason};

const MANIFEST_TYPES: &str = "application/vnd.oci.image.manifest.v1+json, \
    application/vnd.oci.image.index.v1+json, application/vnd.docker.distribution.manifest.v2+json";
const CHART_TYPES: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    // From before Helm 3.7.
    "application/tar+gzip",
];
const MAX_DOCUMENT_BYTES: usize = 4 << 20;

pub struct Registry<'a> {
    web: &'a Web<'a>,
    /// The repository's folder in the registry's API.
    base: Url,
    repository: String,
    /// What the registry is sent: nothing, until it has said what it wants.
    login: Login,
}

/// An image manifest or an index.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct OciManifest {
    #[serde(skip)]
    pub digest: String,
    layers: Option<Vec<Descriptor>>,
    manifests: Option<Vec<Descriptor>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Descriptor {
    pub media_type: String,
    pub digest: String,
    annotations: Option<BTreeMap<String, String>>,
}

impl OciManifest {
    pub fn layers(&self) -> &[Descriptor] {
        self.layers.as_deref().unwrap_or_default()
    }

    pub fn manifests(&self) -> &[Descriptor] {
        self.manifests.as_deref().unwrap_or_default()
    }

    pub fn chart_layer(&self) -> Option<&Descriptor> {
        let mut layers = self.layers().iter();
        layers.find(|layer| CHART_TYPES.contains(&layer.media_type.as_str()))
    }
}

impl Descriptor {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }
}

impl<'a> Registry<'a> {
    pub fn new(web: &'a Web<'a>, repository: &Url) -> Self {
        let site = repository.site.of_registry().with_scheme(Scheme::Https);
        let name = repository.segments().collect::<Vec<_>>().join("/");
        Self {
            web,
            base: Url {
                site: site.clone(),
                path: format!("/v2/{name}"),
                query: None,
            },
            repository: name,
            login: Login { site, header: None },
        }
    }

    /// The tags of every page.
    pub async fn tags(&mut self) -> Result<Vec<String>, FetchError> {
        #[derive(Deserialize)]
        struct Page {
            tags: Option<Vec<String>>,
        }
        let what = format!("the list of tags of {}", self.repository);
        let mut tags = Vec::new();
        let mut length = 0;
        let mut next = Some(self.base.below("tags/list"));
        while let Some(url) = next {
            let reply = self.get(url, "application/json").await?;
            next = next_page(&reply)?;
            let page = reply.bytes(&what, MAX_LISTING_BYTES).await?;
            length += page.len();
            if length > MAX_LISTING_BYTES {
                let limit = MAX_LISTING_BYTES;
                return Err(FetchError::TooLarge { what, limit });
            }
            tags.extend(decode::<Page>(&what, &page)?.tags.into_iter().flatten());
        }
        Ok(tags)
    }

    /// The manifest with the digest, wherever the tag has moved since. Without one, the tag's.
    pub async fn resolve(
        &mut self,
        tag: &str,
        digest: Option<&str>,
    ) -> Result<OciManifest, FetchError> {
        if let Some(digest) = digest
            && let Some(manifest) = optional(self.manifest(digest).await)?
        {
            return Ok(manifest);
        }
        let manifest = self.manifest(tag).await?;
        check_digest("the manifest", &manifest.digest, digest)?;
        Ok(manifest)
    }

    /// `reference` is a tag or a digest.
    pub async fn manifest(&mut self, reference: &str) -> Result<OciManifest, FetchError> {
        if !is_tag(reference) && !is_digest(reference) {
            return Err(FetchError::Malformed("a tag or digest".into()));
        }
        let what = format!("the manifest {}:{reference}", self.repository);
        let url = self.base.below(&format!("manifests/{reference}"));
        let reply = self.get(url, MANIFEST_TYPES).await?;
        let announced = reply.headers.get("docker-content-digest");
        let announced = announced.and_then(|it| it.to_str().ok().map(str::to_owned));
        let bytes = reply.bytes(&what, MAX_DOCUMENT_BYTES).await?;
        let digest = digest_of(&bytes);
        for promised in [Some(reference), announced.as_deref()] {
            check_digest("the manifest", &digest, promised.filter(|it| is_digest(it)))?;
        }
        Ok(OciManifest {
            digest,
            ..decode(&what, &bytes)?
        })
    }

    /// The index of the manifests that are about this one, such as its signatures.
    pub async fn referrers(&mut self, digest: &str) -> Result<OciManifest, FetchError> {
        let url = self.base.below(&format!("referrers/{digest}"));
        let reply = self.get(url, MANIFEST_TYPES).await?;
        if reply.status.is_client_error() && reply.status != StatusCode::TOO_MANY_REQUESTS {
            // Where the API is missing, clients keep the index under a tag.
            let index = self.manifest(&digest.replace(':', "-")).await;
            return Ok(optional(index)?.unwrap_or_default());
        }
        let what = "the list of signatures";
        decode(what, &reply.bytes(what, MAX_DOCUMENT_BYTES).await?)
    }

    pub async fn blob(&mut self, layer: &Descriptor) -> Result<Vec<u8>, FetchError> {
        self.blob_within(layer, MAX_DOWNLOAD_BYTES).await
    }

    pub async fn blob_within(
        &mut self,
        layer: &Descriptor,
        limit: usize,
    ) -> Result<Vec<u8>, FetchError> {
        if !is_digest(&layer.digest) {
            return Err(FetchError::Malformed("a layer's SHA-256 digest".into()));
        }
        let url = self.base.below(&format!("blobs/{}", layer.digest));
        let reply = self.get(url, "*/*").await?;
        let bytes = reply.bytes("a layer", limit).await?;
        check_digest("a layer", &digest_of(&bytes), Some(&layer.digest))?;
        Ok(bytes)
    }

    /// Logs in if the registry asks for it, which it does again when a token has expired.
    async fn get(&mut self, mut url: Url, accept: &str) -> Result<Reply, FetchError> {
        let reply = match self.web.get(&url, accept, &self.login).await {
            // `oci://` does not say which of the two a registry speaks.
            Err(FetchError::NoTls(site))
                if site == self.base.site && self.web.rules.allows_plain(&site) =>
            {
                self.base.site.scheme = Scheme::Http;
                url.site = self.base.site.clone();
                self.login.site = url.site.clone();
                self.web.get(&url, accept, &self.login).await?
            }
            reply => reply?,
        };
        // A host that the registry has redirected to gets no say in where credentials go.
        if reply.status != StatusCode::UNAUTHORIZED || reply.url.site != self.base.site {
            return Ok(reply);
        }
        self.login = self.log_in(&reply).await?;
        self.web.get(&url, accept, &self.login).await
    }

    async fn log_in(&self, refusal: &Reply) -> Result<Login, FetchError> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let Some(service) = self.token_service(refusal)? else {
            return Ok(self.web.login_at(&self.base.site));
        };
        let what = format!("a token for {}", self.repository);
        let login = self.web.login_at(&service.site);
        let reply = self.web.get(&service, "application/json", &login).await?;
        let grant: Grant = decode(&what, &reply.bytes(&what, MAX_DOCUMENT_BYTES).await?)?;
        let token = grant.token.filter(|token| !token.is_empty());
        let header = (token.or(grant.access_token)).and_then(|it| authorization("Bearer", &it));
        Ok(Login {
            site: self.base.site.clone(),
            header: Some(header.ok_or(FetchError::Malformed(what))?),
        })
    }

    /// Where to ask for a token to pull with. `None` if the registry wants the password itself.
    fn token_service(&self, refusal: &Reply) -> Result<Option<Url>, FetchError> {
        let headers = refusal.headers.get_all(WWW_AUTHENTICATE).into_iter();
        let bearer = (headers.filter_map(|header| header.to_str().ok()))
            .flat_map(|header| ChallengeParser::new(header).map_while(Result::ok))
            .find(|challenge| challenge.scheme.eq_ignore_ascii_case("bearer"));
        let Some(realm) = bearer.as_ref().and_then(|it| parameter(it, "realm")) else {
            return Ok(None);
        };
        let mut url = refusal.link(&realm)?;
        let service = bearer.and_then(|it| parameter(&it, "service"));
        let scope = Some(format!("repository:{}:pull", self.repository));
        let mut query = Vec::from_iter(url.query);
        for (name, value) in [("service", service), ("scope", scope)] {
            let value = value.as_deref();
            let value = value.map(|value| utf8_percent_encode(value, NON_ALPHANUMERIC));
            query.extend(value.map(|value| format!("{name}={value}")));
        }
        url.query = Some(query.join("&"));
        Ok(Some(url))
    }
}

fn parameter(challenge: &ChallengeRef<'_>, name: &str) -> Option<String> {
    let mut parameters = challenge.params.iter();
    let (_, value) = parameters.find(|(key, _)| key.eq_ignore_ascii_case(name))?;
    Some(value.to_unescaped())
}

fn next_page(reply: &Reply) -> Result<Option<Url>, FetchError> {
    static NEXT: LazyLock<Regex> = crate::pattern!(r#"<([^>]*)>[^,]*;\s*rel="?next"#);
    let mut links = reply.headers.get_all(LINK).into_iter();
    let next = links.find_map(|link| NEXT.captures(link.to_str().ok()?));
    next.map(|next| reply.link(&next[1])).transpose()
}

fn decode<T: DeserializeOwned>(what: &str, bytes: &[u8]) -> Result<T, FetchError> {
    serde_json::from_slice(bytes).map_err(|_| FetchError::Malformed(what.into()))
}

/// `None` for what the registry does not have.
pub fn optional<T>(result: Result<T, FetchError>) -> Result<Option<T>, FetchError> {
    match result {
        Err(error) if error.reason() == FetchReason::NotFound => Ok(None),
        result => result.map(Some),
    }
}

pub fn is_tag(text: &str) -> bool {
    static TAG: LazyLock<Regex> = crate::pattern!("^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$");
    TAG.is_match(text)
}

pub fn is_digest(text: &str) -> bool {
    static DIGEST: LazyLock<Regex> = crate::pattern!("^sha256:[0-9a-f]{64}$");
    DIGEST.is_match(text)
}
