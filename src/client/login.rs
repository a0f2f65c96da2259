//! Who we are to a server: fixed credentials, or ones that an [`Issuer`] renews.
//!
//! Issued credentials serve until they expire or the server refuses them. A request has them
//! renewed then, or in the background once they are in the last fifth of their life. A new token
//! goes onto the open connection, and a new client certificate makes the transport open another.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::BoxFuture;
use http::header::AUTHORIZATION;
use http::{HeaderValue, Request, Response, StatusCode};
use jiff::Timestamp;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tower::BoxError;

use super::{ClientCertificate, Unreachable};

/// The least time between two renewals. It doubles for as long as they give nothing that works.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(15);

#[derive(Clone, Default)]
pub struct IssuedCredentials {
    /// The value of the header `Authorization`.
    pub authorization: Option<HeaderValue>,
    pub certificate: Option<ClientCertificate>,
    /// `None` if they last until the server refuses them.
    pub expiry: Option<Timestamp>,
}

impl IssuedCredentials {
    /// `None` if the token does not fit a header.
    pub fn bearer_header(token: &str) -> Option<HeaderValue> {
        sensitive_header(format!("Bearer {token}"))
    }

    pub fn basic_header(user: &str, password: &str) -> Option<HeaderValue> {
        let encoded = BASE64_STANDARD.encode(format!("{user}:{password}"));
        sensitive_header(format!("Basic {encoded}"))
    }

    fn have_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Timestamp::now())
    }

    fn add_to<Body>(&self, mut request: Request<Body>) -> Request<Body> {
        if let Some(header) = &self.authorization {
            request.headers_mut().insert(AUTHORIZATION, header.clone());
        }
        if let Some(certificate) = &self.certificate {
            request.extensions_mut().insert(certificate.clone());
        }
        request
    }
}

/// When something that was issued just now has a fifth of its life left.
pub fn time_to_renew(expiry: Timestamp) -> Timestamp {
    expiry - expiry.duration_since(Timestamp::now()) / 5
}

fn sensitive_header(value: String) -> Option<HeaderValue> {
    let mut header = HeaderValue::try_from(value).ok()?;
    header.set_sensitive(true);
    Some(header)
}

/// A source of credentials, such as a plugin or a token file.
pub trait Issuer: Send + Sync {
    /// The error is shown to users, and so must quote no credential.
    fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>>;
}

/// Clones share the credentials, which so outlast any one connection.
#[derive(Clone)]
pub struct Login {
    /// The kubeconfig's own. Its certificate also goes with an issued token.
    fixed: IssuedCredentials,
    issued: Option<Issued>,
}

#[derive(Clone)]
struct Issued {
    /// The last credentials that were issued. They are at hand while a renewal runs, or has failed.
    newest: NewestGrant,
    renewal: Arc<Mutex<Renewal>>,
}

type NewestGrant = Arc<parking_lot::Mutex<Option<Arc<Grant>>>>;

struct Renewal {
    issuer: Box<dyn Issuer>,
    newest: NewestGrant,
    /// `None` until the issuer is first asked.
    latest: Option<Result<Arc<Grant>, Unreachable>>,
    /// When the issuer last answered.
    asked: Instant,
    /// How long after that it is left alone, if its answer has not worked.
    pause: Duration,
}

/// One set of credentials, and what the server has made of it.
#[derive(Default)]
struct Grant {
    credentials: IssuedCredentials,
    renew_at: Option<Timestamp>,
    has_worked: AtomicBool,
    is_refused: AtomicBool,
}

impl Login {
    pub fn fixed(credentials: IssuedCredentials) -> Self {
        Self {
            fixed: credentials,
            issued: None,
        }
    }

    /// As with kubectl, a token or password among the `fixed` credentials goes first. The issuer is
    /// then asked only once the server has refused that.
    pub fn renewed(fixed: IssuedCredentials, issuer: impl Issuer + 'static) -> Self {
        let first = (fixed.authorization.as_ref()).map(|_| Grant::new(fixed.clone()));
        let newest = NewestGrant::new(first.clone().into());
        let renewal = Renewal {
            issuer: Box::new(issuer),
            newest: Arc::clone(&newest),
            latest: first.map(Ok),
            pause: Duration::ZERO,
            asked: Instant::now(),
        };
        Self {
            fixed,
            issued: Some(Issued {
                newest,
                renewal: Arc::new(Mutex::new(renewal)),
            }),
        }
    }

