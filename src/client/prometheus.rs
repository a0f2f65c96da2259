//! Instant queries, for the gates of stages.

use std::path::PathBuf;

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{Request, StatusCode};
use serde_json::Value;

use super::call::{self, CallError, Route};
use crate::telemetry::text;

const MAX_ERROR_BYTES: usize = 256;

pub struct Prometheus {
    /// All that comes before `/api/v1`.
    pub url: String,
    /// It is read for each query, since the kubelet replaces it.
    pub token_file: Option<PathBuf>,
}

/// Why a query says neither yes nor no. None of these shows a sample.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoVerdict {
    #[error("the daemon has no --prometheus-url")]
    NoServer,
    #[error("the daemon's --prometheus-token-file cannot be read: {0}")]
    NoToken(String),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("Prometheus refuses the query: {0}")]
    BadQuery(String),
    #[error("Prometheus answers {0}")]
    Failed(StatusCode),
    #[error("the answer is no vector or scalar from Prometheus")]
    OtherAnswer,
    #[error(
        "the query gives no sample; check that the series exists, and that a comparison has `bool`"
    )]
    NoSample,
    #[error("the query gives NaN")]
    NotANumber,
}

impl Prometheus {
    /// True if the query gives a sample and none is 0, and false if one is.
    pub async fn holds(&self, query: &str) -> Result<bool, NoVerdict> {
        let url = format!("{}/api/v1/query", self.url.trim_end_matches('/'));
        let mut request =
            Request::post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded");
        if let Some(path) = self.token_file.clone() {
            let read = tokio::task::spawn_blocking(move || std::fs::read_to_string(path)).await;
            let token = read.unwrap_or_else(|error| Err(error.into()));
            let token = token.map_err(|error| NoVerdict::NoToken(error.to_string()))?;
            request = request.header(AUTHORIZATION, format!("Bearer {}", token.trim()));
        }
        let form = form_urlencoded::Serializer::new(String::new())
            .append_pair("query", query)
            .finish();
        let request = request
            .body(form.into())
            .map_err(|_| CallError::Malformed)?;
        let response = call::call(request, Route::Usual).await?;
        let body = serde_json::from_slice(response.body()).unwrap_or_default();
        verdict(response.status(), &body)
    }
}

fn verdict(status: StatusCode, body: &Value) -> Result<bool, NoVerdict> {
    if !status.is_success() {
        // Errors of other types may quote the labels of series.
        let error = body["error"]
            .as_str()
            .filter(|_| body["errorType"] == "bad_data");
        return Err(error.map_or(NoVerdict::Failed(status), |error| {
            NoVerdict::BadQuery(text::truncated(error.into(), MAX_ERROR_BYTES))
        }));
    }
    let result = &body["data"]["result"];
    let samples = match (body["data"]["resultType"].as_str(), result.as_array()) {
        _ if body["status"] != "success" => return Err(NoVerdict::OtherAnswer),
        (Some("scalar"), _) => vec![result],
        (Some("vector"), Some(series)) => series.iter().map(|it| &it["value"]).collect(),
        _ => return Err(NoVerdict::OtherAnswer),
    };
    let number = |sample: &Value| sample[1].as_str().and_then(|text| text.parse().ok());
    let numbers: Vec<f64> =
        (samples.into_iter().map(|it| number(it).unwrap_or(f64::NAN))).collect();
    if numbers.contains(&0.0) {
        Ok(false)
    } else if numbers.is_empty() {
        Err(NoVerdict::NoSample)
    } else if numbers.iter().any(|number| number.is_nan()) {
        Err(NoVerdict::NotANumber)
    } else {
        Ok(true)
    }
}

/// Whether its brackets and quotes are paired. The rest of the syntax is the server's to judge, since
/// each kind of server has its own dialect.
pub fn is_balanced(query: &str) -> bool {
    let mut open = Vec::new();
    let mut letters = query.chars();
    while let Some(letter) = letters.next() {
        match (open.last(), letter) {
            (Some(&closing), _) if closing == letter => drop(open.pop()),
            (Some('"' | '\''), '\\') => drop(letters.next()),
            (Some('"' | '\'' | '`' | '\n'), _) => {}
            (_, '"' | '\'' | '`') => open.push(letter),
            (_, '#') => open.push('\n'),
            (_, '(') => open.push(')'),
            (_, '[') => open.push(']'),
            (_, '{') => open.push('}'),
            (_, ')' | ']' | '}') => return false,
            _ => {}
        }
    }
    open.iter().all(|closing| *closing == '\n')
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_samples_that_are_all_other_than_zero_pass() {
        for (values, expected) in [
            (&["1", "0.5", "+Inf"][..], Ok(true)),
            (&["1", "NaN", "-0"], Ok(false)),
            (&["1", "NaN"], Err(NoVerdict::NotANumber)),
            (&[], Err(NoVerdict::NoSample)),
        ] {
            let series: Vec<_> = values.iter().map(|it| json!({"value": [1, it]})).collect();
            let data = json!({"resultType": "vector", "result": series});
            let body = json!({"status": "success", "data": data});
            assert_eq!(verdict(StatusCode::OK, &body), expected);
        }
        assert_eq!(
            verdict(StatusCode::OK, &Value::Null),
            Err(NoVerdict::OtherAnswer)
        );
    }

    #[test]
    fn brackets_in_strings_and_comments_do_not_count() {
        assert!(is_balanced(
            r#"sum(rate(a{b=~"(\"]", c=`\`}[5m])) < bool 1 # it's ("#
        ));
        assert!(
            !["sum(a", "a[5m)", "a{b=\"c}", "a)"]
                .into_iter()
                .any(is_balanced)
        );
    }
}
