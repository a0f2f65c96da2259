//! Calling a function over gRPC. Each Function has one connection, and a limit of its own.

mod address;
mod connection;
mod convert;
mod json;
mod messages;

use std::sync::Arc;
use std::time::Duration;

use dashmap::DashMap;
use tonic::Code;

pub use self::address::{Endpoint, EndpointError, FunctionAddress, TlsFiles, TlsFilesError};
use self::connection::Connection;
use self::convert::InvalidResponse;
use super::{FunctionRequest, FunctionResponse};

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
        "its function's response is past the limit of {} MiB, which --function-response-mib sets: \
         {sizes}",
        .limit >> 20
    )]
    ResponseTooLarge { limit: usize, sizes: String },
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
