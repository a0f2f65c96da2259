//! Composition functions, behind one interface, and the pipeline that runs them.
//!
//! ```text
//! pipeline ──> Functions::run ──> kcl | auto_ready      built in
//!                       └───────> grpc                  any other, at an address
//! ```
//!
//! [`FunctionRuntime`] decides which of these a Function stands for.

mod auto_ready;
mod grpc;
mod kcl;
pub mod pipeline;
mod protocol;
mod runtime;

pub use grpc::{
    CallError, CallLimits, Endpoint, EndpointError, FunctionAddress, TlsFiles, TlsFilesError,
};
pub use kcl::{DownloadOptions, KclOptions, ModuleCache, WorkerError};
pub use protocol::{
    ByRequirement, Details, FunctionCondition, FunctionRequest, FunctionResponse, FunctionResult,
    PipelineResource, PipelineState, RESERVED_CONDITIONS, ReportTarget, ResourceReadiness,
    ResourceSelector, ResultSeverity,
};
pub use runtime::{BuiltinFunction, ENDPOINT_ANNOTATION, FunctionRuntime};

/// The operator's choices for functions. `cli::flags` fills them in.
#[derive(Clone)]
pub struct FunctionOptions {
    pub kcl: KclOptions,
    pub calls: CallLimits,
    /// Has the [`TlsFiles`] for endpoints that begin with `https://`.
    pub tls_directory: Option<std::path::PathBuf>,
}

/// What a step calls.
pub enum Callee {
    Builtin(BuiltinFunction),
    Remote(FunctionAddress),
}

pub struct Functions {
    kcl: kcl::KclFunction,
    grpc: grpc::Connections,
    tls_directory: Option<std::path::PathBuf>,
}

impl Functions {
    pub fn new(options: FunctionOptions) -> Self {
        Self {
            kcl: kcl::KclFunction::new(options.kcl),
            grpc: grpc::Connections::new(options.calls),
            tls_directory: options.tls_directory,
        }
    }

    /// Checks that the function can run on this machine, and starts what its first call needs.
    pub async fn warm_up(&self, function: BuiltinFunction) -> Result<(), WorkerError> {
        match function {
            BuiltinFunction::Kcl => self.kcl.warm_up().await,
            BuiltinFunction::AutoReady => Ok(()),
        }
    }

    /// The address of an endpoint that a user has named. The certificates are read each time, so
    /// that their renewal needs no restart.
    pub fn address_of(&self, endpoint: Endpoint) -> Result<FunctionAddress, TlsFilesError> {
        if !endpoint.uses_tls() {
            return Ok(FunctionAddress::plaintext(endpoint));
        }
        let directory = self.tls_directory.as_ref();
        let files = TlsFiles::read(directory.ok_or(TlsFilesError::NoDirectory)?)?;
        Ok(FunctionAddress::secured(endpoint, files.into()))
    }

    /// Calls the Function that has this `name`. An error is a call that brought no response. A
    /// function that fails says so with a fatal result.
    pub async fn run(
        &self,
        name: &str,
        callee: &Callee,
        request: &FunctionRequest<'_>,
    ) -> Result<FunctionResponse, CallError> {
        match callee {
            Callee::Builtin(BuiltinFunction::Kcl) => Ok(Box::pin(self.kcl.run(request)).await),
            Callee::Builtin(BuiltinFunction::AutoReady) => Ok(auto_ready::run(request)),
            Callee::Remote(address) => Box::pin(self.grpc.call(name, address, request)).await,
        }
    }

    /// Closes the connection to a Function that is gone.
    pub fn forget(&self, name: &str) {
        self.grpc.close(name);
    }
}
