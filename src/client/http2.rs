//! One HTTP/2 connection, and the pings that show whether its server is still there.
//!
//! It uses h2 directly. hyper's layer on top takes a further task for each request, and over 20 KiB
//! of channels for each connection.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use bytes::Bytes;
use h2::client::SendRequest;
use h2::{Ping, PingPong, Reason, RecvStream};
use http::header::CONTENT_LENGTH;
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::dial::ByteStream;
use super::transport::SendFailure;
use super::{Unreachable, timings};

/// What a server may send ahead of our reading, on one stream and on all together.
const STREAM_WINDOW_BYTES: u32 = 2 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 5 << 20;
const MAX_HEADER_BYTES: u32 = 16 << 10;
/// The table of headers that a server may refer back to. It fills up with ids that never come
/// again, which at the usual 4 KiB take over 10 KiB of memory.
const HEADER_TABLE_BYTES: u32 = 512;
/// Until the server has said how many streams it allows.
const FIRST_STREAMS: usize = 100;

/// A handle. The connection closes once all handles and streams are gone.
#[derive(Clone)]
pub struct Http2Sender {
    sender: SendRequest<Bytes>,
    state: Arc<ConnectionState>,
}

struct ConnectionState {
    /// It takes no new streams. After a graceful GOAWAY, those that are open go on to their end.
    closed: CancellationToken,
    /// A ping went unanswered, which has ended the connection.
    is_silent: AtomicBool,
    last_heard: Mutex<Instant>,
    open_streams: AtomicUsize,
    left_idleness: Notify,
}

impl Http2Sender {
    pub async fn handshake(io: Box<dyn ByteStream>) -> Result<Self, h2::Error> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW_BYTES)
            .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
            .max_header_list_size(MAX_HEADER_BYTES)
            .header_table_size(HEADER_TABLE_BYTES)
            .initial_max_send_streams(FIRST_STREAMS)
            .enable_push(false)
            .handshake(io)
            .await?;
        let state = Arc::new(ConnectionState {
            closed: CancellationToken::new(),
            is_silent: false.into(),
            last_heard: Instant::now().into(),
            open_streams: 0.into(),
            left_idleness: Notify::new(),
        });
        let pings = connection.ping_pong().ok_or(Reason::INTERNAL_ERROR)?;
        let shared = Arc::clone(&state);
        // Dropping the connection fails its streams, so the state is set before that.
        tokio::spawn(async move {
            let _closing = shared.closed.clone().drop_guard();
            tokio::select! {
                biased;
                _ = &mut connection => {}
                () = shared.ping_until_silent(pings) => shared.is_silent.store(true, SeqCst),
            }
        });
        Ok(Self { sender, state })
    }

    pub fn is_closed(&self) -> bool {
        self.state.closed.is_cancelled()
    }

    pub async fn send(self, request: Request<Bytes>) -> Result<Response<Http2Body>, SendFailure> {
        let state = self.state;
        let mut sender = self.sender.ready().await.map_err(|error| {
            state.closed.cancel();
            SendFailure::Unprocessed(state.cause_of(&error))
        })?;
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let sent = sender.send_request(Request::from_parts(head, ()), body.is_empty());
        let (response, mut upload) =
            sent.map_err(|error| SendFailure::Unprocessed(state.cause_of(&error)))?;
        let stream = OpenStream::count(state);
        if !body.is_empty() {
            // If the stream has failed already, the response says why.
            upload.send_data(body, true).ok();
        }
        match response.await {
            Ok(response) => {
                stream.0.note_heard();
                Ok(response.map(|data| Http2Body { data, stream }))
            }
            Err(error) if is_turned_away(&error) => {
                Err(SendFailure::Unprocessed(stream.0.cause_of(&error)))
            }
            Err(error) => Err(SendFailure::Final(stream.0.cause_of(&error))),
        }
    }
}

impl ConnectionState {
    /// Pings go out only while a request or a watch is open, and nothing else is heard.
    async fn ping_until_silent(&self, mut pings: PingPong) {
        loop {
            let due = *self.last_heard.lock() + timings().ping_interval();
            if Instant::now() < due {
                sleep_until(due).await;
            } else if self.open_streams.load(SeqCst) == 0 {
                self.left_idleness.notified().await;
            } else {
                let answer = timeout(timings().ping_deadline(), pings.ping(Ping::opaque()));
                if answer.await.is_err() {
                    return;
                }
                self.note_heard();
            }
        }
    }

    fn note_heard(&self) {
        *self.last_heard.lock() = Instant::now();
    }

    fn cause_of(&self, error: &h2::Error) -> Unreachable {
        if self.is_silent.load(SeqCst) {
            Unreachable::Silent
        } else {
            Unreachable::from_exchange(error)
        }
    }
}

/// Counts a stream among its connection's open ones, until it is dropped.
struct OpenStream(Arc<ConnectionState>);

impl OpenStream {
    fn count(state: Arc<ConnectionState>) -> Self {
        if state.open_streams.fetch_add(1, SeqCst) == 0 {
            state.left_idleness.notify_one();
        }
        Self(state)
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.0.open_streams.fetch_sub(1, SeqCst);
    }
}

pub struct Http2Body {
    data: RecvStream,
    stream: OpenStream,
}

impl Http2Body {
    /// `None` at the end.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Unreachable> {
        let state = &self.stream.0;
        let piece = self.data.data().await.transpose();
        let piece = piece.map_err(|error| state.cause_of(&error))?;
        if let Some(piece) = &piece {
            state.note_heard();
            // This fails only for more than was received.
            self.data.flow_control().release_capacity(piece.len()).ok();
        }
        Ok(piece)
    }
}

/// Whether the server has said that it did not process the stream (RFC 9113, section 8.7).
///
/// A graceful GOAWAY fails only the streams after the last that the server will process. Any other
/// GOAWAY fails them all, and so says nothing about this one.
fn is_turned_away(error: &h2::Error) -> bool {
    error.is_remote()
        && match error.reason() {
            Some(Reason::NO_ERROR) => error.is_go_away(),
            reason => reason == Some(Reason::REFUSED_STREAM),
        }
}
