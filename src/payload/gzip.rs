//! Compressed values.

use std::io::Read;

use flate2::Compression;
use flate2::read::{GzEncoder, MultiGzDecoder};

use super::{MAX_BYTES, Values};

/// The ending of a key whose value is compressed.
pub const SUFFIX: &str = ".gz";

/// The same bytes always give the same result.
pub fn pack(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    // Reading from memory cannot fail.
    drop(GzEncoder::new(bytes, Compression::default()).read_to_end(&mut packed));
    packed
}

/// Stops one byte past `limit`, so that a bomb costs no more than that.
pub fn unpack(packed: &[u8], limit: usize) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let read = MultiGzDecoder::new(packed)
        .take(limit as u64 + 1)
        .read_to_end(&mut bytes);
    read.map(|_| bytes)
        .map_err(|error| format!("it is not whole gzip data ({error})"))
}

/// A source's values, with those unpacked whose key says that they are compressed.
pub fn unpack_values(values: &Values) -> Result<Values, String> {
    let (mut plain, mut room) = (Values::new(), MAX_BYTES);
    for (key, value) in values {
        let value = if key.ends_with(SUFFIX) {
            unpack(value, room)
        } else {
            Ok(value.clone())
        };
        let value = value.map_err(|problem| format!("key {key}: {problem}"))?;
        let past = || {
            format!(
                "key {key} unpacks past the source's limit of {} MiB",
                MAX_BYTES >> 20
            )
        };
        room = room.checked_sub(value.len()).ok_or_else(past)?;
        plain.insert(key.clone(), value);
    }
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unpacked(values: &[(&str, &[u8])]) -> Result<Vec<Vec<u8>>, String> {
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
        let (whole, half) = (pack(b"some text"), pack(&vec![0; MAX_BYTES / 2 + 1]));
        for damaged in [&whole[..whole.len() - 3], b"plain text, not gzip"] {
            assert!(
                unpacked(&[("a.gz", damaged)])
                    .unwrap_err()
                    .starts_with("key a.gz: it is not whole gzip")
            );
        }
        assert!(unpacked(&[("a.gz", &half)]).is_ok());
        assert!(
            unpacked(&[("a.gz", &half), ("b.gz", &half)])
                .unwrap_err()
                .contains("b.gz unpacks past")
        );
    }
}
