//! These run the real renderer under its real filter. Its own tests cover what happens within a
//! rendering.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::process::Command;

use jiff::{SignedDuration, Timestamp};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;

use super::*;

static NOTHING_GENERATED: Generated = Generated::new();

fn renderer() -> Renderer {
    Renderer::new(Some(lab::renderer()))
}

/// A chart that helm has packaged.
struct Chart {
    home: TempDir,
    archive: Vec<u8>,
}

impl Chart {
    fn new(files: &[(&str, &str)]) -> Self {
        let home = TempDir::new().unwrap();
        let metadata = (
            "Chart.yaml",
            "{apiVersion: v2, name: demo, version: 1.0.0+up2}",
        );
        for (name, text) in files.iter().chain([&metadata]) {
            let path = home.path().join("demo").join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        helm(&home, "package demo");
        let archive = std::fs::read(home.path().join("demo-1.0.0+up2.tgz")).unwrap();
        Self { home, archive }
    }

    fn with_template(text: &str) -> Self {
        Self::new(&[("templates/a.yaml", text)])
    }

    fn request(&self) -> ChartRequest<'_> {
        ChartRequest {
            archive: &self.archive,
            values: &[],
            patches: &[],
            release: Release {
                name: "shop".into(),
                namespace: "addons".into(),
                is_install: true,
                revision: 1,
            },
            kube_version: "",
            api_versions: &[],
            with_default_apis: false,
            answers: &[],
            generated: &NOTHING_GENERATED,
            stored_at: Timestamp::UNIX_EPOCH,
            clock: Timestamp::UNIX_EPOCH,
            sensitivity: Sensitivity::Public,
        }
    }
}

