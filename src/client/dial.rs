//! Opening one byte stream to an API server: TCP, a proxy if there is one, then TLS.

use std::sync::Arc;
use std::time::Duration;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::{SocksV5, Tunnel};
use hyper_util::rt::TokioIo;
use rustls::ClientConfig;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tower::{BoxError, ServiceExt, service_fn};

use super::error::deepest_cause;
use super::{ClientCertificate, Endpoint, Gate, IssuedCredentials, Proxy, tls};

/// Keeps an idle connection alive in NAT tables and load balancers.
const TCP_KEEPALIVE: Duration = Duration::from_secs(30);
const H2: &[u8] = b"h2";

pub trait ByteStream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> ByteStream for T {}

pub struct DialedStream {
    pub io: Box<dyn ByteStream>,
    pub speaks_http2: bool,
}

pub async fn dial(
    endpoint: &Endpoint,
    certificate: Option<&ClientCertificate>,
    gate: &Gate,
) -> Result<DialedStream, BoxError> {
    let mut config = tls::config(&endpoint.trust, certificate)?;
    // The port is spelled out, since proxies assume none.
    let server: Uri = format!("tcp://{}:{}", endpoint.host(), endpoint.port()).parse()?;
    let io = match &endpoint.proxy {
        Some(proxy) => through(proxy, server, Arc::new(config.clone()))
            .await
            .map_err(|error| format!("through proxy-url: {}", deepest_cause(&*error)))?,
        None => Box::new(tcp(server).await?),
    };
    let io: Box<dyn ByteStream> = Box::new(gate.guard(io));
    if !endpoint.uses_tls() {
        return Ok(DialedStream {
            io,
            speaks_http2: false,
        });
    }
    config.alpn_protocols = vec![H2.into(), b"http/1.1".into()];
    let name = endpoint.tls_server_name.as_deref();
    let secured = tls::connect(Arc::new(config), name.unwrap_or(endpoint.host()), io).await?;
    let (_, handshake) = secured.get_ref();
    Ok(DialedStream {
        speaks_http2: handshake.alpn_protocol() == Some(H2),
        io: Box::new(secured),
    })
}

/// Opens a stream to the server through a SOCKS proxy or an HTTP tunnel.
async fn through(
    proxy: &Proxy,
    server: Uri,
    config: Arc<ClientConfig>,
) -> Result<Box<dyn ByteStream>, BoxError> {
    let to_proxy = service_fn(move |uri| Box::pin(dial_proxy(uri, Arc::clone(&config))));
    let address = proxy.address.clone();
    let scheme = address.scheme_str().unwrap_or_default();
    if scheme.starts_with("socks") {
        let mut socks = SocksV5::new(address, to_proxy);
        if let Some((user, password)) = proxy.login.clone() {
            socks = socks.with_auth(user, password);
        }
        let stream = socks.oneshot(server).await;
        return Ok(stream.map_err(|error| error.to_string())?.into_inner());
    }
    let mut tunnel = Tunnel::new(address, to_proxy);
    if let Some((user, password)) = &proxy.login
        && let Some(header) = IssuedCredentials::basic_header(user, password)
    {
        tunnel = tunnel.with_auth(header);
    }
    Ok(tunnel.oneshot(server).await?.into_inner())
}

/// As in kubectl, an HTTPS proxy is checked against the cluster's CA.
async fn dial_proxy(
    uri: Uri,
    config: Arc<ClientConfig>,
) -> Result<TokioIo<Box<dyn ByteStream>>, BoxError> {
    let stream = tcp(uri.clone()).await?;
    if uri.scheme_str() != Some("https") {
        return Ok(TokioIo::new(Box::new(stream)));
    }
    let secured = tls::connect(config, uri.host().unwrap_or_default(), stream).await?;
    Ok(TokioIo::new(Box::new(secured)))
}

async fn tcp(uri: Uri) -> Result<TcpStream, BoxError> {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_keepalive(Some(TCP_KEEPALIVE));
    Ok(connector.oneshot(uri).await?.into_inner())
}
