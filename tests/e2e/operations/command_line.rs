//! What needs no cluster.

use std::process::Command;

use crate::case::*;

#[test]
fn crds_without_a_group_prints_none_and_says_whose_they_would_replace() {
    let listing = text(&cli(&["crds"]).stdout);
    assert!(
        listing
            .lines()
            .any(|line| line.starts_with("resource-sets") && line.contains("Cluster API"))
    );
    assert!(!listing.contains("apiVersion"));
}

#[test]
fn crds_prints_each_group_once() {
    let names = |arguments: &[&str]| {
        Plane::crds(arguments)
            .iter()
            .map(|crd| crd["spec"]["names"]["kind"].clone())
            .collect::<Vec<_>>()
    };
    assert_eq!(names(&["clusters", "clusters"]), ["Cluster"]);
    assert_eq!(
        names(&["resource-sets"]),
        ["ClusterResourceSet", "ClusterResourceSetBinding"]
    );
    assert!(names(&["--all"]).starts_with(&names(&["clusters", "resource-sets"])));
}

#[test]
fn wrong_arguments_are_explained() {
    let broken = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&broken, "users: [{user: {token: HUSH").unwrap();
    let broken = format!("--kubeconfig={}", broken.path().display());
    for (arguments, code, cause) in [
        (vec!["crds", "sets"], 2, "resource-sets"),
        (vec!["run", "--metrics-bind-address=8080"], 2, "HOST:PORT"),
        (
            vec!["run", "--allow-kubeconfig-exec=aws"],
            2,
            "--kubeconfig-exec-namespace",
        ),
        (
            vec![
                "run",
                "--allow-kubeconfig-exec=/bin/sh",
                "--kubeconfig-exec-namespace=a",
            ],
            2,
            "not a path",
        ),
        (
            vec!["run", "--kubeconfig=/no/such/file"],
            1,
            "/no/such/file",
        ),
        (vec!["run", &broken], 1, "not valid YAML"),
    ] {
        let output = cli(&arguments);
        let message = text(&output.stderr);
        assert!(
            output.status.code() == Some(code)
                && message.contains(cause)
                && !message.contains("HUSH"),
            "{message}"
        );
    }
}

#[test]
fn a_variable_stands_for_any_flag() {
    let with = |name: &str, value: &str, subcommand: &str| {
        Command::new(binary())
            .env(name, value)
            .arg(subcommand)
            .output()
            .unwrap()
    };
    assert!(
        text(&with("OUTFITTER_ALL", "1", "crds").stdout).contains("kind: CustomResourceDefinition")
    );
    assert!(text(&with("OUTFITTER_POLL", "soon", "run").stderr).contains("--poll"));
    assert!(
        with("OUTFITTER_FILENAME", "config/samples", "lint")
            .status
            .success()
    );
}

#[test]
fn it_works_as_a_kubectl_plugin_and_completes_in_a_shell() {
    let bin = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(binary(), bin.path().join("kubectl-outfitter")).unwrap();
    let help = Command::new(program("kubectl"))
        .env("PATH", bin.path())
        .args(["outfitter", "status", "--help"])
        .output()
        .unwrap();
    assert!(text(&help.stdout).contains("Usage: kubectl outfitter status"));

    let script = text(&cli(&["completions", "bash"]).stdout);
    let completion = format!(
        "{script}\nCOMP_WORDS=(outfitter status --clu) COMP_CWORD=2; _outfitter outfitter --clu status; echo $COMPREPLY"
    );
    assert_eq!(
        text(&run(&mut Command::new("bash"), &completion).stdout),
        "--cluster\n"
    );
}
