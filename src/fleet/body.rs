//! Gathering a reply, up to a limit.

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::Error;

/// Several times the largest object that an API server stores.
pub(super) const MAX_REPLY_BYTES: usize = 16 << 20;

pub(super) async fn read(mut body: Incoming, limit: usize) -> Result<Bytes, Error> {
    let mut whole = Vec::new();
    while let Some(frame) = body.frame().await {
        let data = frame
            .map_err(|error| Error::from_transport(&error))?
            .into_data()
            .unwrap_or_default();
        append(&mut whole, &data, limit)?;
    }
    Ok(whole.into())
}

pub(super) fn append(buffer: &mut Vec<u8>, data: &[u8], limit: usize) -> Result<(), Error> {
    if buffer.len() + data.len() > limit {
        return Err(Error::past_the_limit(limit));
    }
    buffer.extend_from_slice(data);
    Ok(())
}
