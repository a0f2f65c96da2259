//! Speaking to one API server, be it the hub's or a workload cluster's.
//!
//! A [`Client`] sends each [`Request`] through a tower stack, which limits, retries and counts it,
//! and then over one HTTP/2 connection (`transport`, `dial`). Every write passes the leadership
//! [`Gate`]. Watches ([`watch`]) share the connection and bypass the stack. A [`Session`] adds the
//! kinds that the cluster serves (`discovery`).

mod body;
mod dial;
mod discovery;
mod error;
mod gate;
pub mod limits;
mod progress;
mod raw_object;
mod request;
mod retry;
mod session;
mod stack;
mod timings;
mod token;
mod transport;
pub mod watch;
mod yaml_safe;

pub use error::{FieldCause, RequestError, Unreachable};
pub use gate::Gate;
pub use progress::PassProgress;
pub use request::Request;
pub use session::Session;
pub use stack::{Client, ServerRole};
pub use timings::{check_timings, timings};
pub use token::BearerToken;
