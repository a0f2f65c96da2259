//! A tree of files in memory: from archives, and into a chart's archive or a source's manifests.

use std::collections::BTreeMap;
use std::io::Read;

use flate2::read::MultiGzDecoder;
use tar::EntryType;

use super::limits::{MAX_FILES, MAX_UNPACKED_BYTES};
use crate::payload::{Values, gzip};

const KUSTOMIZATIONS: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const MANIFEST_ENDINGS: [&str; 3] = [".yaml", ".yml", ".json"];
const CHART_FILE: &str = "Chart.yaml";
/// Begins the name of the file that macOS's tar adds for each real one.
const APPLE_DOUBLE: &str = "._";
/// How many links may lead to one another.
const MAX_LINK_DEPTH: usize = 8;
const MAX_PATH_BYTES: usize = 1024;
/// The files, and the headers and padding of each.
pub const MAX_TAR_BYTES: usize = MAX_UNPACKED_BYTES + MAX_FILES * 1024;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum FilesError {
    #[error("the archive is damaged, or is no gzipped tar")]
    Damaged,
    #[error("the files are past the limit of {} MiB or {MAX_FILES} files", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("a path is longer than {MAX_PATH_BYTES} bytes")]
    LongPath,
    #[error("the path {0:?} is absolute or has .. in it")]
    UnsafePath(String),
    #[error("{0:?} is a device or another special file")]
    Special(String),
    #[error("the link {0:?} leads out of the tree")]
    LinkLeaves(String),
    #[error("the link {0:?} leads nowhere, or in a circle")]
    LinkDangles(String),
    #[error("there is no folder {0:?}")]
    NoFolder(String),
    #[error("the folder has a {CHART_FILE}; set `release` to install it as a chart")]
    IsChart,
    #[error(
        "`release` is set, but the folder has no {CHART_FILE}; `path` names the chart's folder"
    )]
    IsNoChart,
    #[error("the folder has no kustomization, and no .yaml, .yml or .json file")]
    NoManifests,
}

/// A link is held as a copy of what it leads to.
#[derive(Default)]
pub struct Files {
    by_path: Values,
    /// What has been counted toward the limits, which includes what was overwritten.
    bytes: usize,
    count: usize,
    /// A link outside this folder is left out if it leads out of the tree or nowhere.
    folder_in_use: String,
}

impl Files {
    /// For a tree that has other things in it too.
    pub fn around(folder: &str) -> Self {
        Self {
            folder_in_use: folder.into(),
            ..Self::default()
        }
    }

    fn is_in_use(&self, path: &str) -> bool {
        is_within(path, &self.folder_in_use) || is_within(&self.folder_in_use, path)
    }

    pub fn by_path(&self) -> &Values {
        &self.by_path
    }

    pub fn add(&mut self, path: &str, content: Vec<u8>) -> Result<(), FilesError> {
        self.bytes += content.len();
        self.count += 1;
        if self.bytes > MAX_UNPACKED_BYTES || self.count > MAX_FILES {
            return Err(FilesError::TooLarge);
        }
        self.by_path.insert(clean(path)?, content);
        Ok(())
    }

    pub fn add_gzipped_tar(&mut self, archive: &[u8]) -> Result<(), FilesError> {
        self.add_tar(MultiGzDecoder::new(archive))
    }

    pub fn add_tar(&mut self, archive: impl Read) -> Result<(), FilesError> {
        let mut archive = archive.take(MAX_TAR_BYTES as u64);
        let links = self.add_entries(&mut archive);
        // Only its end shows whether compressed data is whole.
        let rest = std::io::copy(&mut archive, &mut std::io::sink());
        if archive.limit() == 0 {
            return Err(FilesError::TooLarge);
        }
        let links = links?;
        rest.map_err(|_| FilesError::Damaged)?;
        self.add_links(links)
    }

