//! `Retry-After`: a busy server is asked again when it says so, a few times.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Request, Response, StatusCode};
use tokio::time::{Sleep, sleep};
use tower::retry::Policy;

/// A longer pause is left to the work queue, where waiting holds no slot and no connection.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct RetryAfter {
    tries_left: u8,
}

impl Default for RetryAfter {
    fn default() -> Self {
        Self { tries_left: 3 }
    }
}

impl<In: Clone, Out, E> Policy<Request<In>, Response<Out>, E> for RetryAfter {
    type Future = Sleep;

    fn retry(
        &mut self,
        _: &mut Request<In>,
        result: &mut Result<Response<Out>, E>,
    ) -> Option<Sleep> {
        let response = result.as_ref().ok()?;
        if !matches!(
            response.status(),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE
        ) {
            return None;
        }
        let header = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
        let pause = Duration::from_secs(header.parse().ok()?);
        if self.tries_left == 0 || pause > LONGEST_PAUSE {
            return None;
        }
        self.tries_left -= 1;
        Some(sleep(pause.mul_f64(1.0 + fastrand::f64() / 4.0)))
    }

    fn clone_request(&mut self, request: &Request<In>) -> Option<Request<In>> {
        Some(request.clone())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use tokio::time::Instant;
    use tower::retry::Retry;
    use tower::{ServiceExt, service_fn};

    use super::*;

    /// How often a server that always gives this answer is asked, and for how many whole seconds.
    async fn asked(code: u16, retry_after: &str) -> (usize, u64) {
        let calls = AtomicUsize::new(0);
        let began = Instant::now();
        let server = service_fn(|_: Request<()>| {
            calls.fetch_add(1, Ordering::Relaxed);
            std::future::ready(
                Response::builder()
                    .status(code)
                    .header(RETRY_AFTER, retry_after)
                    .body(()),
            )
        });
        Retry::new(RetryAfter::default(), server)
            .oneshot(Request::new(()))
            .await
            .unwrap();
        (calls.into_inner(), began.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_short_pause_that_the_server_asks_for_is_waited_out() {
        assert_eq!(asked(429, "1").await, (4, 3));
        assert_eq!(asked(503, "1").await, (4, 3));
        assert_eq!(asked(429, "3600").await, (1, 0));
        assert_eq!(asked(429, "soon").await, (1, 0));
        assert_eq!(asked(500, "1").await, (1, 0));
    }
}
