//! What controllers run on: mirrors of objects, the work queues that they feed, and the [`Hub`]
//! with its Events and the guard that confirms a deletion.

mod backoff;
mod deletion;
mod events;
mod hub;
mod installed_crd;
mod latch;
mod mirror;
mod object_version;
mod pace;
pub mod processes;
mod queue;
mod shared_read;
pub mod shared_watches;
mod uptime;
mod workers;

pub use backoff::Backoff;
pub use deletion::{Confirmed, DeletionIntent};
pub use events::{EventSubject, EventType};
pub use hub::Hub;
pub use installed_crd::InstalledCrd;
pub use latch::Latch;
pub use mirror::{FirstList, Mirror, MirrorChange, MirrorEvent, MirrorIndex, Mirrored, Versioned};
pub use object_version::ObjectVersion;
pub use pace::Pace;
pub use queue::{Next, Priority, Queue, Turn};
pub use shared_read::SharedRead;
pub use uptime::uptime;
pub use workers::Workers;
