//! Watches. They share a client's connection, and bypass its concurrency limit.
//!
//! A fleet under `Enforce` has tens of thousands, so each must be small. kube's watcher keeps a
//! client, a task and buffers for each, and reads a list of any size.

mod lines;
mod watcher;

use futures::Stream;

pub(super) use self::lines::WatchBody;
use self::watcher::Watcher;
pub use super::raw_object::RawObject;
use super::{Client, RequestError};
use crate::api::Kind;

/// How much of each object a watch carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Detail {
    Metadata,
    Whole,
}

/// Which objects of a kind a watch carries, and how much of each.
#[derive(Clone, Copy)]
pub struct WatchScope<'a> {
    /// Empty for all.
    pub namespace: &'a str,
    /// A label selector, or empty for all.
    pub labels: &'a str,
    /// Empty for all.
    pub name: &'a str,
    pub detail: Detail,
}

pub enum WatchEvent {
    /// A list begins. Any object that it does not bring has been deleted.
    Init,
    /// An object of the list.
    InitApply(RawObject),
    /// The list is complete.
    InitDone,
    /// An object was created or changed.
    Apply(RawObject),
    Delete(RawObject),
}

/// Lists a kind, and then follows its changes. The stream never ends: after an error it pauses, and
/// lists again if it must.
pub fn watch(
    client: &Client,
    kind: &Kind,
    scope: WatchScope<'_>,
) -> impl Stream<Item = Result<WatchEvent, RequestError>> + Send + use<> {
    let watcher = Box::new(Watcher::new(client, kind, scope));
    futures::stream::unfold(watcher, |mut watcher| async move {
        Some((watcher.next().await, watcher))
    })
}
