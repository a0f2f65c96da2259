//! One token, or one set of keys, for all the clusters that have the same credentials.

use std::hash::Hash;
use std::sync::{Arc, LazyLock, Weak};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use weak_table::WeakValueHashMap;

use super::TokenError;
use crate::client::time_to_renew;

/// A failure answers for those who ask this soon after it.
const FAILURE_STANDS: Duration = Duration::from_secs(2);

/// Something that a cloud has issued.
pub struct Lease<T> {
    pub value: T,
    /// `None` if it lasts until it is refused.
    pub expiry: Option<Timestamp>,
    renew_at: Option<Timestamp>,
}

impl<T> Lease<T> {
    pub fn new(value: T, expiry: Option<Timestamp>) -> Self {
        Self {
            value,
            expiry,
            renew_at: expiry.map(time_to_renew),
        }
    }
}

type BySource<S, T> = WeakValueHashMap<S, Weak<Renewing<S, T>>>;

/// Each entry stays for as long as a cluster holds it.
pub struct SharedLeases<S, T>(LazyLock<Mutex<BySource<S, T>>>);

impl<S: Clone + Eq + Hash, T> SharedLeases<S, T> {
    pub const fn new() -> Self {
        Self(LazyLock::new(Mutex::default))
    }

    pub fn of(&self, source: &S) -> Arc<Renewing<S, T>> {
        let new = || {
            Arc::new(Renewing {
                source: source.clone(),
                state: tokio::sync::Mutex::new(State {
                    lease: None,
                    failure: None,
                }),
            })
        };
        self.0.lock().entry(source.clone()).or_insert_with(new)
    }
}

pub struct Renewing<S, T> {
    pub source: S,
    /// It is locked during a fetch, so that one fetch serves everyone who is waiting.
    state: tokio::sync::Mutex<State<T>>,
}

struct State<T> {
    lease: Option<Arc<Lease<T>>>,
    failure: Option<(Instant, TokenError)>,
}

impl<S, T> Renewing<S, T> {
    /// A lease other than the `spent` one. `fetch` runs unless a fresh one is at hand. If it fails,
    /// the last one serves until it expires.
    pub async fn get(
        &self,
        spent: Option<Arc<Lease<T>>>,
        fetch: impl Future<Output = Result<Lease<T>, TokenError>>,
    ) -> Result<Arc<Lease<T>>, TokenError> {
        let mut state = self.state.lock().await;
        let is_ahead = |time: Option<Timestamp>| time.is_none_or(|time| time > Timestamp::now());
        let is_unspent = |lease: &Arc<_>| spent.as_ref().is_none_or(|it| !Arc::ptr_eq(it, lease));
        let held = state.lease.clone().filter(is_unspent);
        if let Some(fresh) = held.clone().filter(|lease| is_ahead(lease.renew_at)) {
            return Ok(fresh);
        }
        let error = match state.failure.clone() {
            Some((time, error)) if time.elapsed() < FAILURE_STANDS => error,
            _ => match fetch.await {
                Ok(lease) => return Ok(Arc::clone(state.lease.insert(lease.into()))),
                Err(error) => state.failure.insert((Instant::now(), error)).1.clone(),
            },
        };
        held.filter(|lease| is_ahead(lease.expiry)).ok_or(error)
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use jiff::SignedDuration;

    use super::*;

    #[tokio::test]
    async fn one_fetch_serves_all_until_its_token_is_spent_or_old() {
        let leases = SharedLeases::<&str, u8>::new();
        let (one, other) = (leases.of(&"key"), leases.of(&"key"));
        let issuing = |value| ready(Ok(Lease::new(value, None)));
        let first = one.get(None, issuing(1)).await.unwrap();
        assert_eq!(other.get(None, issuing(2)).await.unwrap().value, 1);
        let spent = || Some(Arc::clone(&first));
        assert_eq!(one.get(spent(), issuing(3)).await.unwrap().value, 3);
        assert_eq!(other.get(spent(), issuing(4)).await.unwrap().value, 3);
        let stranger = leases.of(&"another");
        assert_eq!(stranger.get(None, issuing(5)).await.unwrap().value, 5);
    }

    #[tokio::test]
    async fn an_old_token_serves_while_renewing_fails_but_not_one_who_has_spent_it() {
        let shared = SharedLeases::<(), u8>::new().of(&());
        let old = Lease {
            value: 1,
            expiry: Some(Timestamp::now() + SignedDuration::from_hours(1)),
            renew_at: Some(Timestamp::UNIX_EPOCH),
        };
        let old = shared.get(None, ready(Ok(old))).await.unwrap();
        let failing = || ready(Err(TokenError::InvalidToken));
        assert_eq!(shared.get(None, failing()).await.unwrap().value, 1);
        assert!(shared.get(Some(old), failing()).await.is_err());
    }
}
