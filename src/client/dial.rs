//! Opening one byte stream to an API server: TCP, a proxy if there is one, then TLS.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use super::{Gate, Unreachable};

/// Keeps an idle connection alive in NAT tables and load balancers.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
const H2: &[u8] = b"h2";

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub struct Stream {
    pub io: TokioIo<Box<dyn Io>>,
    pub speaks_http2: bool,
}

pub struct Dialer {
    /// With its port spelled out, since proxies assume none.
    server: Uri,
    proxy: Option<Intercept>,
    /// The name that the certificate must have; `None` for plain HTTP.
    server_name: Option<ServerName<'static>>,
    tls: Arc<ClientConfig>,
    gate: Gate,
}

impl Dialer {
    pub fn new(
        config: &kube::Config,
        mut tls: ClientConfig,
        gate: Gate,
    ) -> Result<Self, Unreachable> {
        let invalid = |field| Unreachable::InvalidKubeconfig { field };
        let url = &config.cluster_url;
        let secure = url.scheme_str() != Some("http");
        let (scheme, default_port) = if secure { ("https", 443) } else { ("http", 80) };
        let (host, port) = (
            url.host().unwrap_or_default(),
            url.port_u16().unwrap_or(default_port),
        );
        let server: Uri = format!("{scheme}://{host}:{port}")
            .parse()
            .map_err(|_| invalid("server"))?;

        let name = config
            .tls_server_name
            .as_deref()
            .filter(|name| !name.is_empty())
            .unwrap_or(host);
        let server_name =
            secure.then(|| server_name(name).ok_or_else(|| invalid("server or tls-server-name")));
        let proxy = config.proxy_url.as_ref().map(|proxy| {
            Matcher::builder()
                .all(proxy.to_string())
                .build()
                .intercept(&server)
                .ok_or_else(|| invalid("proxy-url"))
        });
        tls.alpn_protocols = vec![H2.into(), b"http/1.1".into()];
        // Sessions cost 14 KiB a cluster and save little on connections that live this long.
        tls.resumption = Resumption::disabled();
        Ok(Self {
            proxy: proxy.transpose()?,
            server_name: server_name.transpose()?,
            server,
            tls: Arc::new(tls),
            gate,
        })
    }

    pub async fn dial(&self) -> Result<Stream, BoxError> {
        let io = match &self.proxy {
            Some(proxy) => self.through(proxy).await?,
            None => Box::new(tcp(self.server.clone()).await?),
        };
        let io: Box<dyn Io> = Box::new(self.gate.guard(io));
        let Some(name) = &self.server_name else {
            return Ok(Stream {
                io: TokioIo::new(io),
                speaks_http2: false,
            });
        };
        let secured = TlsConnector::from(Arc::clone(&self.tls))
            .connect(name.clone(), io)
            .await
            .map_err(steady)?;
        let speaks_http2 = secured.get_ref().1.alpn_protocol() == Some(H2);
        Ok(Stream {
            io: TokioIo::new(Box::new(secured)),
            speaks_http2,
        })
    }

    async fn through(&self, proxy: &Intercept) -> Result<Box<dyn Io>, BoxError> {
        let tls = Arc::clone(&self.tls);
        let to_proxy = service_fn(move |uri| Box::pin(reach_proxy(uri, Arc::clone(&tls))));
        let (address, server) = (proxy.uri().clone(), self.server.clone());
        let io: Result<_, BoxError> = if address
            .scheme_str()
            .is_some_and(|scheme| scheme.starts_with("socks"))
        {
            let socks = SocksV5::new(address, to_proxy);
            let login = proxy.raw_auth().into_iter();
            let socks = login.fold(socks, |socks, (user, password)| {
                socks.with_auth(user.into(), password.into())
            });
            socks
                .oneshot(server)
                .await
                .map_err(|error| error.to_string().into())
        } else {
            let tunnel = proxy
                .basic_auth()
                .cloned()
                .into_iter()
                .fold(Tunnel::new(address, to_proxy), Tunnel::with_auth);
            tunnel.oneshot(server).await.map_err(Into::into)
        };
        Ok(io
            .map_err(|error| {
                format!(
                    "through proxy-url: {}",
                    Unreachable::from_transport(&*error)
                )
            })?
            .into_inner())
    }
}

/// As in kubectl, an HTTPS proxy is checked against the cluster's CA.
async fn reach_proxy(uri: Uri, tls: Arc<ClientConfig>) -> Result<TokioIo<Box<dyn Io>>, BoxError> {
    let stream = tcp(uri.clone()).await?;
    if uri.scheme_str() != Some("https") {
        return Ok(TokioIo::new(Box::new(stream)));
    }
    let name = uri
        .host()
        .and_then(server_name)
        .ok_or("the host is not valid")?;
    let mut tls = ClientConfig::clone(&tls);
    tls.alpn_protocols.clear();
    Ok(TokioIo::new(Box::new(
        TlsConnector::from(Arc::new(tls))
            .connect(name, stream)
            .await
            .map_err(steady)?,
    )))
}

async fn tcp(uri: Uri) -> Result<TcpStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    Ok(connector.oneshot(uri).await?.into_inner())
}

fn server_name(host: &str) -> Option<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok()
}

/// The message about a certificate's dates has the present time in it, and would change on every try.
fn steady(error: std::io::Error) -> BoxError {
    use rustls::CertificateError::{ExpiredContext, NotValidYetContext};
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(ExpiredContext { .. })) => {
            "the server's certificate has expired".into()
        }
        Some(rustls::Error::InvalidCertificate(NotValidYetContext { .. })) => {
            "the server's certificate is not valid yet".into()
        }
        _ => error.into(),
    }
}
