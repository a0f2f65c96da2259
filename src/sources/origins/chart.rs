//! Fetching a packaged chart, from a Helm repository or a registry.

use super::index::{self, IndexEntry};
use super::limits::{MAX_DOWNLOAD_BYTES, MAX_INDEX_BYTES, MAX_VERSION_BYTES};
use super::registry::{self, OciManifest, Registry};
use super::url::{Scheme, Url};
use super::web::{check_digest, digest_of};
use super::{Fetch, FetchError, Fetched, signature};
use crate::api::outfitter::addon_ledger::SourceVersion;
use crate::api::outfitter::addon_source::is_exact_version;

impl Fetch<'_> {
    pub(super) async fn chart(&self, name: &str) -> Result<Fetched, FetchError> {
        if self.origin.url.site.scheme == Scheme::Oci {
            self.chart_in_registry(name).await
        } else {
            self.chart_in_repository(name).await
        }
    }

    async fn chart_in_repository(&self, name: &str) -> Result<Fetched, FetchError> {
        let index_url = self.origin.url.below("index.yaml");
        let entries = self.index(&index_url, name).await?;
        if entries.is_empty() {
            return Err(FetchError::NoSuchChart(name.into()));
        }
        let published: Vec<_> = entries.iter().map(|it| it.version.clone()).collect();
        let version = self.choose(name, &published).await?;
        if let Some(known) = self.kept(&version, &published) {
            return Ok(known);
        }

        let entry = entries.into_iter().find(|entry| entry.version == version);
        let IndexEntry { url, digest, .. } = entry.unwrap_or_default();
        let url = url.and_then(|link| index_url.join(&link).ok());
        let mut url =
            url.ok_or_else(|| FetchError::Malformed("the chart's URL in the index".into()))?;
        if url.site == index_url.site {
            url.query = url.query.or(index_url.query);
        }
        let archive = self.download(url).await?;
        let found = digest_of(&archive);
        let listed = digest.map(|it| format!("sha256:{}", it.trim_start_matches("sha256:")));
        let listed = listed.map(|digest| digest.to_ascii_lowercase());
        if listed.as_deref().is_some_and(|it| !registry::is_digest(it)) {
            return Err(FetchError::Malformed(
                "the chart's digest in the index".into(),
            ));
        }
        for expected in [&listed, &self.origin.digest] {
            check_digest("the chart's archive", &found, expected.as_deref())?;
        }
        self.fetched_chart(version, found, archive).await
    }

    async fn index(&self, url: &Url, chart: &str) -> Result<Vec<IndexEntry>, FetchError> {
        let login = self.web.login_at(&url.site);
        let reply = self.web.get(url, "*/*", &login).await?;
        let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
        let chart = chart.to_owned();
        // It waits for the origin, so it must not take one of the parsers that all sets share.
        let parser = tokio::task::spawn_blocking(move || {
            index::versions_of(&chart, std::iter::from_fn(|| receiver.blocking_recv()))
        });
        let pass_on = move |piece| {
            let sender = sender.clone();
            async move { sender.send(piece).await.is_ok() }
        };
        reply.stream("the index", MAX_INDEX_BYTES, pass_on).await?;
        parser.await.map_err(|_| FetchError::Crashed)?
    }

    /// What an index links to, which may be in a registry.
    async fn download(&self, mut url: Url) -> Result<Vec<u8>, FetchError> {
        let home = &self.origin.url.site;
        if url.site.scheme != Scheme::Oci {
            let reply = self.web.get(&url, "*/*", &self.web.login_at(home)).await?;
            return reply.bytes("the chart's archive", MAX_DOWNLOAD_BYTES).await;
        }
        let path = std::mem::take(&mut url.path);
        let (repository, tag) = path.rsplit_once(':').unwrap_or((&path, ""));
        url.path = repository.into();
        let anonymous = self.web.anonymous();
        let is_home = url.site.with_scheme(home.scheme) == *home;
        let mut registry = Registry::new(if is_home { &self.web } else { &anonymous }, &url);
        let manifest = registry.manifest(&tag_of(tag)).await?;
        chart_layer(&mut registry, &manifest).await
    }

    async fn chart_in_registry(&self, name: &str) -> Result<Fetched, FetchError> {
        let origin = self.origin;
        let mut registry = Registry::new(&self.web, &origin.url.below(name));
        let mut version = origin.version.clone();
        if origin.range().is_some() {
            let tags = registry.tags().await?;
            // A build number or a date would pass for a very high version.
            let spelled = tags.iter().map(|tag| tag.replace('_', "+"));
            let published: Vec<_> = spelled.filter(|it| is_exact_version(it)).collect();
            version = self.choose(name, &published).await?;
            if let Some(known) = self.kept(&version, &published) {
                return Ok(known);
            }
        }
        let manifest = (registry.resolve(&tag_of(&version), origin.digest.as_deref())).await?;
        signature::verify(&mut registry, &manifest.digest, &origin.keys).await?;
        let archive = chart_layer(&mut registry, &manifest).await?;
        if origin.digest.is_some() {
            // The digest alone has chosen the manifest.
            let found = self.renderer.inspect_chart(&archive).await?.version;
            if found.trim_start_matches('v') != version.trim_start_matches('v') {
                return Err(FetchError::DigestOfOtherVersion { found, version });
            }
        }
        self.fetched_chart(version, manifest.digest, archive).await
    }

    /// Known versions take part, so that a range does not step down when one is withdrawn.
    async fn choose(&self, chart: &str, published: &[String]) -> Result<String, FetchError> {
        let wanted = &self.origin.version;
        if self.origin.range().is_none() && published.contains(wanted) {
            return Ok(wanted.clone());
        }
        let known = self.known.fetches.iter();
        let known = known.filter_map(|known| known.found.version.clone());
        let published = published.iter().filter(|it| it.len() <= MAX_VERSION_BYTES);
        let candidates: Vec<_> = known.chain(published.cloned()).collect();
        let picked = self.renderer.pick_version(wanted, &candidates).await?;
        picked.ok_or_else(|| FetchError::NoSuchVersion {
            chart: chart.into(),
            version: wanted.clone(),
        })
    }

    /// What is known of a version stands, unless a refresh can download it again.
    fn kept(&self, version: &String, published: &[String]) -> Option<Fetched> {
        if self.known.is_refresh && published.contains(version) {
            return None;
        }
        self.known(|known| known.version.as_ref() == Some(version))
    }

    async fn fetched_chart(
        &self,
        version: String,
        digest: String,
        archive: Vec<u8>,
    ) -> Result<Fetched, FetchError> {
        let found = SourceVersion {
            version: Some(version),
            digest: Some(digest),
            commit: None,
        };
        Ok(Fetched::new(found, self.checked_chart(archive).await?))
    }
}

/// A tag cannot have a plus.
fn tag_of(version: &str) -> String {
    version.replace('+', "_")
}

async fn chart_layer(
    registry: &mut Registry<'_>,
    manifest: &OciManifest,
) -> Result<Vec<u8>, FetchError> {
    let missing = "the artifact is no packaged chart; the kind OCI takes other artifacts";
    let layer = manifest.chart_layer();
    (registry.blob(layer.ok_or(FetchError::WrongArtifact(missing))?)).await
}
