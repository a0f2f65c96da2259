//! What the origins have in common: a port, a login, faults, and a list of what they were asked.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use http::header::{AUTHORIZATION, LOCATION, WWW_AUTHENTICATE};
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use crate::manifests::base64;
use crate::pki::{self, Authority};

type Error = Box<dyn std::error::Error + Send + Sync>;
/// It is told whether the request has the login, or needs none.
type Handler = Box<dyn Fn(&Request<Bytes>, bool) -> Option<Response<Bytes>> + Send + Sync>;

/// What a registry grants in return for the login.
pub(super) const TOKEN: &str = "Bearer lab-token";
static AUTHORITY: LazyLock<Authority> = LazyLock::new(Authority::new);

#[derive(Clone, Debug)]
pub struct SeenRequest {
    pub path: String,
    pub has_credentials: bool,
}

/// It serves the files that are [`put`](Self::put) on it.
pub struct OriginServer {
    pub port: u16,
    state: Arc<State>,
    runtime: Option<Runtime>,
}

struct State {
    handler: Handler,
    settings: Mutex<Settings>,
    requests: Mutex<Vec<SeenRequest>>,
}

#[derive(Default)]
struct Settings {
    tls: Option<TlsAcceptor>,
    login: Option<String>,
    is_down: bool,
    is_silent: bool,
    files: HashMap<String, Bytes>,
    /// The beginning of a path, and the URL that takes its place.
    redirect: Option<(String, String)>,
}

impl OriginServer {
    pub fn start() -> Self {
        Self::with_handler(Box::new(|_, _| None))
    }

    /// What the handler does not answer is looked for among the files.
    pub(crate) fn with_handler(handler: Handler) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(State {
            handler,
            settings: Mutex::default(),
            requests: Mutex::default(),
        });
        let served = Arc::clone(&state);
        runtime.spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(Arc::clone(&served).attend(socket));
            }
        });
        Self {
            port,
            state,
            runtime: Some(runtime),
        }
    }

    pub fn host(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn url(&self) -> String {
        let has_tls = self.state.settings.lock().tls.is_some();
        format!("http{}://{}", if has_tls { "s" } else { "" }, self.host())
    }

    /// What lets the daemon or a command fetch from here.
    pub fn flag(&self) -> String {
        format!("--allow-plain-source={}", self.host())
    }

    /// `path` begins with a slash.
    pub fn put(&self, path: &str, content: impl Into<Bytes>) {
        (self.state.settings.lock().files).insert(path.into(), content.into());
    }

    /// While it is down, it answers 503.
    pub fn set_down(&self, is_down: bool) {
        self.state.settings.lock().is_down = is_down;
    }

    /// It takes requests from now on, and never answers them.
    pub fn fall_silent(&self) {
        self.state.settings.lock().is_silent = true;
    }

    pub fn require_login(&self, user: &str, password: &str) {
        let header = format!("Basic {}", base64(format!("{user}:{password}")));
        self.state.settings.lock().login = Some(header);
    }

    /// Sends the requests whose path begins with `prefix` to `url`, with the rest of the path.
    pub fn redirect(&self, prefix: &str, url: &str) {
        self.state.settings.lock().redirect = Some((prefix.into(), url.into()));
    }

    /// Speaks TLS from now on, with a certificate for `name`. Returns the authority as PEM.
    pub fn use_tls(&self, name: &str) -> String {
        let (certificate, key) = AUTHORITY.issue("origin", &[name]);
        let chain = vec![CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap()];
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap();
        let tls = ServerConfig::builder_with_provider(pki::provider())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .unwrap();
        self.state.settings.lock().tls = Some(Arc::new(tls).into());
        AUTHORITY.pem()
    }

    pub fn requests(&self) -> Vec<SeenRequest> {
        self.state.requests.lock().clone()
    }

    /// How many requests have had `part` in their path.
    pub fn count(&self, part: &str) -> usize {
        let requests = self.requests().into_iter();
        requests.filter(|it| it.path.contains(part)).count()
    }
}

impl Drop for OriginServer {
    fn drop(&mut self) {
        self.runtime.take().unwrap().shutdown_background();
    }
}

impl State {
    async fn attend(self: Arc<Self>, socket: TcpStream) -> Result<(), Error> {
        let tls = self.settings.lock().tls.clone();
        let service = hyper::service::service_fn(|request| Arc::clone(&self).respond(request));
        let server = auto::Builder::new(TokioExecutor::new());
        match tls {
            Some(tls) => {
                let io = TokioIo::new(tls.accept(socket).await?);
                server.serve_connection(io, service).await
            }
            None => server.serve_connection(TokioIo::new(socket), service).await,
        }
    }

    async fn respond(
        self: Arc<Self>,
        request: Request<Incoming>,
    ) -> Result<Response<Full<Bytes>>, Error> {
        let (head, body) = request.into_parts();
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        self.requests.lock().push(SeenRequest {
            path: request.uri().path().into(),
            has_credentials: request.headers().contains_key(AUTHORIZATION),
        });
        if self.settings.lock().is_silent {
            std::future::pending::<()>().await;
        }
        Ok(self.answer(&request).map(Full::new))
    }

    fn answer(&self, request: &Request<Bytes>) -> Response<Bytes> {
        let settings = self.settings.lock();
        let path = request.uri().path();
        if settings.is_down {
            return reply(503, &[], "");
        }
        if let Some((prefix, url)) = &settings.redirect
            && let Some(rest) = path.strip_prefix(prefix)
        {
            return reply(307, &[(LOCATION.as_str(), &format!("{url}{rest}"))], "");
        }
        let login = settings.login.as_ref();
        let shown = header(request, "authorization");
        let has_login = login.is_none_or(|login| shown == login) || shown == TOKEN;
        let handled = (self.handler)(request, has_login);
        handled.unwrap_or_else(|| match settings.files.get(path) {
            _ if !has_login => reply(
                401,
                &[(WWW_AUTHENTICATE.as_str(), "Basic realm=\"lab\"")],
                "",
            ),
            Some(content) => reply(200, &[], content.clone()),
            None => reply(404, &[], ""),
        })
    }
}

pub(crate) fn reply(
    status: u16,
    headers: &[(&str, &str)],
    body: impl Into<Bytes>,
) -> Response<Bytes> {
    let mut response = Response::builder().status(status);
    for (name, value) in headers {
        response = response.header(*name, *value);
    }
    response.body(body.into()).unwrap()
}

/// Empty if the request does not have it.
pub(super) fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    (request.headers().get(name)).map_or("", |value| value.to_str().unwrap())
}
