//! Which clusters there are, and how to log in to each.
//!
//! ```text
//! Inventory ──> Target ──> Credentials ──> Sessions::resolve ──> Remote ──> client::Session
//! ```
//!
//! A *target* is a hub object that stands for a workload cluster. The [`Inventory`] follows those
//! objects, and a set's [`Reach`] says which of them it selects. [`Sessions`] turns a target's
//! [`Credentials`] into a [`Remote`]: it finds the kubeconfig, vets it by the operator's
//! [`AccessPolicy`] (`kubeconfig`, `exec`, `cloud`) and caches the result. A remote keeps the
//! connection and the credentials. The hub is reached through the operator's [`OwnKubeconfig`].

mod cloud;
mod credentials;
mod error;
mod exec;
mod inventory;
pub mod kubeconfig;
mod local;
mod policy;
mod remote;
mod resolver;
mod scope;
mod sessions;
mod target;

pub use credentials::Credentials;
pub use error::{ConnectError, CredentialsError};
pub use exec::ExecPolicy;
pub use inventory::{AccessProviders, Inventory, InventoryKinds, TargetChange, labels_of};
pub use kubeconfig::OwnKubeconfig;
pub use policy::AccessPolicy;
pub use remote::{Contact, Remote};
pub use resolver::HubAccess;
pub use scope::{Reach, SetKind, Tenancy};
pub use sessions::Sessions;
pub use target::{Candidate, Target};
