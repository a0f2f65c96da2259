//! How much happens at once. The values were measured, and several depend on each other.
//!
//! | Limit | Value | Applies to | Why |
//! |---|---|---|---|
//! | [`CLUSTER_IN_FLIGHT`] | 16 | Requests to a Cluster | Memory, times thousands of Clusters |
//! | [`MOST_IN_FLIGHT`] | 64 | Requests through a config, and bursts | 100 streams a connection |
//! | [`LEAST_IN_FLIGHT`] | 4 | Requests to a slow server | A webhook may be what is slow |
//! | [`WATCHES_PER_CONNECTION`] | 32 | Watches on one connection | 100 streams a connection |
//! | [`DEFAULT_IN_FLIGHT`] | 32 | Ordinary requests to the hub | 100 streams a connection |
//! | [`HUB_URGENT_IN_FLIGHT`] | 32 | Urgent requests to the hub | They never wait for the others |
//! | [`HUB_UPDATES_IN_FLIGHT`] | 3 | Fleet-wide hub updates | More only queue in the server |
//! | [`KEPT_SESSIONS`] | 1,500 | Idle connections | 90 to 165 KiB each |
//! | [`SLOTS`] | 64 | Passes of one queue | More dials at once fail |
//! | [`RUNNING_PLUGINS`] | 8 | Credential plugins | Cloud command lines are heavy |
//! | [`FUNCTION_IN_FLIGHT`] | 16 | Calls to one Function | More only queue in its one Pod |

/// Requests in flight to one Cluster. A connection keeps over 1 KiB for each request of its largest
/// burst, and Clusters come in thousands.
pub const CLUSTER_IN_FLIGHT: usize = 16;

/// Requests in flight through one config, which thousands of Objects may share, or in a burst of
/// writes. Together with [`WATCHES_PER_CONNECTION`], this stays under the 100 HTTP/2 streams that
/// an API server allows a connection by default.
pub const MOST_IN_FLIGHT: usize = 64;

/// However slow a server is, it gets this many requests at once. A dead webhook makes each of its
/// objects wait just as long when fewer are sent.
pub const LEAST_IN_FLIGHT: usize = 4;

/// Past this many watches, another connection is opened, so that watches cannot starve writes.
pub const WATCHES_PER_CONNECTION: usize = 32;

/// Requests in flight of a client that was given no limit of its own.
pub const DEFAULT_IN_FLIGHT: usize = 32;

/// Hub requests in flight for first deliveries and repairs, which do not queue behind the others.
pub const HUB_URGENT_IN_FLIGHT: usize = 32;

/// Hub requests in flight for updates that are due on the whole fleet at once. More would only
/// queue inside a busy API server, ahead of a new cluster's requests.
pub const HUB_UPDATES_IN_FLIGHT: usize = 3;

/// Connections that stay open while idle. Each takes 90 to 165 KiB. Past this many, a connection
/// stays open only while a pass, a watch or a config uses it.
pub const KEPT_SESSIONS: usize = 1500;

/// Passes that one queue runs at once, unless the operator chooses. If more new connections than
/// this reach one server at once, some of them break.
pub const SLOTS: usize = 64;

/// Credential plugins that run at once. A restart would otherwise start a heavy cloud command line
/// for every cluster at the same moment.
pub const RUNNING_PLUGINS: usize = 8;

/// Calls in flight to one composition function. Its other calls wait here, where their deadline has
/// not begun.
pub const FUNCTION_IN_FLIGHT: usize = 16;
