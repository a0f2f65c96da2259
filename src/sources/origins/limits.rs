//! How much one fetch may cost.

use std::time::Duration;

pub const MAX_DOWNLOAD_BYTES: usize = 8 << 20;
pub const MAX_UNPACKED_BYTES: usize = 100 << 20;
pub const MAX_FILES: usize = 20_000;
pub const MAX_INDEX_BYTES: usize = 128 << 20;
pub const MAX_GIT_BYTES: usize = 256 << 20;
/// For what is kept of the versions in an index, and for all pages of a registry's tags.
pub const MAX_LISTING_BYTES: usize = 8 << 20;
pub const MAX_TIME: Duration = Duration::from_mins(2);
pub const MAX_REDIRECTS: usize = 5;
/// For each of a host's addresses, so that a dead one leaves time for the next.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);
