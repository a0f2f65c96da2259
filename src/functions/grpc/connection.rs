//! The connection to one function, and the turns that calls take on it.

use std::error::Error;
use std::pin::pin;
use std::time::{Duration, Instant};

use http::uri::PathAndQuery;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tonic::body::Body;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Endpoint, Identity};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;
use tower::ServiceExt;

use super::messages::{RunFunctionRequest, RunFunctionResponse};
use super::{CallError, CallLimits, FunctionAddress, convert};
use crate::client::limits::FUNCTION_IN_FLIGHT;
use crate::client::{PassProgress, deepest_cause};
use crate::functions::FunctionRequest;

const METHOD: &str = "/apiextensions.fn.proto.v1.FunctionRunnerService/RunFunction";
/// The same messages, for functions that were built before Crossplane 1.17.
const OLDER_METHOD: &str = "/apiextensions.fn.proto.v1beta1.FunctionRunnerService/RunFunction";
const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A pass that has waited this long for its turn leaves its slot to those of other functions.
const SHORT_WAIT: Duration = Duration::from_millis(50);

pub struct Connection {
    pub address: FunctionAddress,
    limits: CallLimits,
    endpoint: Endpoint,
    /// It connects at its first call, and again after the connection has broken.
    channel: Mutex<Channel>,
    turns: Semaphore,
    last_answer: Mutex<Instant>,
}

impl Connection {
    pub fn new(address: &FunctionAddress, limits: CallLimits) -> Result<Self, CallError> {
        let mut endpoint = Channel::builder(address.endpoint.0.clone())
            .connect_timeout(CONNECT_TIME)
            .tcp_keepalive(Some(Duration::from_secs(30)));
        if let Some(files) = &address.tls {
            let tls = ClientTlsConfig::new()
                .domain_name(address.endpoint.host())
                .ca_certificate(Certificate::from_pem(&files.authority))
                .identity(Identity::from_pem(&files.certificate, &files.key))
                .timeout(CONNECT_TIME);
            let secured = endpoint.tls_config(tls);
            endpoint = secured.map_err(|error| CallError::Certificates(deepest_cause(&error)))?;
        }
        Ok(Self {
            address: address.clone(),
            limits,
            channel: endpoint.connect_lazy().into(),
            endpoint,
            turns: Semaphore::new(FUNCTION_IN_FLIGHT),
            last_answer: Instant::now().into(),
        })
    }

    pub async fn call(
        &self,
        request: &FunctionRequest<'_>,
    ) -> Result<RunFunctionResponse, CallError> {
        let time = self.limits.time;
        let began = Instant::now();
        let mut turn = pin!(self.turns.acquire());
        let _turn = if let Ok(turn) = timeout(SHORT_WAIT, &mut turn).await {
            turn
        } else {
            PassProgress::current().step_aside();
            turn.await
        };
        // A slow function works through its queue. Behind one that hangs, each call would take the
        // whole time again.
        if began.elapsed().min(self.silent_for()) >= time {
            return Err(CallError::TimedOut(time));
        }

        let message = convert::request_message(request);
        let sent = Instant::now();
        let outcome = timeout(time, self.send_in_any_version(&message)).await;
        // The function, tonic and our timer have the same deadline, and any of them may be first.
        let Some(outcome) = outcome
            .ok()
            .filter(|it| it.is_ok() || sent.elapsed() < time)
        else {
            // If its node has died, TCP would take a quarter of an hour to give up.
            if self.silent_for() >= time {
                *self.channel.lock() = self.endpoint.connect_lazy();
            }
            return Err(CallError::TimedOut(time));
        };
        *self.last_answer.lock() = Instant::now();
        outcome.map_err(|status| self.explain(&status))
    }

    fn silent_for(&self) -> Duration {
        self.last_answer.lock().elapsed()
    }

    async fn send_in_any_version(
        &self,
        message: &RunFunctionRequest,
    ) -> Result<RunFunctionResponse, Status> {
        match self.send(METHOD, message).await {
            Err(status) if status.code() == Code::Unimplemented => {
                self.send(OLDER_METHOD, message).await
            }
            outcome => outcome,
        }
    }

    async fn send(
        &self,
        method: &'static str,
        message: &RunFunctionRequest,
    ) -> Result<RunFunctionResponse, Status> {
        let channel = self.channel.lock().clone().map_response(without_details);
        let mut client =
            tonic::client::Grpc::new(channel).max_decoding_message_size(self.limits.response_bytes);
        let ready = client.ready().await;
        ready.map_err(|error| Status::from_error(error.into()))?;
        let mut request = tonic::Request::new(message.clone());
        request.set_timeout(self.limits.time);
        let method = PathAndQuery::from_static(method);
        let response = client.unary(request, method, ProstCodec::default()).await?;
        Ok(response.into_inner())
    }

    fn explain(&self, status: &Status) -> CallError {
        // Only a status that was made on our side has a source.
        if let Some(cause) = status.source() {
            return CallError::Unreachable {
                endpoint: self.address.endpoint.clone(),
                cause: without_times(&deepest_cause(cause)),
            };
        }
        match status
            .message()
            .split_once("decoded message length too large: ")
        {
            Some((_, sizes)) => CallError::ResponseTooLarge {
                limit: self.limits.response_bytes,
                sizes: sizes.into(),
            },
            None => CallError::Failed {
                code: status.code(),
                message: status.message().into(),
            },
        }
    }
}

/// We read no details of a status, and tonic panics on any that are not base64.
fn without_details(mut response: http::Response<Body>) -> http::Response<Body> {
    const DETAILS: &str = "grpc-status-details-bin";
    response.headers_mut().remove(DETAILS);
    response.map(|body| {
        Body::new(body.map_frame(|mut frame| {
            if let Some(trailers) = frame.trailers_mut() {
                trailers.remove(DETAILS);
            }
            frame
        }))
    })
}

/// rustls puts the present time in its words about a certificate's dates, which would change a
/// status at every try.
fn without_times(cause: &str) -> String {
    let (timeless, _) = cause
        .split_once(": verification time")
        .unwrap_or((cause, ""));
    timeless.into()
}