    /// Has the credentials issued now, so that a failure shows before the first request.
    pub async fn prepare(&self) -> Result<(), Unreachable> {
        match &self.issued {
            Some(issued) => self.grant(issued).await.map(drop),
            None => Ok(()),
        }
    }

    /// Sends the request with the credentials. After a 401 it is sent once more, if there are new
    /// ones to be had.
    pub(super) async fn authorize<In: Clone, Out, Try>(
        &self,
        request: Request<In>,
        send: impl Fn(Request<In>) -> Try,
    ) -> Result<Response<Out>, Unreachable>
    where
        Try: Future<Output = Result<Response<Out>, Unreachable>>,
    {
        let Some(issued) = &self.issued else {
            return send(self.fixed.add_to(request)).await;
        };
        let mut grant = self.grant(issued).await?;
        let mut is_repeat = false;
        loop {
            let is_current = !grant.credentials.have_expired();
            let response = send(grant.credentials.add_to(request.clone())).await?;
            if response.status() != StatusCode::UNAUTHORIZED {
                grant.has_worked.fetch_or(is_current, Relaxed);
                return Ok(response);
            }
            grant.is_refused.store(true, Relaxed);
            if is_repeat {
                return Ok(response);
            }
            let refused = std::mem::replace(&mut grant, self.grant(issued).await?);
            if Arc::ptr_eq(&refused, &grant) {
                return Ok(response);
            }
            is_repeat = true;
        }
    }

    /// The lock lets one renewal serve everyone who is waiting.
    async fn grant(&self, issued: &Issued) -> Result<Arc<Grant>, Unreachable> {
        let certificate = || self.fixed.certificate.clone();
        let serving = issued.newest.lock().clone();
        if let Some(grant) = serving.filter(|grant| !grant.is_spent()) {
            if grant.renew_at.is_some_and(|time| time <= Timestamp::now())
                && let Ok(mut renewal) = Arc::clone(&issued.renewal).try_lock_owned()
                && renewal.asked.elapsed() >= renewal.pause
            {
                let certificate = certificate();
                tokio::spawn(async move { renewal.renew(certificate).await });
            }
            return Ok(grant);
        }
        let mut renewal = Arc::clone(&issued.renewal).lock_owned().await;
        if let Some(standing) = renewal.standing() {
            return standing;
        }
        // In a task of its own, a slow issuer finishes although the request is given up.
        let certificate = certificate();
        let renewed = tokio::spawn(async move { renewal.renew(certificate).await }).await;
        renewed.map_err(|error| Unreachable::NoCredentials {
            cause: error.to_string(),
        })?
    }
}

impl Renewal {
    /// The latest result, unless it is time to ask the issuer.
    fn standing(&self) -> Option<Result<Arc<Grant>, Unreachable>> {
        let latest = self.latest.as_ref()?;
        let pause = match latest {
            Ok(grant) if !grant.is_spent() => return Some(latest.clone()),
            Ok(grant) if grant.has_worked.load(Relaxed) => self.pause.min(SHORTEST_PAUSE),
            _ => self.pause,
        };
        (self.asked.elapsed() < pause).then(|| latest.clone())
    }

    async fn renew(
        &mut self,
        fixed_certificate: Option<ClientCertificate>,
    ) -> Result<Arc<Grant>, Unreachable> {
        let result = match self.issuer.issue().await {
            Ok(mut issued) => {
                issued.certificate = issued.certificate.or(fixed_certificate);
                let grant = Grant::new(issued);
                *self.newest.lock() = Some(Arc::clone(&grant));
                Ok(grant)
            }
            Err(error) => Err(Unreachable::NoCredentials {
                cause: error.to_string(),
            }),
        };
        self.pause = match self.latest.replace(result.clone()) {
            // The very first credentials may come from a stale cache, and can be renewed at once.
            None if result.is_ok() => Duration::ZERO,
            Some(Ok(previous)) if previous.has_worked.load(Relaxed) => SHORTEST_PAUSE,
            _ => (self.pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE),
        };
        self.asked = Instant::now();
        result
    }
}

