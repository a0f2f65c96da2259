//! A stand-in for the clouds' token services and metadata servers, and for the webhook with which
//! EKS checks a token.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::origins::{OriginServer, reply};
use super::{Lab, Server, api, text};

/// A simulated cluster takes a token with this beginning until the time that follows it.
pub(super) const EXPIRING: &str = "lab-until-";

#[derive(Clone, Debug)]
pub struct CloudCall {
    pub path: String,
    pub headers: HeaderMap,
    /// Of the query and of the form.
    fields: Vec<(String, String)>,
}

impl CloudCall {
    /// Several values are joined with spaces.
    pub fn field(&self, name: &str) -> String {
        let named = self.fields.iter().filter(|field| field.0 == name);
        named
            .map(|field| field.1.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    }
}

struct State {
    /// `None` for tokens that are [`EXPIRING`].
    token: Option<String>,
    life: Duration,
    is_refusing: bool,
    calls: Vec<CloudCall>,
    signed_urls: Vec<String>,
}

pub struct Cloud {
    /// With TLS.
    services: OriginServer,
    metadata: OriginServer,
    authority_file: String,
    state: Arc<Mutex<State>>,
}

impl Cloud {
    /// It issues the administrator's token, for an hour at a time.
    pub fn start(lab: &Lab) -> Self {
        let state = Arc::new(Mutex::new(State {
            token: Some(api::TOKEN.into()),
            life: Duration::from_hours(1),
            is_refusing: false,
            calls: Vec::new(),
            signed_urls: Vec::new(),
        }));
        let [services, metadata] = [(); 2].map(|()| {
            let state = Arc::clone(&state);
            OriginServer::with_handler(Box::new(move |it, _| Some(state.lock().answer(it))))
        });
        let authority = services.use_tls("127.0.0.1");
        let authority_file = lab.write(&format!("cloud-{}.crt", services.port), &authority);
        Self {
            services,
            metadata,
            authority_file: authority_file.display().to_string(),
            state,
        }
    }

    pub fn url(&self) -> String {
        self.services.url()
    }

    pub fn metadata_url(&self) -> String {
        self.metadata.url()
    }

    /// What leads a daemon here. It leaves AWS's instance metadata switched off.
    pub fn environment(&self) -> Vec<(&'static str, String)> {
        vec![
            ("SSL_CERT_FILE", self.authority_file.clone()),
            ("AWS_ENDPOINT_URL_STS", self.url()),
            ("AWS_EC2_METADATA_SERVICE_ENDPOINT", self.metadata_url()),
            ("AZURE_AUTHORITY_HOST", self.url()),
            ("OUTFITTER_UPBOUND_AUTH_URL", self.url()),
            ("GCE_METADATA_HOST", self.metadata.host()),
        ]
    }

    /// An API server that takes any token for EKS as an administrator's.
    pub fn eks_server(&self, lab: &Lab) -> Server {
        let webhook = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "eks",
            "clusters": [{"name": "eks", "cluster": {"server": format!("{}/review", self.metadata_url())}}],
            "contexts": [{"name": "eks", "context": {"cluster": "eks"}}],
        });
        let name = format!("eks-{}", self.metadata.port);
        let file = lab.write(&name, &webhook.to_string());
        let flag = format!(
            "--authentication-token-webhook-config-file={}",
            file.display()
        );
        Server::WithFlag(flag.leak())
    }

    pub fn issue(&self, token: &str, life: Duration) {
        let mut state = self.state.lock();
        (state.token, state.life) = (Some(token.into()), life);
    }

    /// Issues tokens that simulated clusters take for just that long.
    pub fn issue_expiring(&self, life: Duration) {
        let mut state = self.state.lock();
        (state.token, state.life) = (None, life);
    }

    /// While it refuses, it answers 400 with all that it was sent.
    pub fn set_refusing(&self, is_refusing: bool) {
        self.state.lock().is_refusing = is_refusing;
    }

    /// The calls that have had `part` in their path.
    pub fn calls(&self, part: &str) -> Vec<CloudCall> {
        let calls = self.state.lock().calls.clone();
        calls
            .into_iter()
            .filter(|it| it.path.contains(part))
            .collect()
    }

    /// What was in the tokens that an [`eks_server`](Self::eks_server) has been shown.
    pub fn signed_urls(&self) -> Vec<String> {
        self.state.lock().signed_urls.clone()
    }
}

impl State {
    fn answer(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let (path, body) = (request.uri().path(), request.body());
        if path == "/review" {
            return reply(
                200,
                &[("content-type", "application/json")],
                self.review(body).to_string(),
            );
        }
        let query = request.uri().query().unwrap_or_default().as_bytes();
        let fields = form_urlencoded::parse(query).chain(form_urlencoded::parse(body));
        let call = CloudCall {
            path: path.into(),
            headers: request.headers().clone(),
            fields: fields.map(|(name, it)| (name.into(), it.into())).collect(),
        };
        let action = call.field("Action");
        self.calls.push(call);
        if self.is_refusing {
            let error = json!({"error": "invalid_client", "error_description": text(body)});
            return reply(400, &[], error.to_string());
        }

        let expiry = Timestamp::now() + self.life;
        let token = (self.token.clone()).unwrap_or(format!("{EXPIRING}{expiry}"));
        let content = match path.rsplit(['/', ':']).next().unwrap() {
            _ if !action.is_empty() => format!(
                "<R><Credentials><AccessKeyId>{action}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>\
                 <SessionToken>t</SessionToken><Expiration>{expiry}</Expiration></Credentials></R>"
            ),
            holder @ ("node" | "pod") => {
                json!({"AccessKeyId": holder, "SecretAccessKey": "s", "Token": "t", "Expiration": expiry.to_string()}).to_string()
            }
            _ if path.starts_with("/latest/") => "node".into(),
            "generateAccessToken" => {
                json!({"accessToken": token, "expireTime": expiry.to_string()}).to_string()
            }
            _ => json!({"access_token": token, "expires_in": self.life.as_secs()}).to_string(),
        };
        reply(200, &[], content)
    }

    fn review(&mut self, body: &[u8]) -> Value {
        let mut review: Value = serde_json::from_slice(body).unwrap();
        let token = review["spec"]["token"].as_str().unwrap();
        let url = token.strip_prefix("k8s-aws-v1.");
        let url = url.and_then(|url| BASE64_URL_SAFE_NO_PAD.decode(url).ok());
        let user = json!({"username": "eks", "groups": ["system:masters"]});
        review["status"] = json!({"authenticated": url.is_some(), "user": user});
        self.signed_urls.extend(url.map(|url| text(&url)));
        review
    }
}
