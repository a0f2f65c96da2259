//! Runs the packages of Functions in one namespace of the hub, each as a Deployment with a Service
//! and a Secret.

use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use rustls::pki_types::UnixTime;
use serde_json::{Value, json};

use super::certificates::Authority;
use super::manifests::{self, FUNCTION_LABEL, PORT, RuntimeManifests, SECRET_SUFFIX};
use crate::api::source::SourceKind;
use crate::api::{Key, Kind, Propagation, builtin};
use crate::apply::{self, Memo, SyncedObject, health};
use crate::client::watch::{Detail, RawObject, WatchScope};
use crate::client::{Request, RequestError};
use crate::controllers::compositions::CompositionController;
use crate::controllers::compositions::object_json::{controller_of, key_in, text, uid};
use crate::controllers::compositions::stored::FunctionPackage;
use crate::functions::{Endpoint, FunctionAddress, TlsFiles};
use crate::payload::{Manifest, ManifestError, Sensitivity};
use crate::runtime::{Hub, Mirror, MirrorEvent, Mirrored, ObjectVersion, Priority, Queue};

/// The Secret that has the authority's certificate and key.
const AUTHORITY_SECRET: &str = "outfitter-function-authority";
/// How long the daemon uses one client certificate.
const CLIENT_CERTIFICATE_USE: Duration = Duration::from_hours(24);
const MANAGER: &str = "outfitter";

#[derive(Debug, thiserror::Error)]
pub enum ManagedError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error(transparent)]
    Manifest(#[from] ManifestError),
    #[error("cannot make a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("the Secret {0} has no authority that the daemon has made; delete it to get a new one")]
    InvalidAuthority(Key),
    #[error("the {kind} {key} exists and is not this Function's, so it is left alone")]
    Foreign { kind: String, key: Key },
    #[error("its Service has no valid host name")]
    InvalidHost,
    #[error("its Deployment {0} is not available; `kubectl describe pod` says why")]
    Unavailable(Key),
}

pub struct ManagedRuntimes {
    namespace: String,
    deployments: Mirror<ObjectVersion>,
    services: Mirror<ObjectVersion>,
    /// Whoever holds the lock may create the authority's Secret.
    loaded: tokio::sync::Mutex<Option<Arc<LoadedAuthority>>>,
}

struct LoadedAuthority {
    /// The resource version of its Secret.
    version: String,
    since: Instant,
    authority: Authority,
    client: Arc<TlsFiles>,
}

