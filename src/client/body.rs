//! The body of a reply, and gathering it up to a limit.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use kube::core::ObjectMeta;
use serde::de::DeserializeOwned;

use super::http2::Http2Body;
use super::{RequestError, ServerRole, Unreachable, decode};

/// Several times the largest object that an API server stores.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 20;
/// What a workload cluster may be sending at one time. It fits the largest objects, one for each
/// request that can be open.
const MAX_ARRIVING_BYTES: usize = 128 << 20;

/// The body of a successful reply.
pub struct ReplyBody(pub(super) Bytes);

impl ReplyBody {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        decode::object(&self.0)
    }

    pub fn metadata(&self) -> Result<ObjectMeta, RequestError> {
        decode::metadata(&self.0)
    }
}

/// Counts the bytes of all the replies that one server is sending. Clones share the count.
#[derive(Clone)]
pub(super) struct Intake {
    arriving: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl Intake {
    pub fn new(role: ServerRole) -> Self {
        Self {
            arriving: Arc::default(),
            limit_bytes: match role {
                ServerRole::Hub => usize::MAX,
                ServerRole::Workload => MAX_ARRIVING_BYTES,
            },
        }
    }

    pub fn buffer(&self, limit_bytes: usize) -> ReplyBuffer<'_> {
        ReplyBuffer {
            intake: self,
            bytes: Vec::new(),
            limit_bytes,
        }
    }

    pub async fn read(
        &self,
        mut body: ArrivingBody,
        limit_bytes: usize,
    ) -> Result<Bytes, Unreachable> {
        let mut whole = self.buffer(limit_bytes);
        while let Some(piece) = body.next_piece().await? {
            whole.append(&piece)?;
        }
        Ok(whole.take().into())
    }
}

/// A reply, or a line of a watch, while it arrives.
pub(super) struct ReplyBuffer<'a> {
    intake: &'a Intake,
    bytes: Vec<u8>,
    limit_bytes: usize,
}

impl ReplyBuffer<'_> {
    pub fn append(&mut self, data: &[u8]) -> Result<(), Unreachable> {
        let limit_bytes = self.limit_bytes;
        if self.bytes.len() + data.len() > limit_bytes {
            return Err(Unreachable::ReplyTooLarge { limit_bytes });
        }
        let limit_bytes = self.intake.limit_bytes;
        if self.intake.arriving.load(Relaxed) + data.len() > limit_bytes {
            return Err(Unreachable::RepliesTooLarge { limit_bytes });
        }
        self.intake.arriving.fetch_add(data.len(), Relaxed);
        self.bytes.extend_from_slice(data);
        Ok(())
    }

    pub fn take(&mut self) -> Vec<u8> {
        self.intake.arriving.fetch_sub(self.bytes.len(), Relaxed);
        std::mem::take(&mut self.bytes)
    }
}

impl Drop for ReplyBuffer<'_> {
    fn drop(&mut self) {
        self.take();
    }
}

/// The body of a reply whose head has come.
pub enum ArrivingBody {
    Http1(Incoming),
    Http2(Http2Body),
}

impl ArrivingBody {
    /// `None` at the end. A piece may be empty.
    pub async fn next_piece(&mut self) -> Result<Option<Bytes>, Unreachable> {
        match self {
            Self::Http2(body) => body.next_piece().await,
            Self::Http1(body) => {
                let frame = body.frame().await.transpose();
                let frame = frame.map_err(|error| Unreachable::from_exchange(&error))?;
                Ok(frame.map(|frame| frame.into_data().unwrap_or_default()))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_replies_of_one_server_share_a_limit_while_they_arrive() {
        let intake = Intake {
            arriving: Arc::default(),
            limit_bytes: 10,
        };
        let [mut first, mut second] = [intake.buffer(8), intake.buffer(8)];
        first.append(&[0; 6]).unwrap();
        assert_eq!(
            first.append(&[0; 3]),
            Err(Unreachable::ReplyTooLarge { limit_bytes: 8 })
        );
        assert_eq!(
            second.append(&[0; 6]),
            Err(Unreachable::RepliesTooLarge { limit_bytes: 10 })
        );
        drop(first);
        assert_eq!(second.append(&[0; 6]), Ok(()));
    }
}
