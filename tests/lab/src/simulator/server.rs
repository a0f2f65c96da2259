//! Connections to simulated clusters, and their faults.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use dashmap::DashMap;
use futures::stream::{self, BoxStream, StreamExt};
use http::header::{AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER};
use http::{Request, Response};
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{Acceptor, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::time::sleep;
use tokio_rustls::LazyConfigAcceptor;

use super::api::{self, Answer};
use super::{Fault, Member};
use crate::pki::{self, Authority};

/// As in kube-apiserver.
const MAX_STREAMS: u32 = 100;

type Body = Either<Full<Bytes>, StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;

pub fn tls(authority: &Authority, host: &str) -> Arc<ServerConfig> {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let (own, key) = authority.issue("simulator", &[host]);
    let mut roots = RootCertStore::empty();
    roots.add(certificate(&authority.pem())).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), pki::provider())
        .build()
        .unwrap();
    let mut tls = ServerConfig::builder_with_provider(pki::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(clients)
        .with_single_cert(
            vec![certificate(&own)],
            PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
        )
        .unwrap();
    tls.alpn_protocols = vec![b"h2".into()];
    tls.into()
}

pub fn listen() -> TcpListener {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    socket.listen(4096).unwrap()
}

pub async fn accept(listener: TcpListener, members: Arc<DashMap<String, Arc<Member>>>) {
    loop {
        tokio::spawn(attend(
            listener.accept().await.unwrap().0,
            Arc::clone(&members),
        ));
    }
}

async fn attend(socket: TcpStream, members: Arc<DashMap<String, Arc<Member>>>) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let hello = LazyConfigAcceptor::new(Acceptor::default(), socket)
        .await
        .ok()?;
    let member = Arc::clone(&*members.get(hello.client_hello().server_name()?)?);
    let mut fault = member.fault.subscribe();
    let mut identity = member.identity.subscribe();
    let tls = Arc::clone(&identity.borrow_and_update().tls);
    let mut connection = pin!(async {
        // One round trip for TCP, and one for TLS.
        sleep(2 * member.round_trip).await;
        let service = hyper::service::service_fn(|request| respond(Arc::clone(&member), request));
        let io = TokioIo::new(hello.into_stream(tls).await.ok()?);
        let mut server = auto::Builder::new(TokioExecutor::new());
        server
            .http2()
            .max_concurrent_streams(MAX_STREAMS)
            .serve_connection(io, service)
            .await
            .ok()
    });
    member.connections.fetch_add(1, Relaxed);
    member
        .most_open
        .fetch_max(member.open.fetch_add(1, Relaxed) + 1, Relaxed);
    loop {
        let now = *fault.borrow_and_update();
        tokio::select! {
            biased;
            () = std::future::ready(()), if now == Fault::Cut => break,
            _ = identity.changed() => break,
            _ = fault.changed() => {}
            _ = &mut connection, if now != Fault::Silent => break,
        }
    }
    member.open.fetch_sub(1, Relaxed);
    None
}

async fn respond(
    member: Arc<Member>,
    request: Request<Incoming>,
) -> Result<Response<Body>, hyper::Error> {
    let (head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let fault = *member.fault.borrow();
    let token = head.headers.get(AUTHORIZATION);
    let token = token.and_then(|it| it.to_str().ok()?.strip_prefix("Bearer "));
    let is_known = token.is_some_and(|token| match token.strip_prefix(crate::cloud::EXPIRING) {
        Some(expiry) => jiff::Timestamp::now() < expiry.parse().unwrap(),
        None => token == *member.token.lock(),
    });
    let query = head.uri.query().unwrap_or_default();
    (member.lists).fetch_add(query.contains("limit=").into(), Relaxed);
    let answer = match fault {
        _ if !is_known => api::failure(401, "Unauthorized", "Unauthorized"),
        Fault::Busy => api::failure(
            429,
            "TooManyRequests",
            "Too many requests, please try again later.",
        ),
        Fault::Endless if query.contains("watch=true") => Answer::Stream(endless(" ")),
        Fault::Endless => Answer::Stream(endless("\n")),
        Fault::EndlessLists if query.contains("limit=") => Answer::Stream(endless("\n")),
        Fault::EndlessPages if query.contains("limit=") => Answer::Whole(
            200,
            r#"{"metadata": {"continue": "more"}, "items": []}"#.into(),
        ),
        _ => api::answer(&member, &head, &body),
    };
    let _writing = (head.method != http::Method::GET).then(|| Arc::clone(&member.writing));
    member
        .most_writing
        .fetch_max(Arc::strong_count(&member.writing) - 1, Relaxed);
    // The write has landed by now, also if the client does not live to hear of it.
    sleep(
        member.round_trip
            + if let Fault::Slow(delay) = fault {
                delay
            } else {
                std::time::Duration::ZERO
            },
    )
    .await;
    let response = Response::builder()
        .header(CONTENT_TYPE, "application/json")
        .header("audit-id", fastrand::u64(..));
    let response = match answer {
        Answer::Whole(429, body) => response
            .status(429)
            .header(RETRY_AFTER, 1)
            .body(Either::Left(body.into())),
        Answer::Whole(code, body) => response.status(code).body(Either::Left(body.into())),
        Answer::Stream(lines) => {
            let mut later = member.fault.subscribe();
            let turns_endless = async move {
                later
                    .wait_for(|it| *it == Fault::Endless && fault != *it)
                    .await
                    .is_ok()
            };
            let rest = stream::once(async move { *member.fault.borrow() }).flat_map(|fault| {
                if fault == Fault::Endless {
                    endless(" ")
                } else {
                    stream::empty().boxed()
                }
            });
            let lines = lines.take_until(turns_endless);
            response.body(Either::Right(StreamBody::new(
                lines.chain(rest).map(|it| Ok(Frame::data(it))).boxed(),
            )))
        }
    };
    Ok(response.unwrap())
}

/// The start of a JSON value, and then nothing but `space`.
fn endless(space: &str) -> BoxStream<'static, Bytes> {
    stream::iter(["{".into()])
        .chain(stream::repeat(space.repeat(1 << 14).into()))
        .boxed()
}
