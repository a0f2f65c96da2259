//! The body of a reply: gathering it up to a limit, and decoding it.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, Incoming};
use kube::core::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::{RequestError, Unreachable};

/// Several times the largest object that an API server stores.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 20;

/// The body of a successful reply.
pub struct ReplyBody(pub(super) Bytes);

impl ReplyBody {
    pub fn decode<T: DeserializeOwned>(&self) -> Result<T, RequestError> {
        decode(&self.0)
    }

    pub fn metadata(&self) -> Result<ObjectMeta, RequestError> {
        decode_metadata(&self.0)
    }
}

pub(super) async fn read(mut body: Incoming, limit_bytes: usize) -> Result<Bytes, Unreachable> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        append(&mut whole, &frame_data(frame)?, limit_bytes)?;
    }
    Ok(whole.into())
}

/// Empty for a frame that carries only trailers.
pub(super) fn frame_data(frame: Result<Frame<Bytes>, hyper::Error>) -> Result<Bytes, Unreachable> {
    let frame = frame.map_err(|error| Unreachable::from_transport(&error))?;
    Ok(frame.into_data().unwrap_or_default())
}

pub(super) fn append(
    buffer: &mut Vec<u8>,
    data: &[u8],
    limit_bytes: usize,
) -> Result<(), Unreachable> {
    if buffer.len() + data.len() > limit_bytes {
        return Err(Unreachable::ReplyTooLarge { limit_bytes });
    }
    buffer.extend_from_slice(data);
    Ok(())
}

/// An error names only the field that does not fit. Serde's own message would quote its value.
pub(super) fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T, RequestError> {
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        let path = error.path();
        RequestError::Unusable(format!(
            "the server sent an object that does not decode at {path}"
        ))
    })
}

pub(super) fn decode_metadata(json: &[u8]) -> Result<ObjectMeta, RequestError> {
    #[derive(Deserialize)]
    struct Object {
        metadata: ObjectMeta,
    }
    let object: Object = decode(json)?;
    Ok(object.metadata)
}
