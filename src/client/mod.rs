//! Speaking to one API server, be it the hub's or a workload cluster's.
//!
//! A [`Client`] sends each [`Request`] through a tower stack, which repeats, authorizes and counts
//! it, and then over one HTTP/2 connection (`transport`, `dial`). An [`Endpoint`] says where the
//! server is, and a [`Login`] who we are. Every write passes the leadership [`Gate`]. Watches
//! ([`watch`]) share the connection. A [`Session`] adds the kinds that the cluster serves
//! (`discovery`).

mod body;
pub mod call;
mod decode;
mod dial;
mod discovery;
mod endpoint;
mod error;
mod gate;
mod http2;
pub mod limits;
mod list;
mod login;
mod progress;
pub mod prometheus;
mod proxy;
mod raw_object;
mod reply;
mod request;
mod retry;
mod session;
mod stack;
mod throttle;
mod timings;
mod tls;
mod transport;
mod trust;
pub mod watch;
mod yaml_safe;

pub use endpoint::Endpoint;
pub use error::{FieldCause, RequestError, Unreachable, deepest_cause};
pub use gate::Gate;
pub use login::{IssuedCredentials, Issuer, Login, time_to_renew};
pub use progress::PassProgress;
pub use proxy::{Proxy, ProxyVariables};
pub use request::Request;
pub use session::Session;
pub use stack::{Client, ServerRole};
pub use timings::{check_timings, timings};
pub use tls::{CertificateError, ClientCertificate};
pub use trust::Trust;
