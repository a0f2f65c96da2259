//! Telling the API server's answers from those of a proxy or a login page in front of it.
//!
//! A 404 says that an object is gone, and a 200 that it is written. Neither counts unless the API
//! server has said it.

use bytes::Bytes;
use futures::future::BoxFuture;
use http::{Response, StatusCode, Uri};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResourceList;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{Client, Request, RequestError, Unreachable, decode, retry};
use crate::telemetry::redact::Sensitivity;

/// An API server puts this header on every reply, though a proxy may drop it.
const AUDIT_ID: &str = "audit-id";

/// The fields by which a body is known to be of the Kubernetes API.
#[derive(Default, Deserialize)]
struct Outline {
    kind: Option<String>,
    metadata: Option<IgnoredAny>,
    resources: Option<IgnoredAny>,
    #[serde(rename = "gitVersion")]
    git_version: Option<IgnoredAny>,
}

impl Outline {
    fn of(body: &[u8]) -> Self {
        decode::envelope(body).unwrap_or_default()
    }

    fn is_of_the_api(&self) -> bool {
        self.kind.is_some()
            || self.metadata.is_some()
            || self.resources.is_some()
            || self.git_version.is_some()
    }
}

/// What a request asked for, as far as that bears on a 404 with no Status.
#[derive(Debug, PartialEq)]
enum Subject<'a> {
    /// Something that every API server has, or denies with a Status.
    Core,
    /// The kinds of an API group's version.
    GroupVersion,
    Resource {
        api_version: String,
        plural: &'a str,
    },
}

impl<'a> Subject<'a> {
    fn of(path: &'a str) -> Self {
        let segments: Vec<_> = path.split('/').skip(1).collect();
        match segments[..] {
            ["apis", _, _] => Self::GroupVersion,
            ["apis", group, version, "namespaces", _, plural, ..]
            | ["apis", group, version, plural, ..] => Self::Resource {
                api_version: format!("{group}/{version}"),
                plural,
            },
            _ => Self::Core,
        }
    }
}

impl Client {
    /// The body of a successful reply to the request for `uri`.
    pub(super) async fn accept(
        &self,
        uri: &Uri,
        response: Response<Bytes>,
        sensitivity: Sensitivity,
    ) -> Result<Bytes, RequestError> {
        let code = response.status();
        if !code.is_success() {
            return Err(self.refusal(uri, response, sensitivity).await);
        }
        if !Outline::of(response.body()).is_of_the_api() {
            return Err(Unreachable::NotAnApiServer { code }.into());
        }
        Ok(response.into_body())
    }

    /// The error that an unsuccessful reply stands for.
    pub(super) async fn refusal(
        &self,
        uri: &Uri,
        response: Response<Bytes>,
        sensitivity: Sensitivity,
    ) -> RequestError {
        let code = response.status();
        if code.is_redirection() {
            return Unreachable::Redirect { code }.into();
        }
        let error = RequestError::from_reply(code.as_u16(), response.body(), sensitivity);
        let is_doubtful = code == StatusCode::NOT_FOUND
            && !response.headers().contains_key(AUDIT_ID)
            && Outline::of(response.body()).kind.as_deref() != Some("Status");
        let pause = retry::asked_pause(&response);
        drop(response);
        if is_doubtful {
            match self.confirm_unserved(uri.path()).await {
                Ok(true) => {}
                Ok(false) => return Unreachable::NotAnApiServer { code }.into(),
                Err(failure) => return failure,
            }
        }
        // The caller may try again at once, so the server's last pause is waited out too.
        if let Some(pause) = pause {
            tokio::time::sleep(pause).await;
        }
        error
            .with_rbac_advice(self.role)
            .naming(self.account.as_ref())
    }

    /// An API server answers with a plain 404 for a kind that it does not serve, and so does a
    /// proxy that has lost its route. Discovery tells which of the two it was.
    fn confirm_unserved<'a>(&'a self, path: &'a str) -> BoxFuture<'a, Result<bool, RequestError>> {
        Box::pin(async move {
            match Subject::of(path) {
                Subject::Core => Ok(false),
                Subject::GroupVersion => Ok(self.find(Request::groups()).await?.is_some()),
                Subject::Resource {
                    api_version,
                    plural,
                } => {
                    let served: Option<APIResourceList> =
                        self.fetch(Request::discover(&api_version)).await?;
                    let mut resources = served.into_iter().flat_map(|served| served.resources);
                    Ok(resources.all(|resource| resource.name != plural))
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_says_what_was_asked_for() {
        let widgets = || Subject::Resource {
            api_version: "example.org/v1".into(),
            plural: "widgets",
        };
        for (path, subject) in [
            ("/apis", Subject::Core),
            ("/api/v1/namespaces/a/secrets/b", Subject::Core),
            ("/apis/example.org/v1", Subject::GroupVersion),
            ("/apis/example.org/v1/widgets", widgets()),
            ("/apis/example.org/v1/widgets/a/status", widgets()),
            ("/apis/example.org/v1/namespaces/a/widgets/b", widgets()),
        ] {
            assert_eq!(Subject::of(path), subject, "{path}");
        }
    }

    #[test]
    fn a_page_or_an_empty_object_is_not_of_the_api() {
        for body in [
            "",
            "{}",
            "[]",
            "<html>",
            r#"{"status": "ok"}"#,
            r#"{"metadata": null}"#,
        ] {
            assert!(!Outline::of(body.as_bytes()).is_of_the_api(), "{body}");
        }
        assert!(Outline::of(br#"{"kind": "Status", "status": "Success"}"#).is_of_the_api());
    }
}
