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

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

pub struct DialedStream {
    pub io: TokioIo<Box<dyn ByteStream>>,
    pub speaks_http2: bool,
}

pub struct Dialer {
    /// The server's address with its port spelled out, since proxies assume none.
    server: Uri,
    proxy: Option<Intercept>,
    /// The name that the certificate must have, or `None` for plain HTTP.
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
        let uses_tls = url.scheme_str() != Some("http");
        let host = url.host().unwrap_or_default();
        let server = if uses_tls {
            format!("https://{host}:{}", url.port_u16().unwrap_or(443))
        } else {
            format!("http://{host}:{}", url.port_u16().unwrap_or(80))
        };
        let server: Uri = server.parse().map_err(|_| invalid("server"))?;

        let mut proxy = None;
        if let Some(proxy_url) = &config.proxy_url {
            let matcher = Matcher::builder().all(proxy_url.to_string()).build();
            proxy = Some(matcher.intercept(&server).ok_or(invalid("proxy-url"))?);
        }
        let mut server_name = None;
        if uses_tls {
            let name = match config.tls_server_name.as_deref() {
                None | Some("") => host,
                Some(name) => name,
            };
            server_name = Some(tls_name(name).ok_or(invalid("server or tls-server-name"))?);
        }
        tls.alpn_protocols = vec![H2.into(), b"http/1.1".into()];
        // Resumption costs 14 KiB a cluster, and saves little on connections that live this long.
        tls.resumption = Resumption::disabled();
        Ok(Self {
            server,
            proxy,
            server_name,
            tls: Arc::new(tls),
            gate,
        })
    }

    pub async fn dial(&self) -> Result<DialedStream, BoxError> {
        let io = match &self.proxy {
            Some(proxy) => self.through(proxy).await.map_err(|error| {
                format!(
                    "through proxy-url: {}",
                    Unreachable::from_transport(&*error)
                )
            })?,
            None => Box::new(tcp(self.server.clone()).await?),
        };
        let io: Box<dyn ByteStream> = Box::new(self.gate.guard(io));
        let Some(name) = &self.server_name else {
            return Ok(DialedStream {
                io: TokioIo::new(io),
                speaks_http2: false,
            });
        };
        let secured = TlsConnector::from(Arc::clone(&self.tls))
            .connect(name.clone(), io)
            .await
            .map_err(without_present_time)?;
        let (_, handshake) = secured.get_ref();
        Ok(DialedStream {
            speaks_http2: handshake.alpn_protocol() == Some(H2),
            io: TokioIo::new(Box::new(secured)),
        })
    }

    /// Opens a stream to the server through a SOCKS proxy or an HTTP tunnel.
    async fn through(&self, proxy: &Intercept) -> Result<Box<dyn ByteStream>, BoxError> {
        let tls = Arc::clone(&self.tls);
        let to_proxy = service_fn(move |uri| Box::pin(dial_proxy(uri, Arc::clone(&tls))));
        let address = proxy.uri().clone();
        let scheme = address.scheme_str().unwrap_or_default();
        if scheme.starts_with("socks") {
            let mut socks = SocksV5::new(address, to_proxy);
            if let Some((user, password)) = proxy.raw_auth() {
                socks = socks.with_auth(user.into(), password.into());
            }
            let stream = socks.oneshot(self.server.clone()).await;
            return Ok(stream.map_err(|error| error.to_string())?.into_inner());
        }
        let mut tunnel = Tunnel::new(address, to_proxy);
        if let Some(authorization) = proxy.basic_auth() {
            tunnel = tunnel.with_auth(authorization.clone());
        }
        Ok(tunnel.oneshot(self.server.clone()).await?.into_inner())
    }
}

/// As in kubectl, an HTTPS proxy is checked against the cluster's CA.
async fn dial_proxy(
    uri: Uri,
    tls: Arc<ClientConfig>,
) -> Result<TokioIo<Box<dyn ByteStream>>, BoxError> {
    let stream = tcp(uri.clone()).await?;
    if uri.scheme_str() != Some("https") {
        return Ok(TokioIo::new(Box::new(stream)));
    }
    let name = uri
        .host()
        .and_then(tls_name)
        .ok_or("the host is not valid")?;
    let mut tls = ClientConfig::clone(&tls);
    tls.alpn_protocols.clear();
    let secured = TlsConnector::from(Arc::new(tls))
        .connect(name, stream)
        .await
        .map_err(without_present_time)?;
    Ok(TokioIo::new(Box::new(secured)))
}

async fn tcp(uri: Uri) -> Result<TcpStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    Ok(connector.oneshot(uri).await?.into_inner())
}

/// `None` if the host is neither a DNS name nor an IP address. One of IPv6 may be in brackets.
fn tls_name(host: &str) -> Option<ServerName<'static>> {
    ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).ok()
}

/// rustls' message about a certificate's dates has the present time in it. A status that showed it
/// would change on every try.
fn without_present_time(error: std::io::Error) -> BoxError {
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
