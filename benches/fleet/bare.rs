//! The least that any client must do to apply manifests: one HTTP/2 connection, and three waves of
//! parallel creates.

use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::future::join_all;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use kube::client::ConfigExt;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use lab::Plane;

/// A wave, a collection's path and a body.
type Apply = (usize, String, Bytes);

/// Each of `ports` leads to a cluster like `sample`. Parsing and discovery are not part of the
/// time.
pub fn apply(sample: &Plane, ports: &[u16], manifests: &str) -> Duration {
    let parsed = sample.kubectl(
        &[
            "create",
            "--dry-run=client",
            "--validate=false",
            "-o=json",
            "-f",
            "-",
        ],
        manifests,
    );
    let prepare = |object: Value| {
        let wave = match object["kind"].as_str().unwrap() {
            "Namespace" | "CustomResourceDefinition" => 0,
            "ValidatingWebhookConfiguration" | "MutatingWebhookConfiguration" | "APIService" => 2,
            _ => 1,
        };
        (
            wave,
            sample
                .path(&object)
                .unwrap()
                .rsplit_once('/')
                .unwrap()
                .0
                .to_owned(),
            object.to_string().into(),
        )
    };
    let applies: Vec<_> = serde_json::Deserializer::from_str(&parsed)
        .into_iter()
        .map(|it| prepare(it.unwrap()))
        .collect();
    let kubeconfig =
        kube::config::Kubeconfig::from_yaml(&sample.kubeconfig("bare").to_string()).unwrap();
    let mut tls = kube::Config::try_from(kubeconfig)
        .unwrap()
        .rustls_client_config()
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    let tls = TlsConnector::from(std::sync::Arc::new(tls));
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let began = Instant::now();
    runtime.block_on(join_all(
        ports.iter().map(|port| apply_to(*port, &tls, &applies)),
    ));
    began.elapsed()
}

async fn apply_to(port: u16, tls: &TlsConnector, applies: &[Apply]) {
    let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.set_nodelay(true).unwrap();
    let secured = tls
        .connect("127.0.0.1".try_into().unwrap(), socket)
        .await
        .unwrap();
    let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(secured))
        .await
        .unwrap();
    tokio::spawn(connection);
    let send = async |(_, path, body): &Apply| {
        let request =
            http::Request::post(format!("https://127.0.0.1:{port}{path}?fieldManager=bare"))
                .header("Content-Type", "application/json")
                .header(
                    "Accept",
                    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1",
                );
        let reply = sender
            .clone()
            .send_request(request.body(Full::new(body.clone())).unwrap())
            .await
            .unwrap();
        assert!(reply.status().is_success(), "{path}: {}", reply.status());
        reply.into_body().collect().await.unwrap();
    };
    for wave in 0..3 {
        join_all(applies.iter().filter(|it| it.0 == wave).map(&send)).await;
    }
}
