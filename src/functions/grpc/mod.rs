//! Calling a function over gRPC. Each Function has one connection, and a limit of its own.

mod address;
mod convert;
mod json;
mod messages;

use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use http::uri::PathAndQuery;
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::Semaphore;
use tonic::transport::{Certificate, Channel, ClientTlsConfig, Identity};
use tonic::{Code, Status};
use tonic_prost::ProstCodec;

pub use self::address::{Endpoint, EndpointError, FunctionAddress, TlsFiles, TlsFilesError};
use self::convert::InvalidResponse;
use self::messages::{RunFunctionRequest, RunFunctionResponse};
use super::{FunctionRequest, FunctionResponse};
use crate::client::limits::FUNCTION_IN_FLIGHT;
use crate::client::{PassProgress, STALLED_AFTER, deepest_cause};

const METHOD: &str = "/apiextensions.fn.proto.v1.FunctionRunnerService/RunFunction";
/// The same messages, for functions that were built before Crossplane 1.17.
const OLDER_METHOD: &str = "/apiextensions.fn.proto.v1beta1.FunctionRunnerService/RunFunction";
const CONNECT_TIME: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub struct CallLimits {
    pub time: Duration,
    pub response_bytes: usize,
}

/// Why a call brought no response. A function's own words may quote a Secret, so the pipeline
/// redacts them.
#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("the certificates for its function cannot be used: {0}")]
    Certificates(String),
    #[error("its function at {endpoint} cannot be reached: {cause}")]
    Unreachable { endpoint: Endpoint, cause: String },
    #[error("its function has not answered within {0:?}")]
    TimedOut(Duration),
    #[error(
        "its function's response is past the limit of {} MiB, which --function-response-mib sets",
        .limit >> 20
    )]
    ResponseTooLarge { limit: usize },
    #[error("its function refuses a request of {} KiB: {message}", .bytes >> 10)]
    RequestRefused { bytes: usize, message: String },
    #[error("its function has failed with the gRPC status {code:?}: {message}")]
    Failed { code: Code, message: String },
    #[error("its function's response is not valid: {0}")]
    Invalid(#[from] InvalidResponse),
}

pub struct Connections {
    limits: CallLimits,
    /// By the Function's name.
    open: DashMap<String, Arc<Connection>>,
}

impl Connections {
    pub fn new(limits: CallLimits) -> Self {
        let open = DashMap::new();
        Self { limits, open }
    }

    pub async fn call(
        &self,
        name: &str,
        address: &FunctionAddress,
        request: &FunctionRequest<'_>,
    ) -> Result<FunctionResponse, CallError> {
        let response = self.connection(name, address)?.call(request).await?;
        Ok(convert::response(response)?)
    }

    pub fn close(&self, name: &str) {
        self.open.remove(name);
    }

    /// A new endpoint or certificate replaces the Function's connection.
    fn connection(
        &self,
        name: &str,
        address: &FunctionAddress,
    ) -> Result<Arc<Connection>, CallError> {
        let new = || Connection::new(address, self.limits).map(Arc::new);
        let mut open = self.open.entry(name.into()).or_try_insert_with(new)?;
        if open.address != *address {
            *open = new()?;
        }
        Ok(Arc::clone(&open))
    }
}

struct Connection {
    address: FunctionAddress,
    limits: CallLimits,
    /// It connects at its first call, and again after the connection has broken.
    channel: Channel,
    turns: Semaphore,
    last_answer: Mutex<Instant>,
}

impl Connection {
    fn new(address: &FunctionAddress, limits: CallLimits) -> Result<Self, CallError> {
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
            channel: endpoint.connect_lazy(),
            turns: Semaphore::new(FUNCTION_IN_FLIGHT),
            last_answer: Instant::now().into(),
        })
    }

    async fn call(&self, request: &FunctionRequest<'_>) -> Result<RunFunctionResponse, CallError> {
        let time = self.limits.time;
        let began = Instant::now();
        if self.turns.available_permits() == 0 && self.silent_for() > STALLED_AFTER {
            PassProgress::current().step_aside();
        }
        let _turn = self.turns.acquire().await;
        // A slow function works through its queue. Behind one that hangs, each call would take the
        // whole time again.
        if began.elapsed().min(self.silent_for()) >= time {
            return Err(CallError::TimedOut(time));
        }

        let message = convert::request_message(request);
        let sent = Instant::now();
        let exchange = async {
            match self.send(METHOD, &message).await {
                Err(status) if status.code() == Code::Unimplemented => {
                    self.send(OLDER_METHOD, &message).await
                }
                outcome => outcome,
            }
        };
        match tokio::time::timeout(time, exchange).await {
            Ok(Ok(response)) => {
                *self.last_answer.lock() = Instant::now();
                Ok(response)
            }
            Ok(Err(status)) if sent.elapsed() < time => Err(self.explain(&status, &message)),
            // The function, tonic and our timer have the same deadline, and any may be first.
            _ => Err(CallError::TimedOut(time)),
        }
    }

    fn silent_for(&self) -> Duration {
        self.last_answer.lock().elapsed()
    }

    async fn send(
        &self,
        method: &'static str,
        message: &RunFunctionRequest,
    ) -> Result<RunFunctionResponse, Status> {
        let mut client = tonic::client::Grpc::new(self.channel.clone())
            .max_decoding_message_size(self.limits.response_bytes);
        let ready = client.ready().await;
        ready.map_err(|error| Status::from_error(error.into()))?;
        let mut request = tonic::Request::new(message.clone());
        request.set_timeout(self.limits.time);
        let method = PathAndQuery::from_static(method);
        let response = client.unary(request, method, ProstCodec::default()).await?;
        Ok(response.into_inner())
    }

    fn explain(&self, status: &Status, request: &RunFunctionRequest) -> CallError {
        let message = status.message().to_owned();
        match (status.code(), status.source()) {
            // Only a status that was made on our side has a source.
            (_, Some(cause)) => CallError::Unreachable {
                endpoint: self.address.endpoint.clone(),
                cause: without_times(&deepest_cause(cause)),
            },
            (Code::OutOfRange, _) if message.contains("decoded message length too large") => {
                let limit = self.limits.response_bytes;
                CallError::ResponseTooLarge { limit }
            }
            (Code::ResourceExhausted, _) => CallError::RequestRefused {
                bytes: request.encoded_len(),
                message,
            },
            (code, _) => CallError::Failed { code, message },
        }
    }
}

/// rustls puts the present time in its words about a certificate's dates, which would change a
/// status at every try.
fn without_times(cause: &str) -> String {
    let (timeless, _) = cause
        .split_once(": verification time")
        .unwrap_or((cause, ""));
    timeless.into()
}
