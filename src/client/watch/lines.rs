//! The body of an open watch, which has one event on each line.

use bytes::Bytes;
use tokio::time::{Instant, timeout_at};

use crate::client::Unreachable;
use crate::client::body::{ArrivingBody, Intake, MAX_REPLY_BYTES};
use crate::client::transport::WatchPermit;

/// The body of a successful reply to a watch.
pub(in crate::client) struct WatchBody {
    pub body: ArrivingBody,
    pub intake: Intake,
    /// Counts it among its connection's watches. `None` for HTTP/1.1.
    pub _permit: Option<WatchPermit>,
}

/// It holds no buffer while it waits.
pub(super) struct WatchLines {
    stream: WatchBody,
    /// When to give up on a server that has not ended the watch as it was asked to. HTTP/1.1 has
    /// no pings that would reveal a dead connection.
    overdue: Instant,
    unread: Bytes,
}

impl WatchLines {
    pub fn new(stream: WatchBody, overdue: Instant) -> Self {
        Self {
            stream,
            overdue,
            unread: Bytes::new(),
        }
    }

    /// `None` once the watch has ended or is overdue.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Unreachable> {
        let mut line = self.stream.intake.buffer(MAX_REPLY_BYTES);
        loop {
            if let Some(end) = self.unread.iter().position(|byte| *byte == b'\n') {
                line.append(&self.unread.split_to(end + 1))?;
                return Ok(Some(line.take()));
            }
            line.append(&self.unread)?;
            self.unread = Bytes::new();
            let piece = timeout_at(self.overdue, self.stream.body.next_piece()).await;
            let Some(piece) = piece.unwrap_or(Ok(None))? else {
                return Ok(None);
            };
            self.unread = piece;
        }
    }
}
