//! Asking a busy server again, and repeating a read that was cut off.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{Method, Request, Response};
use tokio::time::{Instant, Sleep, sleep};
use tower::retry::Policy;

use super::Unreachable;

/// The longest `Retry-After` that is honoured. A longer one counts as this.
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// Our own first pause, which doubles. It also keeps `Retry-After: 0` from making us spin.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const MOST_REPEATS: u32 = 5;
/// A request that has been repeated for this long is left to its caller, who can report it.
const PATIENCE: Duration = Duration::from_secs(20);

/// As an extension of a request, marks it as a page of a list. A page that fails would waste all
/// those before it, so it is repeated after a gateway's errors too.
#[derive(Clone)]
pub struct Page;

#[derive(Clone, Default)]
pub struct Repeat {
    repeats: u32,
    first_failure: Option<Instant>,
}

/// How long the server has asked us to stay away, if it has.
pub fn asked_pause<Body>(response: &Response<Body>) -> Option<Duration> {
    if !matches!(response.status().as_u16(), 429 | 503) {
        return None;
    }
    let header = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let pause = if let Ok(seconds) = header.parse() {
        Duration::from_secs(seconds)
    } else {
        let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header);
        let left = date.ok()?.duration_since(jiff::Timestamp::now());
        left.try_into().unwrap_or_default()
    };
    Some(pause.min(LONGEST_PAUSE))
}

/// The least pause before another try. `None` if the result stands.
fn least_pause<In, Out>(
    request: &Request<In>,
    result: &Result<Response<Out>, Unreachable>,
) -> Option<Duration> {
    let is_passing = match result {
        Ok(response) => match (response.status().as_u16(), asked_pause(response)) {
            (_, Some(pause)) => return Some(pause),
            (429, _) => true,
            (502..=504, _) => request.extensions().get::<Page>().is_some(),
            _ => false,
        },
        // A write that was cut off may have been carried out.
        Err(Unreachable::Cut { .. }) => request.method() == Method::GET,
        Err(_) => false,
    };
    is_passing.then_some(Duration::ZERO)
}

impl<In: Clone, Out> Policy<Request<In>, Response<Out>, Unreachable> for Repeat {
    type Future = Sleep;

    fn retry(
        &mut self,
        request: &mut Request<In>,
        result: &mut Result<Response<Out>, Unreachable>,
    ) -> Option<Sleep> {
        let least = least_pause(request, result)?;
        let failing_since = *self.first_failure.get_or_insert_with(Instant::now);
        if self.repeats == MOST_REPEATS || failing_since.elapsed() >= PATIENCE {
            return None;
        }
        let pause = least.max(FIRST_PAUSE * (1 << self.repeats));
        self.repeats += 1;
        let jitter = pause
            .min(Duration::from_secs(4))
            .mul_f64(fastrand::f64() / 4.0);
        Some(sleep(pause + jitter))
    }

    fn clone_request(&mut self, request: &Request<In>) -> Option<Request<In>> {
        Some(request.clone())
    }
}

#[cfg(test)]
mod tests {
    use parking_lot::Mutex;
    use tower::retry::Retry;
    use tower::{ServiceExt, service_fn};

    use super::*;

    /// The pauses between the tries at a server that always gives this answer. 0 is a cut.
    async fn pauses(request: Request<()>, code: u16, retry_after: &str) -> Vec<Duration> {
        let calls = Mutex::new(Vec::new());
        let server = service_fn(|_: Request<()>| {
            calls.lock().push(Instant::now());
            let response = Response::builder().status(code);
            let response = response.header(RETRY_AFTER, retry_after).body(());
            std::future::ready(response.map_err(|_| Unreachable::Cut {
                cause: "cut".into(),
            }))
        });
        drop(Retry::new(Repeat::default(), server).oneshot(request).await);
        let calls = calls.into_inner();
        calls.windows(2).map(|pair| pair[1] - pair[0]).collect()
    }

    fn write() -> Request<()> {
        Request::patch("/").body(()).unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn a_pause_that_the_server_asks_for_is_waited_out_up_to_a_minute() {
        for (code, asked, repeats, seconds) in [
            (429, "1", 5, 1),
            (503, "8", 3, 8),
            (429, "45", 1, 45),
            (429, "3600", 1, 60),
            (503, "Tue, 31 Dec 2999 23:59:59 GMT", 1, 60),
        ] {
            let pauses = pauses(write(), code, asked).await;
            assert_eq!(pauses.len(), repeats, "{asked}");
            let is_right = |pause: &Duration| (seconds..=seconds + 1).contains(&pause.as_secs());
            assert!(pauses.iter().all(is_right), "{asked}: {pauses:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_that_asks_for_no_pause_gets_one() {
        for asked in ["0", "soon", "Thu, 01 Jan 1970 00:00:00 GMT"] {
            let waited: Duration = pauses(write(), 429, asked).await.iter().sum();
            assert_eq!(waited.as_secs(), 3, "{asked}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_page_is_repeated_after_a_gateways_error_and_only_a_read_after_a_cut() {
        let page = || Request::get("/").extension(Page).body(()).unwrap();
        let read = || Request::new(());
        for (request, code, is_repeated) in [
            (page(), 503, true),
            (page(), 500, false),
            (page(), 410, false),
            (read(), 503, false),
            (read(), 0, true),
            (write(), 0, false),
        ] {
            assert_eq!(
                !pauses(request, code, "").await.is_empty(),
                is_repeated,
                "{code}"
            );
        }
    }
}