    /// Returns the links, each with the path that it leads to.
    fn add_entries(&mut self, archive: impl Read) -> Result<BTreeMap<String, String>, FilesError> {
        let damaged = |_| FilesError::Damaged;
        let mut links = BTreeMap::new();
        for entry in tar::Archive::new(archive).entries().map_err(damaged)? {
            let mut entry = entry.map_err(damaged)?;
            let kind = entry.header().entry_type();
            if kind == EntryType::XGlobalHeader {
                continue;
            }
            let path = clean(&String::from_utf8_lossy(&entry.path_bytes()))?;
            match kind {
                EntryType::Directory => {}
                EntryType::Regular if file_name(&path).starts_with(APPLE_DOUBLE) => {}
                EntryType::Regular => {
                    if entry.size() > MAX_UNPACKED_BYTES.saturating_sub(self.bytes) as u64 {
                        return Err(FilesError::TooLarge);
                    }
                    let mut content = Vec::new();
                    entry.read_to_end(&mut content).map_err(damaged)?;
                    self.add(&path, content)?;
                }
                EntryType::Symlink | EntryType::Link if links.len() >= MAX_FILES => {
                    return Err(FilesError::TooLarge);
                }
                EntryType::Symlink | EntryType::Link => {
                    let written = entry.link_name_bytes().unwrap_or_default();
                    let (folder, _) = path.rsplit_once('/').unwrap_or_default();
                    let from = if kind == EntryType::Link { "" } else { folder };
                    match follow(from, &String::from_utf8_lossy(&written)) {
                        Some(target) => drop(links.insert(path, target)),
                        None if self.is_in_use(&path) => return Err(FilesError::LinkLeaves(path)),
                        None => {}
                    }
                }
                _ => return Err(FilesError::Special(path)),
            }
        }
        Ok(links)
    }

    fn add_links(&mut self, mut links: BTreeMap<String, String>) -> Result<(), FilesError> {
        for _ in 0..MAX_LINK_DEPTH {
            for (path, target) in links.clone() {
                // A folder is copied only once the links in it have been.
                if below(&links, &target).next().is_some() {
                    continue;
                }
                let copies: Vec<_> = match self.by_path.get(&target) {
                    Some(content) => vec![(path.clone(), content.clone())],
                    None => below(&self.by_path, &target)
                        .map(|(name, content)| (format!("{path}/{name}"), content.clone()))
                        .collect(),
                };
                if !copies.is_empty() {
                    links.remove(&path);
                }
                for (path, content) in copies {
                    self.add(&path, content)?;
                }
            }
        }
        let unresolved = links.into_keys().find(|path| self.is_in_use(path));
        unresolved.map_or(Ok(()), |path| Err(FilesError::LinkDangles(path)))
    }

    pub fn has_kustomization(&self, folder: &str) -> bool {
        below(&self.by_path, folder).any(|(name, _)| is_kustomization(name))
    }

    /// The manifests in the folder itself, by name.
    pub fn manifests(&self, folder: &str) -> Result<Values, FilesError> {
        let is_manifest = |name: &str| {
            !name.contains('/') && MANIFEST_ENDINGS.iter().any(|it| name.ends_with(it))
        };
        let manifests: Values = (self.folder(folder)?.into_iter())
            .filter(|(name, _)| is_manifest(name))
            .map(|(name, content)| (name.into(), content.clone()))
            .collect();
        if manifests.contains_key(CHART_FILE) {
            return Err(FilesError::IsChart);
        }
        if manifests.is_empty() {
            return Err(FilesError::NoManifests);
        }
        Ok(manifests)
    }

    /// The files of the chart in the folder. A packaged chart has its files one level down, so the
    /// root's only folder will do for the root.
    pub fn chart(&self, folder: &str) -> Result<Values, FilesError> {
        let mut files = self.folder(folder)?;
        if folder.is_empty()
            && let Some((top, _)) = files.keys().next().and_then(|path| path.split_once('/'))
            && below(&self.by_path, top).count() == files.len()
        {
            files = self.folder(top)?;
        }
        if !files.contains_key(CHART_FILE) {
            return Err(FilesError::IsNoChart);
        }
        let owned = |(name, content): (&str, &Vec<u8>)| (name.into(), content.clone());
        Ok(files.into_iter().map(owned).collect())
    }

    pub fn folder(&self, folder: &str) -> Result<BTreeMap<&str, &Vec<u8>>, FilesError> {
        let files: BTreeMap<_, _> = below(&self.by_path, folder).collect();
        if files.is_empty() && !folder.is_empty() {
            return Err(FilesError::NoFolder(folder.into()));
        }
        Ok(files)
    }
}

/// An archive whose bytes depend only on the chart's files.
pub fn pack_chart(files: &Values) -> Result<Vec<u8>, FilesError> {
    let mut builder = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        let added = builder.append_data(&mut header, format!("chart/{name}"), &content[..]);
        added.map_err(|_| FilesError::UnsafePath(name.clone()))?;
    }
    let archive = builder.into_inner().map_err(|_| FilesError::Damaged)?;
    Ok(gzip::pack(&archive))
}

/// Whether the path is the folder, or is in it at any depth.
pub fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

pub fn is_kustomization(name: &str) -> bool {
    KUSTOMIZATIONS.contains(&name)
}

pub fn is_gzip(bytes: &[u8]) -> bool {
    bytes.starts_with(&[0x1f, 0x8b])
}

