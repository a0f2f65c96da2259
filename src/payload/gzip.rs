//! Values that are compressed with gzip, to fit more manifests in a ConfigMap or Secret.

use std::io::Read;

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use super::{MAX_BYTES, Values};

/// The ending of a key whose value is compressed.
pub const SUFFIX: &str = ".gz";

/// Compresses `bytes`. The result has no timestamp, so the same bytes always give the same result.
pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    // Reading from memory cannot fail.
    drop(GzEncoder::new(bytes, Compression::default()).read_to_end(&mut packed));
    packed
}

/// Why compressed data cannot be unpacked.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum GzipError {
    #[error("it is not whole gzip data ({cause})")]
    Damaged { cause: String },
    #[error("key {key}: {error}")]
    InValue { key: String, error: Box<Self> },
    #[error("key {key} unpacks past the source's limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge { key: String },
}

/// Unpacks at most `limit + 1` bytes, so that a decompression bomb costs no more than that. A
/// result that is longer than `limit` has been cut short.
pub fn unpack(packed: &[u8], limit: usize) -> Result<Vec<u8>, GzipError> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(packed)
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes)
        .map_err(|error| GzipError::Damaged {
            cause: error.to_string(),
        })?;
    Ok(bytes)
}

/// A source's values, with those unpacked whose key ends in [`SUFFIX`].
pub fn unpack_values(values: &Values) -> Result<Values, GzipError> {
    let mut plain = Values::new();
    let mut bytes_left = MAX_BYTES;
    for (key, value) in values {
        let value = if key.ends_with(SUFFIX) {
            unpack(value, bytes_left).map_err(|error| GzipError::InValue {
                key: key.clone(),
                error: error.into(),
            })?
        } else {
            value.clone()
        };
        if value.len() > bytes_left {
            return Err(GzipError::TooLarge { key: key.clone() });
        }
        bytes_left -= value.len();
        plain.insert(key.clone(), value);
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(values: &[(&str, &[u8])]) -> Result<Vec<Vec<u8>>, GzipError> {
        let values = values
            .iter()
            .map(|(key, value)| ((*key).into(), value.to_vec()))
            .collect();
        unpack_values(&values).map(|values| values.into_values().collect())
    }

    #[test]
    fn only_a_key_that_says_so_is_unpacked_and_joined_files_are_read_whole() {
        let joined = [pack(b"one"), pack(b"two")].concat();
        assert_eq!(
            unpacked(&[("a.gz", &joined), ("b", &joined)]),
            Ok(vec![b"onetwo".to_vec(), joined.clone()])
        );
    }

    #[test]
    fn damage_and_bombs_are_named() {
        let whole = pack(b"some text");
        let half = pack(&vec![0; MAX_BYTES / 2 + 1]);
        for damaged in [&whole[..whole.len() - 3], b"plain text, not gzip"] {
            assert!(
                unpacked(&[("a.gz", damaged)])
                    .unwrap_err()
                    .to_string()
                    .starts_with("key a.gz: it is not whole gzip")
            );
        }
        assert!(unpacked(&[("a.gz", &half)]).is_ok());
        assert!(
            unpacked(&[("a.gz", &half), ("b.gz", &half)])
                .unwrap_err()
                .to_string()
                .contains("b.gz unpacks past")
        );
    }
}
