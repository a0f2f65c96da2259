//! Why a cloud gives no token. No message quotes a credential, or more of a URL than its host.

use crate::client::call::CallError;
use crate::targets::error::LoadProblem;

/// What is wrong with an identity or a command as it is written.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum LoginRefusal {
    #[error("the identity is not the JSON that its type needs")]
    NotJson,
    #[error("the login lacks {0}")]
    Lacks(&'static str),
    #[error("{0} is not supported")]
    Unsupported(&'static str),
    #[error("{0} is not valid")]
    Invalid(&'static str),
    #[error("{0} must be an HTTPS address")]
    NotHttps(&'static str),
    #[error("exec.args[{0}] is not known here; --allow-kubeconfig-exec can run the real program")]
    UnknownArgument(usize),
    #[error("exec.env[{0}] is not known here; --allow-kubeconfig-exec can run the real program")]
    UnknownVariable(usize),
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum TokenError {
    #[error(transparent)]
    Login(#[from] LoginRefusal),
    #[error(transparent)]
    Call(#[from] CallError),
    #[error("{host} answers {status}{}", code.as_ref().map_or(String::new(), |it| format!(" ({it})")))]
    Refused {
        host: String,
        status: u16,
        code: Option<String>,
    },
    #[error("the answer of {host} has no credentials")]
    Unusable { host: String },
    #[error("the file that {setting} names: {problem}")]
    File {
        setting: &'static str,
        problem: LoadProblem,
    },
    #[error("the token does not fit a header")]
    InvalidToken,
    #[error("the daemon has no AWS keys, web identity or container credentials, and IMDS is off")]
    NoAwsCredentials,
}