impl ManagedRuntimes {
    /// Starts to wake a Function in `queue` when its Deployment or its Service changes.
    pub fn new(hub: &Hub, namespace: &str, queue: &Arc<Queue<Key>>) -> Self {
        let mirror = |kind: &Kind| {
            let scope = WatchScope {
                namespace,
                labels: FUNCTION_LABEL,
                name: "",
                detail: Detail::Metadata,
            };
            let read = |raw: &RawObject| raw.decode().map(ObjectVersion::shrink).map(Arc::new);
            let queue = Arc::clone(queue);
            let wake = move |event: MirrorEvent<'_, ObjectVersion>| match event {
                MirrorEvent::Changed(change) => {
                    queue.wake(Key::cluster_scoped(&change.key.name), Priority::Normal);
                }
                MirrorEvent::Failed(error) => tracing::warn!(%error, "cannot watch; retrying"),
                MirrorEvent::Listed => {}
            };
            Mirror::start(hub.client(Priority::Normal), kind, scope, read, wake)
        };
        Self {
            namespace: namespace.into(),
            deployments: mirror(&builtin::DEPLOYMENT),
            services: mirror(&builtin::SERVICE),
            loaded: tokio::sync::Mutex::default(),
        }
    }

    /// Whether a change of this Secret concerns the Function of this name.
    pub fn depends_on(&self, function: &str, secret: &Key) -> bool {
        self.has_secret(secret)
            && (secret.name == AUTHORITY_SECRET || secret.name == manifests::secret_name(function))
    }

    pub fn has_secret(&self, secret: &Key) -> bool {
        secret.namespace == self.namespace
            && (secret.name == AUTHORITY_SECRET || secret.name.ends_with(SECRET_SUFFIX))
    }

    /// Where the Function of this name is called, and with which certificate.
    pub async fn address_of(&self, hub: &Hub, name: &str) -> Result<FunctionAddress, ManagedError> {
        let [.., host] = manifests::host_names(name, &self.namespace);
        let endpoint = Endpoint::parse(&format!("https://{host}:{PORT}"));
        let endpoint = endpoint.ok_or(ManagedError::InvalidHost)?;
        let client = Arc::clone(&self.authority(hub).await?.client);
        Ok(FunctionAddress::secured(endpoint, client))
    }

    /// Keeps the Function's objects as they should be. `Ok` once its Deployment is available.
    pub async fn run(
        &self,
        controller: &CompositionController,
        function: &FunctionPackage,
    ) -> Result<(), ManagedError> {
        let hub = controller.hub();
        // All three are read first, so that nothing is made for a Function whose name is taken.
        let mut live = [None, None, None];
        for ((kind, key), live) in self.objects_of(function).iter().zip(&mut live) {
            *live = read(hub, kind, key).await?;
            if live.as_ref().is_some_and(|it| !may_manage(function, it)) {
                let (kind, key) = (kind.name.clone(), key.clone());
                return Err(ManagedError::Foreign { kind, key });
            }
        }
        let [secret, service, deployment] = live;

        let authority = &self.authority(hub).await?.authority;
        let hosts = manifests::host_names(function.name(), &self.namespace);
        let now = UnixTime::now();
        let tls = match secret.as_ref().and_then(tls_files) {
            Some(stored) if authority.is_current(&stored, &hosts[2], now) => stored,
            _ => authority.for_server(&hosts, now)?,
        };
        let desired = RuntimeManifests {
            function,
            kind: &controller.packages.kind,
            namespace: &self.namespace,
            tls: &tls,
        };
        sync(controller, &builtin::SECRET, desired.secret(), secret).await?;
        sync(controller, &builtin::SERVICE, desired.service(), service).await?;
        let kind = &builtin::DEPLOYMENT;
        let deployment = sync(controller, kind, desired.deployment(), deployment).await?;
        let is_available = |it: &Value| it["type"] == "Available" && it["status"] == "True";
        if !health::conditions(&deployment).iter().any(is_available) {
            return Err(ManagedError::Unavailable(key_in(&deployment["metadata"])));
        }
        Ok(())
    }

    /// Deletes the objects of a Function that now runs elsewhere, if it has any.
    pub async fn stop(&self, hub: &Hub, function: &FunctionPackage) -> Result<(), ManagedError> {
        let secrets = hub.versions(SourceKind::Secret);
        let mirrors = [secrets, &self.services, &self.deployments];
        for ((kind, key), mirror) in self.objects_of(function).iter().zip(mirrors) {
            if mirror.get(key).is_some()
                && let Some(live) = read(hub, kind, key).await?
                && controller_of(&live).is_some_and(|owner| owner["uid"] == function.uid())
            {
                let client = hub.client(Priority::Normal);
                apply::delete_exactly(client, kind, key, uid(&live), Propagation::Background)
                    .await?;
            }
        }
        Ok(())
    }

    /// The Function's Secret, Service and Deployment.
    fn objects_of(&self, function: &FunctionPackage) -> [(&'static Kind, Key); 3] {
        let key = Key::new(&self.namespace, function.name());
        let secret = key.sibling(manifests::secret_name(function.name()));
        [
            (&builtin::SECRET, secret),
            (&builtin::SERVICE, key.clone()),
            (&builtin::DEPLOYMENT, key),
        ]
    }

    /// The authority in the Secret, which is created if there is none.
    async fn authority(&self, hub: &Hub) -> Result<Arc<LoadedAuthority>, ManagedError> {
        let key = Key::new(&self.namespace, AUTHORITY_SECRET);
        let mut loaded = self.loaded.lock().await;
        let watched = hub.versions(SourceKind::Secret).get(&key);
        if let Some(known) = &*loaded
            && watched.is_some_and(|secret| secret.version == known.version)
            && known.since.elapsed() < CLIENT_CERTIFICATE_USE
        {
            return Ok(Arc::clone(known));
        }
        let client = hub.client(Priority::Urgent);
        let secret: Secret = match client.fetch(Request::get(&builtin::SECRET, &key)).await? {
            Some(secret) => secret,
            // A create, so that two replicas cannot each go on with an authority of their own.
            None => client.send(create_authority(&key)?).await?.decode()?,
        };
        let now = UnixTime::now();
        let data = secret.data.unwrap_or_default();
        let pem = |name: &str| data.get(name).map_or(&[][..], |value| &value.0);
        let authority = Authority::from_pem(pem(TlsFiles::CERTIFICATE), pem(TlsFiles::KEY), now);
        let authority = authority.ok_or(ManagedError::InvalidAuthority(key))?;
        let fresh = Arc::new(LoadedAuthority {
            version: secret.metadata.resource_version.unwrap_or_default(),
            since: Instant::now(),
            client: authority.for_client(now)?.into(),
            authority,
        });
        Ok(Arc::clone(loaded.insert(fresh)))
    }
}

fn create_authority(key: &Key) -> Result<Request, rcgen::Error> {
    let (certificate, private_key) = Authority::generate()?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "kubernetes.io/tls",
        "metadata": {"name": key.name},
        "stringData": {TlsFiles::CERTIFICATE: certificate, TlsFiles::KEY: private_key},
    });
    let request = Request::create(&builtin::SECRET, &key.namespace, secret.to_string());
    Ok(request.sensitivity(Sensitivity::Confidential))
}

/// An object without a controller, as after a restore, is adopted if it has the Function's label.
fn may_manage(function: &FunctionPackage, live: &Value) -> bool {
    match controller_of(live) {
        Some(owner) => owner["uid"] == function.uid(),
        None => text(&live["metadata"]["labels"][FUNCTION_LABEL]) == function.name(),
    }
}

fn tls_files(secret: &Value) -> Option<TlsFiles> {
    let file = |name: &str| {
        let value: ByteString = serde_json::from_value(secret["data"][name].clone()).ok()?;
        Some(value.0)
    };
    Some(TlsFiles {
        authority: file(TlsFiles::AUTHORITY)?,
        certificate: file(TlsFiles::CERTIFICATE)?,
        key: file(TlsFiles::KEY)?,
    })
}

async fn read(hub: &Hub, kind: &Kind, key: &Key) -> Result<Option<Value>, RequestError> {
    let client = hub.client(Priority::Normal);
    client.fetch(Request::get(kind, key)).await
}

/// Applies the object unless it is as desired, and returns it as the hub has it.
async fn sync(
    controller: &CompositionController,
    kind: &Kind,
    desired: Value,
    live: Option<Value>,
) -> Result<Value, ManagedError> {
    let subject = SyncedObject {
        client: controller.hub().client(Priority::Normal),
        kind,
        manifest: &Manifest::new(desired.clone(), Sensitivity::Public)?,
        written: &desired,
        manager: MANAGER,
        may_create: true,
    };
    let (syncer, memo) = (&controller.syncer, &mut Memo::default());
    Ok(syncer.bring_in_step(&subject, live, memo).await?)
}