fn helm(home: &TempDir, arguments: &str) -> String {
    let output = Command::new(lab::tool("helm"))
        .args(arguments.split(' '))
        .env_clear()
        .env("HOME", home.path())
        .env("KUBECONFIG", "/dev/null")
        .current_dir(home)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

async fn render(request: &ChartRequest<'_>) -> Result<RenderedChart, RenderError> {
    match renderer().render_chart(request, Priority::Normal).await? {
        ChartOutput::Rendered(chart) => Ok(*chart),
        ChartOutput::Asks(lookups) => panic!("the chart asks for {lookups:?}"),
    }
}

fn sorted_objects(yaml: &str) -> Vec<Value> {
    let documents = serde_yaml::Deserializer::from_str(yaml);
    let mut objects: Vec<_> = documents
        .map(|it| Value::deserialize(it).unwrap())
        .collect();
    objects.sort_by_key(Value::to_string);
    objects
}

fn files(entries: &[(&str, &str)]) -> BTreeMap<String, Vec<u8>> {
    let entry = |&(name, text): &(&str, &str)| (name.into(), text.into());
    entries.iter().map(entry).collect()
}

#[tokio::test]
async fn a_chart_comes_out_as_from_helm_template() {
    let settings = r#"
kind: ConfigMap
metadata: {name: {{ include "name" . }}, namespace: {{ .Release.Namespace }}}
data:
  versions: {{ .Chart.Version }} {{ .Capabilities.KubeVersion }}
  apis: {{ .Capabilities.APIVersions.Has "apps/v1" }} {{ .Capabilities.APIVersions.Has "a/v1" }}
  number: {{ .Values.number | quote }}
  motd: |
    {{ tpl (.Files.Get "motd") . }}
---
kind: Job
metadata: {name: setup, annotations: {helm.sh/hook: pre-install}}
"#;
    let chart = Chart::new(&[
        ("values.yaml", "number: 10000000"),
        ("motd", "<Grüße & ${more}> from {{ .Template.Name }}"),
        ("crds/a.yaml", "kind: CustomResourceDefinition"),
        (
            "templates/_a.tpl",
            r#"{{ define "name" }}{{ .Release.Name }}{{ end }}"#,
        ),
        ("templates/NOTES.txt", "Welcome"),
        ("templates/settings.yaml", settings),
    ]);
    let request = ChartRequest {
        kube_version: "v1.31.2",
        api_versions: &["a/v1".into()],
        with_default_apis: true,
        ..chart.request()
    };
    let ours = render(&request).await.unwrap();
    let documents = ours.crds.iter().chain(&ours.templates);
    let texts: Vec<_> = documents.map(|file| file.text.as_str()).collect();
    let command = "template shop demo -n addons --kube-version=1.31.2 -a a/v1 --include-crds";
    let theirs = helm(&chart.home, command);
    assert_eq!(
        sorted_objects(&texts.join("---\n")),
        sorted_objects(&theirs)
    );
    assert_eq!(ours.asked_apis, [("a/v1".into(), true)].into());
    assert_eq!(
        renderer().inspect_chart(&chart.archive).await,
        Ok(ours.info)
    );
}

#[tokio::test]
async fn answers_and_generated_values_go_back_in() {
    let chart = Chart::with_template(
        r#"{{ (lookup "v1" "Secret" "a" "b").word }} {{ dateInZone "15h" now "Asia/Tokyo" }}
{{ bcrypt (randAlpha 9) }} {{ uuidv4 }} {{ genSignedCert "web" nil nil 3 (genCA "ca" 9) | toJson }}"#,
    );
    let lookup = Lookup {
        api_version: "v1".into(),
        kind: "Secret".into(),
        namespace: "a".into(),
        name: "b".into(),
    };
    let mut request = chart.request();
    let asks = renderer().render_chart(&request, Priority::Urgent).await;
    assert_eq!(asks, Ok(ChartOutput::Asks(vec![lookup.clone()])));

    let answer = json!({"word": "HUSH"});
    let answers = [LookupAnswer { lookup, answer }];
    request.answers = &answers;
    let first = render(&request).await.unwrap();
    assert!(first.templates[0].text.starts_with("HUSH 09h"));
    assert!(first.uses_revision && !first.uses_all_apis);
    assert!(!format!("{first:?} {:?} {answers:?}", first.templates).contains("HUSH"));
    let due = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(48);
    assert_eq!(first.renew_at, Some(due));

    request.generated = &first.generated;
    assert_eq!(render(&request).await.as_ref(), Ok(&first));
    request.clock = due;
    assert_ne!(render(&request).await.unwrap().templates, first.templates);
}

#[tokio::test]
async fn a_confidential_request_has_a_redacted_error() {
    let chart = Chart::with_template(r#"{{ fail (print "weak " .Values.word) }}"#);
    let values = ["word: HUSH".into()];
    let patches = [json!({"target": {}, "patch": "[{\"op\": \"remove\", \"path\": \"/HUSH\"}]"})];
    let manifests = [json!({"kind": "Toy"})];
    for sensitivity in [Sensitivity::Public, Sensitivity::Confidential] {
        let request = ChartRequest {
            values: &values,
            sensitivity,
            ..chart.request()
        };
        for error in [
            render(&request).await.unwrap_err(),
            renderer()
                .patch(&manifests, &patches, sensitivity)
                .await
                .unwrap_err(),
        ] {
            let is_shown = error.to_string().contains("HUSH");
            assert_eq!(is_shown, !sensitivity.is_confidential(), "{error}");
            assert!(!error.is_transient());
        }
    }
}

#[tokio::test]
async fn kustomizations_patches_and_ranges_have_results() {
    let renderer = renderer();
    let source = files(&[
        (
            "app/kustomization.yaml",
            "{resources: [a.yaml], namePrefix: my-}",
        ),
        (
            "app/a.yaml",
            "{apiVersion: v1, kind: Service, metadata: {name: web}}",
        ),
    ]);
    let built = sorted_objects(&renderer.build_kustomization(&source, "app").await.unwrap());
    assert_eq!(built[0]["metadata"], json!({"name": "my-web"}));

    let patch = "{apiVersion: v1, kind: Service, metadata: {name: my-web}, spec: {a: 1}}";
    let patches = [json!({"patch": patch, "target": null})];
    let result = renderer.patch(&built, &patches, Sensitivity::Public).await;
    assert_eq!(result.unwrap()[0]["spec"], json!({"a": 1}));

    let tags = ["0.9.0".into(), "0.10.0".into()];
    let highest = renderer.pick_version("0.*", &tags).await;
    assert_eq!(highest, Ok(Some("0.10.0".into())));
    assert_eq!(renderer.pick_version("1.x", &tags).await, Ok(None));
    let invalid = renderer.pick_version("newest", &[]).await;
    assert!(matches!(invalid, Err(RenderError::Invalid(_))));
}

#[tokio::test]
async fn no_file_is_read_and_no_server_is_reached() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let url = format!("http://{}", server.local_addr().unwrap());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "{}").unwrap();

    for reference in [
        format!("{url}/a.json"),
        format!("file://{}", file.path().display()),
    ] {
        let schema = json!({"$ref": reference}).to_string();
        let chart = Chart::new(&[("values.schema.json", &schema)]);
        let error = render(&chart.request()).await.unwrap_err().to_string();
        assert!(error.contains("$ref to a file or URL"), "{error}");
    }
    for (field, path) in [
        ("resources", "a.yaml"),
        ("resources", "team/repo.git//base?ref=v1"),
        ("components", "team/repo.git//part"),
    ] {
        let overlay = "resources: [base]";
        let base = format!("{field}: ['{url}/{path}']");
        let source = files(&[
            ("kustomization.yaml", overlay),
            ("base/kustomization.yaml", &base),
        ]);
        let built = renderer().build_kustomization(&source, "").await;
        let error = built.unwrap_err().to_string();
        assert!(error.contains("has a remote base or file"), "{error}");
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[tokio::test]
async fn a_chart_that_wants_too_much_fails_alone() {
    let renderer = renderer();
    let outcome = async |template| {
        let chart = Chart::with_template(template);
        let output = renderer
            .render_chart(&chart.request(), Priority::Normal)
            .await;
        output.err()
    };
    let too_much_memory = r#"{{ repeat 900000000 "x" | len }}"#;
    assert_eq!(outcome(too_much_memory).await, Some(RenderError::Crashed));
    let too_much_output = outcome(r#"{{ repeat 17000000 "x" }}"#).await.unwrap();
    assert_eq!(
        too_much_output.to_string(),
        RenderError::OutputTooLarge.to_string()
    );
    assert_eq!(outcome(r#"{{ repeat 100000000 "x" | len }}"#).await, None);
}

#[tokio::test]
async fn a_renderer_that_cannot_be_used_says_why_and_is_tried_again() {
    let folder = TempDir::new().unwrap();
    let program = folder.path().join("render");
    let renderer = Renderer::new(Some(program.clone()));
    let real = lab::renderer();
    let without_filter = format!("echo '{{\"memory\": 999999999}}' | {}", real.display());
    for (script, cause) in [
        (None, "run `make renderer`"),
        (Some("echo hello"), "does not answer as a renderer does"),
        (Some(r#"echo '{"result": 0}'"#), "not of this version"),
        (Some(&without_filter), "cannot be confined"),
    ] {
        if let Some(script) = script {
            // A file that this process writes could be busy, if another test forks meanwhile.
            let mut write = Command::new("sh");
            write
                .args(["-c", r#"cat >"$0" && chmod +x "$0""#])
                .arg(&program);
            lab::run(&mut write, &format!("#!/bin/sh\nread -r setup\n{script}\n"));
        }
        let error = renderer.pick_version("*", &[]).await.unwrap_err();
        assert!(
            error.is_transient() && error.to_string().contains(cause),
            "{error}"
        );
    }
    std::fs::remove_file(&program).unwrap();
    std::os::unix::fs::symlink(real, &program).unwrap();
    assert_eq!(renderer.pick_version("*", &[]).await, Ok(None));
}
