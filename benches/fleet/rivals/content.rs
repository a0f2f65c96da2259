//! The addons that every contender delivers, and the objects that a cluster then has.

use std::process::Command;

use serde_json::{Value, json};

use crate::charts::archives;
use crate::resource_sets::addons;
use lab::manifests::documents;
use lab::origins::{GitServer, HelmRepository};
use lab::{run, text, tool};

pub struct Content {
    pub addons: Addons,
    /// The finish line.
    pub objects: Vec<Value>,
}

pub enum Addons {
    /// Git has each text too, in a folder of its name, since Flux reads no ConfigMap.
    Manifests(Vec<Manifests>, GitServer),
    Charts(Vec<Chart>, HelmRepository),
}

pub struct Manifests {
    pub name: String,
    pub text: String,
}

/// Its release and that release's namespace have its name.
pub struct Chart {
    pub name: String,
    pub version: String,
}

impl Content {
    pub fn manifests() -> Self {
        let git = GitServer::start();
        let (mut all, mut objects) = (Vec::new(), Vec::new());
        for (number, text) in addons().into_iter().enumerate() {
            let name = format!("addon{number}");
            git.commit(&[(&format!("{name}/all.yaml"), &text)]);
            objects.extend(documents(text.as_bytes()));
            all.push(Manifests { name, text });
        }
        Self::new(Addons::Manifests(all, git), objects)
    }

    /// No Pod runs on the clusters, so every contender skips hooks.
    pub fn charts() -> Self {
        let repository = HelmRepository::start();
        let (mut all, mut objects) = (Vec::new(), Vec::new());
        for archive in archives() {
            let metadata = &helm(&["show", "chart"], &archive)[0];
            let [name, version] = ["name", "version"].map(|it| metadata[it].as_str().unwrap());
            let arguments = ["template", "--no-hooks", "--include-crds", "-n", name, name];
            for mut object in helm(&arguments, &archive) {
                if object["metadata"]["namespace"].is_null() {
                    object["metadata"]["namespace"] = json!(name);
                }
                objects.push(object);
            }
            repository.publish_archive(name, version, archive);
            all.push(Chart {
                name: name.into(),
                version: version.into(),
            });
        }
        Self::new(Addons::Charts(all, repository), objects)
    }

    fn new(addons: Addons, mut objects: Vec<Value>) -> Self {
        objects.retain(Value::is_object);
        Self { addons, objects }
    }

    pub fn names(&self) -> Vec<&str> {
        match &self.addons {
            Addons::Manifests(all, _) => all.iter().map(|it| it.name.as_str()).collect(),
            Addons::Charts(all, _) => all.iter().map(|it| it.name.as_str()).collect(),
        }
    }
}

impl std::fmt::Display for Content {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let what = match self.addons {
            Addons::Manifests(..) => "addons",
            Addons::Charts(..) => "charts",
        };
        let (count, objects) = (self.names().len(), self.objects.len());
        write!(f, "{count} {what} of {objects} objects")
    }
}

/// What helm prints for a command on an archive.
fn helm(arguments: &[&str], archive: &[u8]) -> Vec<Value> {
    let file = tempfile::NamedTempFile::with_suffix(".tgz").unwrap();
    std::fs::write(&file, archive).unwrap();
    let mut command = Command::new(tool("helm"));
    command.args(arguments).arg(file.path());
    let output = run(command.env("KUBECONFIG", "/dev/null"), "");
    assert!(output.status.success(), "{}", text(&output.stderr));
    documents(&output.stdout)
}