impl Grant {
    fn new(credentials: IssuedCredentials) -> Arc<Self> {
        Arc::new(Self {
            renew_at: credentials.expiry.map(time_to_renew),
            credentials,
            ..Self::default()
        })
    }

    fn is_spent(&self) -> bool {
        self.is_refused.load(Relaxed) || self.credentials.have_expired()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use jiff::SignedDuration;
    use tokio::time::sleep;

    use super::*;

    /// Issues the tokens 1, 2 and so on, each good for so many seconds. It fails if that is `None`.
    struct Counter(Arc<AtomicUsize>, Option<i64>);

    impl Issuer for Counter {
        fn issue(&self) -> BoxFuture<'_, Result<IssuedCredentials, BoxError>> {
            Box::pin(async {
                let number = self.0.fetch_add(1, Relaxed) + 1;
                let lifetime = SignedDuration::from_secs(self.1.ok_or("it failed")?);
                Ok(IssuedCredentials {
                    authorization: Some(number.into()),
                    certificate: None,
                    expiry: Some(Timestamp::now() + lifetime),
                })
            })
        }
    }

    fn counting(seconds: Option<i64>) -> (Login, Arc<AtomicUsize>) {
        let runs = Arc::new(AtomicUsize::new(0));
        let issuer = Counter(Arc::clone(&runs), seconds);
        (Login::renewed(IssuedCredentials::default(), issuer), runs)
    }

    /// Whether a server that takes the tokens from `oldest` on accepts a request.
    async fn is_accepted(login: &Login, oldest: usize) -> bool {
        let server = |request: Request<()>| async move {
            tokio::task::yield_now().await;
            let token: usize = request.headers()[AUTHORIZATION]
                .to_str()
                .unwrap()
                .parse()
                .unwrap();
            let code = if token >= oldest { 200 } else { 401 };
            Ok(Response::builder().status(code).body(()).unwrap())
        };
        let response = login.authorize(Request::new(()), server).await;
        response.is_ok_and(|response| response.status() == 200)
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_serves_until_it_is_refused_and_one_renewal_serves_all() {
        let (login, runs) = counting(Some(30));
        for oldest in [1, 1, 2, 2, 3] {
            let requests = (0..20).map(|_| is_accepted(&login, oldest));
            assert_eq!(futures::future::join_all(requests).await, [true; 20]);
            assert_eq!(runs.load(Relaxed), oldest);
            sleep(SHORTEST_PAUSE).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_ageing_token_is_renewed_and_serves_while_that_fails() {
        for (seconds, is_renewed) in [(Some(3600), true), (None, false)] {
            let (login, runs) = counting(seconds);
            let ageing = Grant {
                credentials: IssuedCredentials {
                    authorization: Some(0.into()),
                    ..IssuedCredentials::default()
                },
                renew_at: Some(Timestamp::now()),
                ..Grant::default()
            };
            *login.issued.as_ref().unwrap().newest.lock() = Some(ageing.into());
            for _ in 0..3 {
                assert!(is_accepted(&login, 0).await);
                sleep(Duration::from_millis(100)).await;
            }
            assert_eq!(runs.load(Relaxed), 1);
            assert_eq!(is_accepted(&login, 1).await, is_renewed);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_issuer_that_gives_nothing_that_works_is_asked_ever_more_seldom() {
        // It fails, its tokens have expired, or they are refused.
        for (seconds, oldest) in [(None, 1), (Some(-1), 1), (Some(3600), 99)] {
            let (login, runs) = counting(seconds);
            for _ in 0..600 {
                is_accepted(&login, oldest).await;
                sleep(Duration::from_millis(100)).await;
            }
            assert!((7..=8).contains(&runs.load(Relaxed)), "{runs:?}");
        }
    }
}
