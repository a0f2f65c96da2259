//! A Helm repository.

use std::collections::BTreeMap;
use std::ops::Deref;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{OriginServer, chart_archive, digest};

pub struct HelmRepository {
    server: OriginServer,
    entries: Mutex<BTreeMap<String, Vec<Value>>>,
}

impl HelmRepository {
    pub fn start() -> Self {
        let repository = Self {
            server: OriginServer::start(),
            entries: Mutex::default(),
        };
        repository.edit("", |_| {});
        repository
    }

    /// Packs a [`chart_archive`], and puts it in the place of any that has this version.
    pub fn publish(&self, name: &str, version: &str, files: &[(&str, &str)]) {
        self.publish_archive(name, version, chart_archive(name, version, files));
    }

    pub fn publish_archive(&self, name: &str, version: &str, archive: Vec<u8>) {
        let file = format!("{name}-{version}.tgz");
        let entry = json!({"name": name, "version": version, "digest": digest(&archive)[7..], "urls": [file]});
        self.put(&format!("/{file}"), archive);
        self.edit(name, |versions| {
            versions.retain(|other| other["version"] != version);
            versions.push(entry);
        });
    }

    /// Changes what the index says of a chart's versions.
    pub fn edit(&self, name: &str, change: impl FnOnce(&mut Vec<Value>)) {
        let mut entries = self.entries.lock();
        change(entries.entry(name.into()).or_default());
        entries.retain(|_, versions| !versions.is_empty());
        let index = json!({"apiVersion": "v1", "entries": *entries});
        self.put("/index.yaml", serde_yaml::to_string(&index).unwrap());
    }
}

impl Deref for HelmRepository {
    type Target = OriginServer;

    fn deref(&self) -> &OriginServer {
        &self.server
    }
}
