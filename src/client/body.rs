//! Gathering a reply, up to a limit.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::{RequestError, Unreachable};

/// Several times the largest object that an API server stores.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, RequestError> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame
            .map_err(|error| Unreachable::from_transport(&error))?
            .into_data()
            .unwrap_or_default();
        append(&mut whole, &data, limit)?;
    }
    Ok(whole.into())
}

pub(super) fn append(buffer: &mut Vec<u8>, data: &[u8], limit: usize) -> Result<(), RequestError> {
    if buffer.len() + data.len() > limit {
        return Err(Unreachable::ReplyTooLarge { limit_bytes: limit }.into());
    }
    buffer.extend_from_slice(data);
    Ok(())
}
