//! How much one fetch may cost.

use std::time::Duration;

pub const MAX_DOWNLOAD_BYTES: usize = 8 << 20;
/// For the archive of a KCL module, which is not compressed.
pub const MAX_MODULE_BYTES: usize = 64 << 20;
pub const MAX_UNPACKED_BYTES: usize = 100 << 20;
pub const MAX_FILES: usize = 20_000;
/// For the manifests of a folder. They stay in memory even if they cannot be parsed.
pub const MAX_OUTPUT_BYTES: usize = 16 << 20;
pub const MAX_INDEX_BYTES: usize = 128 << 20;
pub const MAX_GIT_BYTES: usize = 256 << 20;
/// For what is kept of the versions in an index, and for all pages of a registry's tags.
pub const MAX_LISTING_BYTES: usize = 8 << 20;
/// A version goes into the ledger, which has little room.
pub const MAX_VERSION_BYTES: usize = 253;
pub const MAX_TIME: Duration = Duration::from_mins(2);
pub const MAX_REDIRECTS: usize = 5;
/// For each of a host's addresses, so that a dead one leaves time for the next.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);
