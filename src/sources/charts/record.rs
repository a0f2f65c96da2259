//! A release's *record*: what its chart has generated and looked up, in a Secret on the cluster.
//!
//! This is a stored format. The Secret `outfitter.release.<name>` has gzipped JSON under `record`.

use base64::prelude::{BASE64_STANDARD, Engine};
use k8s_openapi::api::core::v1::Secret;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{ChartError, LiveCluster};
use crate::api::{Key, builtin};
use crate::client::Request;
use crate::payload::{MAX_SET_BYTES, gzip};
use crate::sources::renderer::{Generated, LookupAnswer};

pub(super) const MAX_BYTES: usize = 900 << 10;
const VERSION: u32 = 1;
const SECRET_TYPE: &str = "outfitter.dev/release";
const DATA_KEY: &str = "record";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Record {
    version: u32,
    /// The present rendering's comes last. Before it may stand the one that a rollback needs.
    renderings: Vec<Remembered>,
}

/// What one rendering needs to come out the same again.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Remembered {
    /// See [`ReleaseEntry::inputs`](crate::api::outfitter::addon_release::ReleaseEntry::inputs).
    pub inputs: String,
    pub generated: Generated,
    pub answers: Vec<LookupAnswer>,
    /// What Helm had installed from the same inputs. It stands for the chart's own objects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

impl Remembered {
    fn is_empty(&self) -> bool {
        self.generated.is_empty() && self.answers.is_empty() && self.manifest.is_none()
    }
}

fn secret_key(release: &Key) -> Key {
    release.sibling(format!("outfitter.release.{}", release.name))
}

impl Record {
    pub async fn read(cluster: &LiveCluster, release: &Key) -> Result<Option<Self>, ChartError> {
        let key = secret_key(release);
        let secret = cluster
            .session
            .client
            .fetch(Request::get(&builtin::SECRET, &key));
        let secret = (secret.await).map_err(ChartError::reading(&format!("the Secret {key}")))?;
        let decode = |secret| Self::decode(secret).ok_or(ChartError::UnreadableRecord(key));
        secret.map(decode).transpose()
    }

    fn decode(secret: Secret) -> Option<Self> {
        let packed = secret.data?.remove(DATA_KEY)?;
        let json = gzip::unpack(&packed.0, MAX_SET_BYTES).ok()?;
        let record: Self = serde_json::from_slice(&json).ok()?;
        (record.version == VERSION).then_some(record)
    }

    pub fn find(&self, inputs: &str) -> Option<&Remembered> {
        self.renderings.iter().find(|it| it.inputs == inputs)
    }

    /// All generated values. Of two for one place, the later counts.
    pub fn generated(&self) -> Generated {
        let all = self.renderings.iter().flat_map(|it| it.generated.clone());
        all.collect()
    }

    /// Makes `present` the present rendering. If the one that it replaces `is_unproven`, a rollback
    /// goes past that, to the one before it.
    pub fn advance(&mut self, present: Remembered, is_unproven: bool) {
        let replaced = self.renderings.pop();
        let earlier = self.renderings.pop();
        let fallback = match replaced {
            Some(replaced) if replaced.inputs == present.inputs => earlier,
            replaced if is_unproven => earlier.or(replaced),
            replaced => replaced,
        };
        let fallback = fallback.filter(|it| it.inputs != present.inputs);
        self.renderings = fallback.into_iter().chain([present]).collect();
        self.version = VERSION;
    }

    /// `None` if there is nothing to keep.
    pub fn manifest(&self, release: &Key) -> Result<Option<Value>, ChartError> {
        if self.renderings.iter().all(Remembered::is_empty) {
            return Ok(None);
        }
        let packed = gzip::pack(json!(self).to_string().as_bytes());
        if packed.len() > MAX_BYTES {
            return Err(ChartError::RecordTooLarge);
        }
        let Key { namespace, name } = secret_key(release);
        Ok(Some(json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": SECRET_TYPE,
            "metadata": {"namespace": namespace, "name": name},
            "data": {DATA_KEY: BASE64_STANDARD.encode(packed)},
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn remembered(inputs: &str) -> Remembered {
        Remembered {
            inputs: inputs.into(),
            generated: [(inputs.into(), json!("HUSH"))].into(),
            ..Remembered::default()
        }
    }

    #[test]
    fn it_keeps_the_present_rendering_and_the_last_proven_one() {
        let mut record = Record::default();
        for (inputs, replaces_unproven, kept) in [
            ("a", false, "a"),
            ("b", false, "ab"),
            ("b", true, "ab"),
            ("c", true, "ac"),
            ("a", true, "a"),
            ("d", false, "ad"),
            ("e", false, "de"),
        ] {
            record.advance(remembered(inputs), replaces_unproven);
            assert_eq!(record.generated().into_keys().collect::<String>(), kept);
        }
    }

    #[test]
    fn a_stored_record_opens_whole_and_a_newer_one_not_at_all() {
        let stored = |version: u32| {
            let rendering = json!({"inputs": "a", "generated": {"a": "HUSH"}, "answers": []});
            let record = json!({"version": version, "renderings": [rendering]}).to_string();
            json!({"data": {"record": BASE64_STANDARD.encode(gzip::pack(record.as_bytes()))}})
        };
        let open = |version| Record::decode(serde_json::from_value(stored(version)).unwrap());
        let written = open(1)
            .unwrap()
            .manifest(&Key::new("n", "r"))
            .unwrap()
            .unwrap();
        assert_eq!(written["data"], stored(1)["data"]);
        assert!(open(2).is_none());
    }
}
