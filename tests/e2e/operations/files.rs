//! `outfitter pack` and `outfitter lint`.

use std::process::Command;

use crate::case::*;

pub fn piped(arguments: &[&str], input: &str) -> (Option<i32>, String) {
    let output = run(
        Command::new(binary()).args(arguments).args(["-f", "-"]),
        input,
    );
    (
        output.status.code(),
        text(&output.stdout) + &text(&output.stderr),
    )
}

#[test]
fn packed_manifests_are_split_keep_their_meaning_and_hide_their_secrets() {
    let (case, _daemon) = Case::running();
    let Case { hub, east, ns, .. } = case;
    let tricky = config_map(
        ns,
        "tricky",
        json!({"on": "yes", "mode": "0644", "count": "1_000", "empty": "", "text": "a\n---\n b "}),
    );
    let large = ["a", "b", "c"].map(|name| case.item(name, &"\"x\"\n".repeat(60_000)));
    let hidden = secret(ns, "hidden", "key", "HUSH-7731");
    let input = stream(&[&tricky, &hidden, &large[0], &large[1], &large[2]]);
    let (code, packed) = piped(&["pack", "net", "--selector=addons=yes", "-n", ns], &input);
    assert_eq!(code, Some(0), "{packed}");
    let objects = documents(packed.as_bytes());
    assert_eq!(
        pluck(&json!(objects), "kind"),
        [
            "ClusterResourceSet",
            "ConfigMap",
            "ConfigMap",
            "ConfigMap",
            "Secret"
        ]
    );
    assert!(!packed.contains(&base64("HUSH-7731")));
    assert_eq!(
        piped(&["lint", "--strict"], &packed),
        (
            Some(0),
            "5 objects in 1 file: 0 errors, 0 warnings\n".into()
        )
    );

    hub.kubectl(&["apply", "--server-side", "-f", "-"], &packed);
    case.reason(&resource_set(ns, "net", "", &[]), "Applied");
    assert!(
        [&tricky, &hidden, &large[2]]
            .iter()
            .all(|object| east.get(object)["data"] == object["data"])
    );
}

#[test]
fn pack_says_what_it_cannot_take() {
    let huge = config_map("a", "huge", json!({"a": "x".repeat(1 << 20)})).to_string();
    for (arguments, input, cause) in [
        (["net", "-l=a=b"], "# nothing", "no objects"),
        (
            ["net", "-l=a=b"],
            "kind: A\n---\na: [",
            "<stdin>:3: unclosed",
        ),
        (["net", "-l=a=b"], &huge, "ConfigMap a/huge alone is past"),
        (["net", "-l=a!=b"], "", "KEY=VALUE"),
        (["net", "-l=a=b c"], "", "not a valid label value"),
        (
            ["net", "-l=a=b"],
            "apiVersion: kustomize.config.k8s.io/v1beta1\nkind: Kustomization",
            "kustomize build",
        ),
        (["Net", "-l=a=b"], "", "lower-case"),
    ] {
        let (code, message) = piped(&[&["pack"], &arguments[..]].concat(), input);
        assert!(code == Some(2) && message.contains(cause), "{message}");
    }
}

#[test]
fn lint_gives_file_and_line_and_no_secret() {
    let input = "\
apiVersion: v1
kind: ConfigMap
metadata: {name: cni}
data:
  cni.yaml: |
    # ${IN_A_COMMENT}
    kind: Pod
    image: ${REGISTRY:=local}/cni
    a: b: c
---
apiVersion: v1
kind: Secret
metadata: {name: cloud}
stringData: {a: 'x${HUSH}'}
---
apiVersion: addons.cluster.x-k8s.io/v1beta1
kind: ClusterResourceSet
metadata: {name: base}
spec:
  clusterSelector: {matchLabel: {a: b}}
  resources: [{kind: ConfigMap, name: cni}, {kind: Secret, name: cloud}, {kind: ConfigMap, name: elsewhere}]
";
    let (code, report) = piped(&["lint"], input);
    for expected in [
        "<stdin>:8: warning: ${REGISTRY} is not expanded",
        "<stdin>:9: error: ConfigMap cni has a bad payload: key cni.yaml, line 4: ",
        "<stdin>:11: error: Secret cloud must have the type",
        "<stdin>:14: warning: ${...} is not expanded",
        "error: ClusterResourceSet base has the unknown field matchLabel",
        "<stdin>:20: error: ClusterResourceSet base has an invalid clusterSelector: selector must not be empty",
        "<stdin>:21: warning: ClusterResourceSet base lists ConfigMap elsewhere",
    ] {
        assert!(report.contains(expected), "{expected}\n{report}");
    }
    assert!(
        code == Some(1) && !report.contains("HUSH") && !report.contains("IN_A_COMMENT"),
        "{report}"
    );

    let warned = config_map("a", "b", json!({"a": "${B}"})).to_string();
    assert_eq!(
        [
            piped(&["lint"], &warned).0,
            piped(&["lint", "--strict"], &warned).0
        ],
        [Some(0), Some(1)]
    );
    assert!(
        piped(&["pack", "net", "-l=a=b"], &warned)
            .1
            .contains("<stdin>:1: warning: ${B} is not expanded")
    );
    let mistyped = object("v1", "ConfigMap.", "a", "b").to_string();
    let (code, output) = piped(&["pack", "net", "-l=a=b"], &mistyped);
    assert!(
        code == Some(0) && output.contains("warning: ConfigMap. b has a kind"),
        "{output}"
    );
    assert!(
        cli(&["lint", "--strict", "-f", "config/samples"])
            .status
            .success()
    );
}
