//! A gateway in front of an API server. It passes requests on, unless a test answers in its place.

use std::sync::Arc;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Notify;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::api::TOKEN;
use super::manifests::kubeconfig;
use super::{Plane, ServerCertificate, pki};

type Error = Box<dyn std::error::Error + Send + Sync>;
type Rule = Box<dyn FnMut(&str) -> Option<Reply> + Send>;

pub enum Reply {
    /// A status code and a body.
    Whole(u16, String),
    /// The same code with `Retry-After`, in seconds.
    Busy(u16, u64),
    /// The stream is reset.
    Cut,
}

impl Reply {
    /// A refusal as an API server words it.
    pub fn status(code: u16, reason: &str, message: &str) -> Self {
        let status = json!({"kind": "Status", "code": code, "reason": reason, "message": message});
        Self::Whole(code, status.to_string())
    }
}

pub struct Front {
    /// Its own certificate, as PEM.
    pub certificate: String,
    port: u16,
    authority: String,
    state: Arc<State>,
    runtime: Runtime,
}

#[derive(Default)]
struct State {
    server: Mutex<Option<http2::SendRequest<Incoming>>>,
    rule: Mutex<Option<Rule>>,
    requests: Mutex<Vec<String>>,
    cut: Notify,
}

impl Front {
    pub fn new(plane: &Plane) -> Self {
        Self::showing(plane, ServerCertificate::Usual)
    }

    pub fn showing(plane: &Plane, kind: ServerCertificate) -> Self {
        let (certificate, key) = plane.lab.pki.for_server(kind);
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let mut tls = ServerConfig::builder_with_provider(pki::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(
                chain,
                PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
            )
            .unwrap();
        tls.alpn_protocols = vec![b"h2".into()];
        let runtime = Runtime::new().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let front = Self {
            certificate,
            port: listener.local_addr().unwrap().port(),
            authority: plane.lab.pki.pem(),
            state: Arc::default(),
            runtime,
        };
        front.lead_to(plane);
        let state = Arc::clone(&front.state);
        let acceptor = TlsAcceptor::from(Arc::new(tls));
        front.runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&state).attend(acceptor.clone(), socket));
            }
        });
        front
    }

    /// An administrator's kubeconfig that leads here.
    pub fn kubeconfig(&self) -> Value {
        kubeconfig(self.port, &self.authority, &json!({"token": TOKEN}))
    }

    /// The rule gets each request as in `GET /apis?timeout=60s`, and replaces any earlier rule.
    pub fn answer(&self, rule: impl FnMut(&str) -> Option<Reply> + Send + 'static) {
        *self.state.rule.lock() = Some(Box::new(rule));
    }

    /// How many requests so far have had all of these `parts`.
    pub fn count(&self, parts: &[&str]) -> usize {
        let requests = self.state.requests.lock();
        let has_all = |request: &&String| parts.iter().all(|part| request.contains(part));
        requests.iter().filter(has_all).count()
    }

    /// Drops the open connections. New ones are served.
    pub fn cut(&self) {
        self.state.cut.notify_waiters();
    }

    /// Passes the requests from now on to this cluster.
    pub fn lead_to(&self, plane: &Plane) {
        let sender = self.runtime.block_on(connect(plane)).unwrap();
        *self.state.server.lock() = Some(sender);
    }
}

async fn connect(plane: &Plane) -> Result<http2::SendRequest<Incoming>, Error> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(
        plane.lab.pki.pem().as_bytes(),
    )?)?;
    let mut tls = ClientConfig::builder_with_provider(pki::provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    tls.alpn_protocols = vec![b"h2".into()];
    let socket = TcpStream::connect(("127.0.0.1", plane.port)).await?;
    socket.set_nodelay(true)?;
    let secured = TlsConnector::from(Arc::new(tls)).connect("127.0.0.1".try_into()?, socket);
    let (sender, connection) =
        http2::handshake(TokioExecutor::new(), TokioIo::new(secured.await?)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

impl State {
    async fn attend(
        self: Arc<Self>,
        acceptor: TlsAcceptor,
        socket: TcpStream,
    ) -> Result<(), Error> {
        socket.set_nodelay(true)?;
        let io = TokioIo::new(acceptor.accept(socket).await?);
        let service = hyper::service::service_fn(|request| Arc::clone(&self).respond(request));
        let server = auto::Builder::new(TokioExecutor::new());
        tokio::select! {
            result = server.serve_connection(io, service) => result,
            () = self.cut.notified() => Ok(()),
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Either<Full<Bytes>, Incoming>>, Error> {
        let line = format!(
            "{} {}",
            request.method(),
            request.uri().path_and_query().unwrap()
        );
        let reply = self.rule.lock().as_mut().and_then(|rule| rule(&line));
        self.requests.lock().push(line);
        let (response, body) = match reply {
            Some(Reply::Whole(code, body)) => (Response::builder().status(code), body),
            Some(Reply::Busy(code, seconds)) => {
                let response = Response::builder().status(code);
                (response.header("retry-after", seconds), String::new())
            }
            Some(Reply::Cut) => return Err("cut".into()),
            None => {
                let mut server = self.server.lock().clone().unwrap();
                let mut response = server.send_request(request).await?;
                // Some gateways pass on only the headers that they know.
                response.headers_mut().remove("audit-id");
                return Ok(response.map(Either::Right));
            }
        };
        Ok(response.body(Either::Left(body.into()))?)
    }
}
