//! Simulated workload clusters, for benchmarks and fault tests only: thousands fit where twenty
//! real ones do.
//!
//! All share one loopback port, and the name in the TLS handshake says which is meant. `server`
//! speaks HTTP/2 and plays the faults, `api` answers requests from a `store`, and `fields` keeps
//! field managers. The test `faults::simulator` holds all that against a real API server.

mod api;
mod fields;
mod server;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use dashmap::DashMap;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::watch;

use self::store::{Address, Store};
use super::manifests::{With, kubeconfig};
use super::pki::Authority;
use super::{Api, Audited};

/// The group of the one custom kind, Widget.
pub const GROUP: &str = "simulated.example.org";
const DOMAIN: &str = "simulated.lab";

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Fault {
    #[default]
    None,
    /// Connections close, and new ones close at once.
    Cut,
    /// Connections open and stay, and nothing comes back, not even for a ping.
    Silent,
    /// Each answer takes this much longer.
    Slow(Duration),
    /// Every request gets 429, with `Retry-After`.
    Busy,
    /// Every answer, and the next message of every watch, never ends.
    Endless,
    /// Only lists never end.
    EndlessLists,
    /// Each page of a list is empty, and promises another.
    EndlessPages,
}

pub struct Simulator {
    port: u16,
    round_trip: Duration,
    identity: Arc<Identity>,
    members: Arc<DashMap<String, Arc<Member>>>,
    _runtime: Runtime,
}

impl Simulator {
    pub fn new(round_trip: Duration) -> Self {
        rlimit::increase_nofile_limit(u64::MAX).unwrap();
        let runtime = Runtime::new().unwrap();
        let members = Arc::default();
        let listener = runtime.block_on(async { server::listen() });
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(server::accept(listener, Arc::clone(&members)));
        Self {
            port,
            round_trip,
            identity: Identity::new(),
            members,
            _runtime: runtime,
        }
    }

    /// A new cluster. One that had the name is cut off for good.
    pub fn cluster(&self, name: &str) -> Arc<Member> {
        let member = Arc::new(Member {
            name: name.into(),
            port: self.port,
            round_trip: self.round_trip,
            fault: watch::Sender::default(),
            identity: watch::Sender::new(Arc::clone(&self.identity)),
            token: Mutex::new(super::api::TOKEN.into()),
            store: Mutex::new(Store::new()),
            writes: Mutex::default(),
            open: AtomicUsize::default(),
            most_open: AtomicUsize::default(),
            connections: AtomicUsize::default(),
            lists: AtomicUsize::default(),
            writing: Arc::default(),
            most_writing: AtomicUsize::default(),
        });
        if let Some(earlier) = self
            .members
            .insert(format!("{name}.{DOMAIN}"), Arc::clone(&member))
        {
            earlier.set_fault(Fault::Cut);
        }
        member
    }
}

/// A CA, and a server's TLS settings that rest on it.
struct Identity {
    authority: Authority,
    tls: Arc<rustls::ServerConfig>,
}

impl Identity {
    fn new() -> Arc<Self> {
        let authority = Authority::new();
        Arc::new(Self {
            tls: server::tls(&authority, &format!("*.{DOMAIN}")),
            authority,
        })
    }
}

/// One cluster. It wants a client certificate and a token, so that either can be rotated.
pub struct Member {
    pub name: String,
    port: u16,
    round_trip: Duration,
    fault: watch::Sender<Fault>,
    identity: watch::Sender<Arc<Identity>>,
    token: Mutex<String>,
    store: Mutex<Store>,
    writes: Mutex<Vec<Audited>>,
    open: AtomicUsize,
    most_open: AtomicUsize,
    connections: AtomicUsize,
    lists: AtomicUsize,
    /// Each write that waits for its answer holds a clone.
    writing: Arc<()>,
    most_writing: AtomicUsize,
}

impl Member {
    pub fn kubeconfig(&self) -> Value {
        let identity = Arc::clone(&self.identity.borrow());
        let user = identity
            .authority
            .credentials(&self.name)
            .with(json!({"token": *self.token.lock()}));
        let mut kubeconfig = kubeconfig(self.port, &identity.authority.pem(), &user);
        kubeconfig["clusters"][0]["cluster"]["tls-server-name"] =
            format!("{}.{DOMAIN}", self.name).into();
        kubeconfig
    }

    /// A client that goes through the network, and speaks HTTP/1.1.
    pub fn api(&self) -> Api {
        Api::certified(
            &format!("{}.{DOMAIN}", self.name),
            self.port,
            &self.identity.borrow().authority,
            "admin",
        )
    }

    pub fn set_fault(&self, fault: Fault) {
        self.fault.send_replace(fault);
    }

    /// Connections stay, and their requests get 401.
    pub fn rotate_token(&self) {
        *self.token.lock() = format!("{:x}", fastrand::u64(..));
    }

    /// Connections close, as when a server restarts with new certificates.
    pub fn rotate_authority(&self) {
        self.identity.send_replace(Identity::new());
    }

    /// The stored state of the object that `object` names, or null. No fault affects this.
    pub fn get(&self, object: &Value) -> Value {
        self.store
            .lock()
            .get(&Address::of(object))
            .map(|stored| stored.object())
            .unwrap_or_default()
    }

    /// Deletes an object as a user would.
    pub fn delete(&self, object: &Value) {
        self.store.lock().put(&Address::of(object), None);
    }

    /// How many objects have been created, changed or deleted.
    pub fn changes(&self) -> usize {
        self.store.lock().changes()
    }

    /// The requests that may have changed something, in the order of their answers.
    pub fn writes(&self) -> Vec<Audited> {
        self.writes.lock().clone()
    }

    /// How many connections were ever made.
    pub fn connections(&self) -> usize {
        self.connections.load(Relaxed)
    }

    pub fn lists(&self) -> usize {
        self.lists.load(Relaxed)
    }

    pub fn open_connections(&self) -> usize {
        self.open.load(Relaxed)
    }

    /// The most that were ever open at once.
    pub fn most_connections(&self) -> usize {
        self.most_open.load(Relaxed)
    }

    pub fn most_writes_at_once(&self) -> usize {
        self.most_writing.load(Relaxed)
    }
}
