//! Where a Function runs. All of this is pure.

use super::{Endpoint, EndpointError};

/// On a Function: the address of a server that runs it.
pub const ENDPOINT_ANNOTATION: &str = "outfitter.dev/endpoint";

#[derive(Clone, Debug, PartialEq)]
pub enum FunctionRuntime {
    /// A server that someone else runs.
    Endpoint(Endpoint),
    Builtin(BuiltinFunction),
    /// The package's image has to be run.
    Package,
}

impl FunctionRuntime {
    /// `endpoint` is the value of [`ENDPOINT_ANNOTATION`]. It beats a built-in function, so that
    /// the real function-kcl can be used too.
    pub fn of(package: &str, endpoint: Option<&str>) -> Result<Self, EndpointError> {
        if let Some(endpoint) = endpoint {
            return Endpoint::annotated(endpoint).map(Self::Endpoint);
        }
        Ok(BuiltinFunction::of_package(package).map_or(Self::Package, Self::Builtin))
    }
}

/// A function that the daemon has built in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum BuiltinFunction {
    Kcl,
    AutoReady,
}

impl BuiltinFunction {
    /// Looks only at the image's name, since registries, tags and the names of Functions vary.
    fn of_package(package: &str) -> Option<Self> {
        let image = package.rsplit('/').next()?;
        match image.split([':', '@']).next()? {
            "function-kcl" => Some(Self::Kcl),
            "function-auto-ready" => Some(Self::AutoReady),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_recognised_by_its_package_wherever_that_is_hosted() {
        let runtime = |package| FunctionRuntime::of(package, None).unwrap();
        for package in [
            "function-kcl",
            "example.org:5000/team/function-kcl:v0.11",
            "a/function-kcl@sha256:00",
        ] {
            let kcl = FunctionRuntime::Builtin(BuiltinFunction::Kcl);
            assert_eq!(runtime(package), kcl, "{package}");
        }
        let other = "function-kcl/function-go-templating:v1";
        assert_eq!(runtime(other), FunctionRuntime::Package);
    }

    #[test]
    fn an_endpoint_beats_a_built_in_function_even_if_it_is_wrong() {
        let runtime = |endpoint| FunctionRuntime::of("function-kcl", Some(endpoint));
        let named = runtime("https://kcl.example.org:9443");
        assert!(matches!(named, Ok(FunctionRuntime::Endpoint(_))));
        assert!(runtime("kcl.example.org").is_err());
    }
}
