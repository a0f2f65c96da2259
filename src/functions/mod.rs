//! Composition functions, behind one interface, and the pipeline that runs them.
//!
//! [`FunctionRequest`] and [`FunctionResponse`] have the shape of Crossplane's RunFunction
//! messages, so a function that is reached over gRPC would be one more arm of [`Functions::run`].

mod auto_ready;
mod kcl;
pub mod pipeline;
mod protocol;

pub use kcl::{KclOptions, WorkerError};
pub use protocol::{
    ByRequirement, Details, FunctionCondition, FunctionRequest, FunctionResponse, FunctionResult,
    PipelineResource, PipelineState, RESERVED_CONDITIONS, ReportTarget, ResourceReadiness,
    ResourceSelector, ResultSeverity,
};

/// A function that the daemon has built in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuiltinFunction {
    Kcl,
    AutoReady,
}

/// A Function names a package that no built-in function stands for.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error(
    "the package {package} is not supported: only function-kcl and function-auto-ready are built in"
)]
pub struct UnsupportedPackage {
    package: String,
}

impl BuiltinFunction {
    /// Looks only at the image's name, since registries, tags and the names of Functions vary.
    pub fn of_package(package: &str) -> Result<Self, UnsupportedPackage> {
        let image = package.rsplit('/').next().unwrap_or_default();
        match image.split([':', '@']).next() {
            Some("function-kcl") => Ok(Self::Kcl),
            Some("function-auto-ready") => Ok(Self::AutoReady),
            _ => Err(UnsupportedPackage {
                package: package.into(),
            }),
        }
    }
}

/// Runs the built-in functions.
pub struct Functions {
    kcl: kcl::KclFunction,
}

impl Functions {
    pub fn new(options: KclOptions) -> Self {
        Self {
            kcl: kcl::KclFunction::new(options),
        }
    }

    /// Checks that the function can run on this machine, and starts what its first call needs.
    pub async fn warm_up(&self, function: BuiltinFunction) -> Result<(), WorkerError> {
        match function {
            BuiltinFunction::Kcl => self.kcl.warm_up().await,
            BuiltinFunction::AutoReady => Ok(()),
        }
    }

    /// A function that fails says so with a fatal result in its response.
    pub async fn run(
        &self,
        function: BuiltinFunction,
        request: &FunctionRequest<'_>,
    ) -> FunctionResponse {
        match function {
            BuiltinFunction::Kcl => self.kcl.run(request).await,
            BuiltinFunction::AutoReady => auto_ready::run(request),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_recognised_by_its_package_wherever_that_is_hosted() {
        for package in [
            "function-kcl",
            "example.org:5000/team/function-kcl:v0.11",
            "a/function-kcl@sha256:00",
        ] {
            assert_eq!(
                BuiltinFunction::of_package(package),
                Ok(BuiltinFunction::Kcl),
                "{package}"
            );
        }
        assert!(
            BuiltinFunction::of_package("function-kcl/function-go-templating:v1")
                .unwrap_err()
                .to_string()
                .contains("not supported")
        );
    }
}
