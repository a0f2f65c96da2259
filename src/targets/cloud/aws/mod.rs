//! Tokens for EKS. A token is a signed URL, with which the cluster asks AWS who has signed it.

mod keys;
mod signing;

use std::sync::{Arc, LazyLock};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use regex::Regex;

use self::keys::{KeySource, Keys};
use super::cache::{Lease, Renewing, SharedLeases};
use super::{LoginRefusal, TokenError, variable};
use crate::client::time_to_renew;

/// EKS takes a token for 15 minutes, by its own clock.
const TOKEN_LIFE: SignedDuration = SignedDuration::from_mins(14);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct EksLogin {
    cluster: String,
    keys: KeySource,
}

impl EksLogin {
    /// `cluster` is a name or an ARN. Without a `region`, it is the daemon's, or else the ARN's.
    pub fn new(
        cluster: &str,
        region: Option<&str>,
        role: Option<&str>,
    ) -> Result<Self, LoginRefusal> {
        // A region becomes a part of a host's name.
        static REGION: LazyLock<Regex> = crate::pattern!("^[a-z0-9-]{1,32}$");
        let (name, region_of_arn) = match cluster.strip_prefix("arn:") {
            Some(arn) => (arn.rsplit('/').next().unwrap_or(arn), arn.split(':').nth(2)),
            None => (cluster, None),
        };
        if name.is_empty() {
            return Err(LoginRefusal::Lacks("the cluster's name"));
        }
        let region = (region.map(String::from))
            .or_else(|| variable("AWS_REGION"))
            .or_else(|| variable("AWS_DEFAULT_REGION"))
            .or(region_of_arn.map(Into::into))
            .ok_or(LoginRefusal::Lacks(
                "a region, such as AWS_REGION of the daemon",
            ))?;
        if !REGION.is_match(&region) {
            return Err(LoginRefusal::Invalid("the region"));
        }
        let role = role.map(Into::into);
        Ok(Self {
            cluster: name.into(),
            keys: KeySource { region, role },
        })
    }
}

type SharedKeys = Arc<Renewing<KeySource, Keys>>;

pub struct EksIssuer {
    cluster: String,
    /// The daemon's own, which all roles are assumed with.
    own: SharedKeys,
    /// Those of the role, or else the daemon's own again.
    signing: SharedKeys,
    /// The keys of the last token, and when that was due to be renewed.
    last: Mutex<Option<(Arc<Lease<Keys>>, Timestamp)>>,
}

impl From<EksLogin> for EksIssuer {
    fn from(EksLogin { cluster, keys }: EksLogin) -> Self {
        static KEYS: SharedLeases<KeySource, Keys> = SharedLeases::new();
        let region = keys.region.clone();
        Self {
            cluster,
            own: KEYS.of(&KeySource { region, role: None }),
            signing: KEYS.of(&keys),
            last: Mutex::default(),
        }
    }
}

impl EksIssuer {
    pub async fn token(&self) -> Result<Lease<String>, TokenError> {
        // A cluster that asks early has refused its token, and the keys may have been revoked.
        let last = self.last.lock().clone();
        let refused = last.filter(|(_, due)| Timestamp::now() < *due);
        let keys = (self
            .signing
            .get(refused.map(|(keys, _)| keys), self.fetch_keys()))
        .await?;
        let now = Timestamp::now();
        let url =
            signing::caller_identity_url(&self.signing.source, &keys.value, &self.cluster, now)?;
        let token = format!("k8s-aws-v1.{}", BASE64_URL_SAFE_NO_PAD.encode(url));
        let expiry = (now + TOKEN_LIFE).min(keys.expiry.unwrap_or(Timestamp::MAX));
        *self.last.lock() = Some((keys, time_to_renew(expiry)));
        Ok(Lease::new(token, Some(expiry)))
    }

    async fn fetch_keys(&self) -> Result<Lease<Keys>, TokenError> {
        let source = &self.signing.source;
        let Some(role) = &source.role else {
            return source.the_daemons().await;
        };
        let own = self.own.get(None, source.the_daemons()).await?;
        source.assume(role, &own.value).await
    }
}
