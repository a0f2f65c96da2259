//! Content digests.

use sha2::{Digest, Sha256};

use super::Values;

/// The hash that Cluster API records for a source: its values in key order, with nothing between
/// them.
pub fn source_hash(values: &Values) -> String {
    let digest = values.values().fold(Sha256::new(), Sha256::chain_update);
    format!("sha256:{}", hex::encode(digest.finalize()))
}

/// `name` if it has at most `limit` bytes, and otherwise its beginning and a hash.
pub fn shortened(name: &str, limit: usize) -> String {
    if name.len() <= limit {
        return name.into();
    }
    let beginning = name[..name.floor_char_boundary(limit - 17)].trim_end_matches(['.', '-']);
    format!("{beginning}-{}", of::<16>([name]))
}

/// The first `DIGITS` hex digits of a SHA-256 over `parts`. Moving a boundary between parts changes
/// it.
pub fn of<const DIGITS: usize>(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let digest = parts.into_iter().fold(Sha256::new(), |digest, part| {
        digest
            .chain_update((part.as_ref().len() as u64).to_be_bytes())
            .chain_update(part)
    });
    hex::encode(&digest.finalize()[..DIGITS / 2])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn namespace(name: &str) -> Vec<u8> {
        format!("apiVersion: v1\nkind: Namespace\nmetadata:\n  name: {name}\n").into()
    }

    #[test]
    fn hashes_agree_with_cluster_api() {
        assert_eq!(
            source_hash(&[("ns.yaml".into(), namespace("a"))].into()),
            "sha256:9a6e43549da2db42c1b9f4c9edd2e62e1f5a82e39b8646556ac9273ac68359a0"
        );
        let keys = [
            ("a.yaml", "a"),
            ("B.yaml", "b"),
            ("10.yaml", "c"),
            ("9.yaml", "d"),
        ];
        assert_eq!(
            source_hash(&keys.map(|(key, name)| (key.into(), namespace(name))).into()),
            "sha256:c5b8cdb2019fa008c61c20e3ec101aa086447f837b80ebd0e03dbde559267c2c"
        );
        let array = br#"[{"apiVersion":"v1","kind":"Namespace","metadata":{"name":"s"}}]"#;
        assert_eq!(
            source_hash(&[("x".into(), array.into())].into()),
            "sha256:3f90a33098f55b83b69ba1f145bbaf25caadaface50c900e5ffaaeab061ac950"
        );
    }

    #[test]
    fn stored_digests_never_change() {
        assert_eq!(of::<16>(["ab", "c"]), "601d5476e2ccfe2c");
        assert_ne!(of::<16>(["ab", "c"]), of::<16>(["a", "bc"]));
    }
}