/// The path without `.` and needless slashes. The root is empty.
pub fn clean(path: &str) -> Result<String, FilesError> {
    if path.len() > MAX_PATH_BYTES {
        return Err(FilesError::LongPath);
    }
    let climbs = path.split('/').any(|segment| segment == "..");
    let cleaned = follow("", path).filter(|_| !climbs);
    cleaned.ok_or_else(|| FilesError::UnsafePath(path.into()))
}

/// Where a path leads from a folder. `None` if that is out of the tree.
fn follow(folder: &str, path: &str) -> Option<String> {
    if path.starts_with('/') || path.len() > MAX_PATH_BYTES {
        return None;
    }
    let mut segments = Vec::new();
    for segment in folder.split('/').chain(path.split('/')) {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()?),
            name => segments.push(name.to_owned()),
        }
    }
    Some(segments.join("/"))
}

/// What is in the folder at any depth, by its path from there.
fn below<'a, T>(
    by_path: &'a BTreeMap<String, T>,
    folder: &str,
) -> impl Iterator<Item = (&'a str, &'a T)> + use<'a, T> {
    let prefix = if folder.is_empty() {
        String::new()
    } else {
        format!("{folder}/")
    };
    (by_path.range(prefix.clone()..))
        .map_while(move |(path, value)| Some((path.strip_prefix(&prefix)?, value)))
}

#[cfg(test)]
mod tests {
    use EntryType::{Char, Link, Regular, Symlink};

    use super::*;

    /// The last of each three is the content, or where a link leads.
    fn unpacked(entries: &[(EntryType, &str, &str)]) -> Result<Files, FilesError> {
        let mut builder = tar::Builder::new(Vec::new());
        for (kind, path, text) in entries {
            let (content, link) = if *kind == Regular {
                (*text, "")
            } else {
                ("", *text)
            };
            let mut header = tar::Header::new_gnu();
            header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
            header.set_link_name_literal(link).unwrap();
            header.set_entry_type(*kind);
            header.set_size(content.len() as u64);
            header.set_cksum();
            builder.append(&header, content.as_bytes()).unwrap();
        }
        let mut files = Files::default();
        files.add_gzipped_tar(&gzip::pack(&builder.into_inner().unwrap()))?;
        Ok(files)
    }

    #[test]
    fn what_could_leave_the_tree_is_refused() {
        for (entry, cause) in [
            ((Regular, "/a", ""), "is absolute"),
            ((Regular, "a/../b", ""), "has .. in it"),
            ((Char, "a", ""), "is a device"),
            ((Symlink, "a/b", "../../c"), "leads out of the tree"),
            ((Link, "a", "/b"), "leads out of the tree"),
            ((Symlink, "a", "a"), "in a circle"),
        ] {
            let error = unpacked(&[entry]).err().unwrap().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }

    #[test]
    fn a_folder_gives_its_own_manifests_and_those_that_it_links_to() {
        let files = unpacked(&[
            (Symlink, "alias", "prod"),
            (Regular, "./base/a.yaml", "a"),
            (Symlink, "prod/a.yml", "../base/a.yaml"),
            (Regular, "prod/b.json", "b"),
            (Regular, "prod/README", "c"),
            (Regular, "prod/._b.json", "attributes"),
            (Regular, "prod/old/d.yaml", "d"),
        ]);
        let files = files.unwrap();
        let expected = [("a.yml".into(), "a".into()), ("b.json".into(), "b".into())];
        assert_eq!(files.manifests("alias"), Ok(expected.into()));
        assert_eq!(
            files.manifests("pro"),
            Err(FilesError::NoFolder("pro".into()))
        );
        assert_eq!(files.manifests(""), Err(FilesError::NoManifests));
    }

    #[test]
    fn a_charts_archive_depends_only_on_its_files() {
        let one = unpacked(&[(Regular, "a/Chart.yaml", "x"), (Regular, "a/b", "y")]).unwrap();
        let other = unpacked(&[(Regular, "c/d/b", "y"), (Regular, "c/d/Chart.yaml", "x")]).unwrap();
        assert_eq!(one.chart("").unwrap(), other.chart("c/d").unwrap());
        assert_eq!(other.chart("c"), Err(FilesError::IsNoChart));
        assert_eq!(one.manifests("a"), Err(FilesError::IsChart));
    }

    #[test]
    fn too_many_files_and_a_cut_archive_are_refused() {
        let many = vec![(Regular, "a", ""); MAX_FILES + 1];
        assert_eq!(unpacked(&many).err(), Some(FilesError::TooLarge));
        let whole = unpacked(&[(Regular, "Chart.yaml", "x")]).unwrap();
        let whole = pack_chart(whole.by_path()).unwrap();
        let cut = Files::default().add_gzipped_tar(&whole[..whole.len() - 4]);
        assert_eq!(cut, Err(FilesError::Damaged));
    }
}
