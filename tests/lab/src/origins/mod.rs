//! Origins on loopback: a Helm repository, an OCI registry and Git over HTTP.

mod git;
mod registry;
mod repository;
mod server;

use std::io::Read;

pub use git::GitServer;
pub use registry::{OciRegistry, Signer};
pub use repository::HelmRepository;
pub(crate) use server::reply;
pub use server::{OriginServer, SeenRequest};
use sha2::{Digest, Sha256};

/// A gzipped tar of files, each a path and its content.
pub fn tar_gz(files: &[(impl AsRef<str>, impl AsRef<[u8]>)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.as_ref().len() as u64);
        header.set_mode(0o644);
        (builder.append_data(&mut header, path.as_ref(), content.as_ref())).unwrap();
    }
    let mut packed = Vec::new();
    let archive = builder.into_inner().unwrap();
    let mut encoder = flate2::read::GzEncoder::new(&archive[..], flate2::Compression::fast());
    encoder.read_to_end(&mut packed).unwrap();
    packed
}

/// A packaged chart with these files, such as `templates/a.yaml`. It gets a `Chart.yaml` unless they
/// have one.
pub fn chart_archive(name: &str, version: &str, files: &[(&str, &str)]) -> Vec<u8> {
    let about = format!("apiVersion: v2\nname: {name}\nversion: {version}\n");
    let mut files = files.to_vec();
    if files.iter().all(|(path, _)| *path != "Chart.yaml") {
        files.insert(0, ("Chart.yaml", &about));
    }
    let in_folder = files
        .iter()
        .map(|(path, it)| (format!("{name}/{path}"), it));
    tar_gz(&in_folder.collect::<Vec<_>>())
}

pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}
