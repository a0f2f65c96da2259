//! Which clusters there are, and how to log in to each.
//!
//! ```text
//! Inventory ──> Target ──> Credentials ──> Sessions::resolve ──> Remote ──> client::Session
//! ```
//!
//! A *target* is a hub object that stands for a workload cluster. The [`Inventory`] follows those
//! objects, and [`selecting_namespace`] says which sets may select each. [`Sessions`] turns a
//! target's [`Credentials`] into a [`Remote`]: it finds the kubeconfig, vets it (`kubeconfig`,
//! `exec`) and caches the result. A remote keeps the connection and the credentials. The hub
//! is reached through the operator's [`OwnKubeconfig`].

mod credentials;
mod error;
mod exec;
mod inventory;
mod kubeconfig;
mod remote;
mod resolver;
mod scope;
mod sessions;
mod target;

pub use credentials::Credentials;
pub use error::{ConnectError, CredentialsError};
pub use exec::ExecPolicy;
pub use inventory::{Inventory, TargetChange};
pub use kubeconfig::OwnKubeconfig;
pub use remote::{Contact, Remote};
pub use resolver::HubAccess;
pub use scope::{SetKind, may_select, selecting_namespace};
pub use sessions::Sessions;
pub use target::Target;
