//! Fetching a tree of files, from a registry, Git or a URL, and reading one of its folders.

use tokio::sync::Semaphore;

use super::files::{self, Files, FilesError};
use super::git::Repository;
use super::limits::{MAX_DOWNLOAD_BYTES, MAX_OUTPUT_BYTES};
use super::registry::{Descriptor, Registry};
use super::web::{check_digest, digest_of};
use super::{Fetch, FetchError, Fetched, signature};
use crate::api::outfitter::addon_ledger::SourceVersion;
use crate::payload::Values;

const TITLE_ANNOTATION: &str = "org.opencontainers.image.title";
/// The key of manifests that have no name of their own. A revision's id covers it.
const MANIFESTS_KEY: &str = "manifests.yaml";

/// Bounds the memory of unpacked trees. Nothing that holds a permit waits for an origin.
pub(super) static TREES: Semaphore = Semaphore::const_new(2);

/// Bounds the room that fetched commits take in the temporary folder.
pub(super) static COMMITS: Semaphore = Semaphore::const_new(6);

/// A part of a tree, as it was downloaded.
enum Piece {
    /// A tar from Git.
    Commit(Vec<u8>),
    GzippedTar(Vec<u8>),
    File(String, Vec<u8>),
}

enum FolderContent {
    Chart(Values),
    Kustomization(Files),
    Manifests(Values),
}

impl Fetch<'_> {
    pub(super) async fn artifact(&self) -> Result<Fetched, FetchError> {
        let origin = self.origin;
        let mut registry = Registry::new(&self.web, &origin.url);
        let manifest = (registry.resolve(&origin.version, origin.digest.as_deref())).await?;
        let found = SourceVersion {
            version: Some(origin.version.clone()),
            digest: Some(manifest.digest.clone()),
            commit: None,
        };
        if let Some(known) = self.known(|known| *known == found) {
            return Ok(known);
        }
        signature::verify(&mut registry, &manifest.digest, &origin.keys).await?;
        if manifest.layers().is_empty() {
            return Err(FetchError::WrongArtifact(
                "the artifact has no layers, or is an index",
            ));
        }
        let mut pieces = Vec::new();
        let mut length = 0;
        for layer in manifest.layers() {
            let bytes = registry.blob(layer).await?;
            length += bytes.len();
            if length > MAX_DOWNLOAD_BYTES {
                let (what, limit) = ("the artifact".into(), MAX_DOWNLOAD_BYTES);
                return Err(FetchError::TooLarge { what, limit });
            }
            pieces.push(piece_of(layer, bytes)?);
        }
        Ok(Fetched::new(found, self.read(async { Ok(pieces) }).await?))
    }

    pub(super) async fn commit(&self) -> Result<Fetched, FetchError> {
        let origin = self.origin;
        let repository = Repository::open(&self.web, &origin.url).await?;
        let reference = repository.resolve(&origin.version).await?;
        let at = |commit| SourceVersion {
            version: Some(origin.version.clone()),
            digest: None,
            commit: Some(commit),
        };
        if let Some(known) = self.known(|known| *known == at(reference.commit.clone())) {
            return Ok(known);
        }
        let _room = COMMITS.acquire().await;
        let commit = repository.fetch(&reference).await?;
        let tree = async {
            Ok(vec![Piece::Commit(
                repository.archive(&commit, &origin.folder).await?,
            )])
        };
        let values = self.read(tree).await?;
        Ok(Fetched::new(at(commit), values))
    }

    pub(super) async fn file(&self) -> Result<Fetched, FetchError> {
        let url = &self.origin.url;
        let reply = (self.web.get(url, "*/*", &self.web.login_at(&url.site))).await?;
        let bytes = reply.bytes("the file", MAX_DOWNLOAD_BYTES).await?;
        let digest = digest_of(&bytes);
        check_digest("the file", &digest, self.origin.digest.as_deref())?;
        let piece = if files::is_gzip(&bytes) {
            Piece::GzippedTar(bytes)
        } else {
            Piece::File(MANIFESTS_KEY.into(), bytes)
        };
        let found = SourceVersion {
            digest: Some(digest),
            ..SourceVersion::default()
        };
        Ok(Fetched::new(
            found,
            self.read(async { Ok(vec![piece]) }).await?,
        ))
    }

    /// What the origin's folder holds. `pieces` runs only once there is memory for them.
    async fn read(
        &self,
        pieces: impl Future<Output = Result<Vec<Piece>, FetchError>>,
    ) -> Result<Values, FetchError> {
        let _permit = TREES.acquire().await;
        let pieces = pieces.await?;
        let (folder, is_chart) = (self.origin.folder.clone(), self.origin.is_chart);
        let content = tokio::task::spawn_blocking(move || unpack(pieces, &folder, is_chart));
        match content.await.map_err(|_| FetchError::Crashed)?? {
            FolderContent::Chart(files) => self.packed_chart(files).await,
            FolderContent::Kustomization(files) => {
                let folder = &self.origin.folder;
                let built = (self.renderer.build_kustomization(files.by_path(), folder)).await?;
                Ok([(MANIFESTS_KEY.into(), built.into_bytes())].into())
            }
            FolderContent::Manifests(manifests) => {
                if manifests.values().map(Vec::len).sum::<usize>() > MAX_OUTPUT_BYTES {
                    let (what, limit) = ("the folder".into(), MAX_OUTPUT_BYTES);
                    return Err(FetchError::TooLarge { what, limit });
                }
                Ok(manifests)
            }
        }
    }

    async fn packed_chart(&self, mut files: Values) -> Result<Values, FetchError> {
        let rules = files.get(".helmignore").map_or(&[][..], Vec::as_slice);
        let paths: Vec<_> = files.keys().collect();
        for ignored in self.renderer.ignored(rules, &paths).await? {
            files.remove(&ignored);
        }
        let archive = tokio::task::spawn_blocking(move || files::pack_chart(&files));
        let archive = archive.await.map_err(|_| FetchError::Crashed)??;
        if archive.len() > MAX_DOWNLOAD_BYTES {
            let (what, limit) = ("the packed chart".into(), MAX_DOWNLOAD_BYTES);
            return Err(FetchError::TooLarge { what, limit });
        }
        self.checked_chart(archive).await
    }
}

/// `oras push` labels any file as a tar, so only the word gzip in the type says that it is one.
fn piece_of(layer: &Descriptor, bytes: Vec<u8>) -> Result<Piece, FetchError> {
    if layer.media_type.ends_with("gzip") {
        return Ok(Piece::GzippedTar(bytes));
    }
    let nameless = "a layer of the artifact is no gzipped tar, and has no title";
    let title = layer.annotation(TITLE_ANNOTATION);
    let title = title.ok_or(FetchError::WrongArtifact(nameless))?;
    Ok(Piece::File(title.into(), bytes))
}

/// This blocks.
fn unpack(pieces: Vec<Piece>, folder: &str, is_chart: bool) -> Result<FolderContent, FilesError> {
    let mut files = Files::default();
    for piece in pieces {
        match piece {
            Piece::Commit(archive) => {
                files = Files::around(folder);
                files.add_tar(&archive[..])?;
            }
            Piece::GzippedTar(archive) => files.add_gzipped_tar(&archive)?,
            Piece::File(path, content) => files.add(&path, content)?,
        }
    }
    Ok(if is_chart {
        FolderContent::Chart(files.chart(folder)?)
    } else if files.has_kustomization(folder) {
        FolderContent::Kustomization(files)
    } else {
        FolderContent::Manifests(files.manifests(folder)?)
    })
}
