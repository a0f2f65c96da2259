//! Real control planes on loopback, and the means to drive a daemon against them.
//!
//! The tests, the benchmarks and the demo all use this harness. One etcd serves any number of API
//! servers, each a cluster of its own. A [`Plane`] starts as a bare API server, and can be given
//! the real controllers and a stand-in for the kubelet. `docs/testing.md` is the manual.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a harness reports what goes wrong by panicking"
)]
#![allow(
    clippy::missing_panics_doc,
    clippy::missing_errors_doc,
    clippy::must_use_candidate,
    reason = "every function may panic, and only this repository calls them"
)]

mod api;
mod cloud;
mod controllers;
mod daemon;
mod front;
mod function;
mod kubelet;
mod link;
pub mod manifests;
pub mod origins;
mod pki;
mod plane;
mod process;
mod prometheus;
pub mod simulator;
mod wait;

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

pub use api::{Api, Refusal};
pub use cloud::{Cloud, CloudCall};
pub use controllers::{Controllers, Pause};
pub use daemon::{Daemon, binary, cli, outfitter};
pub use front::{Front, Reply};
pub use function::FunctionServer;
pub use kubelet::{Behaviour, Hold, Kubelet};
pub use link::{Link, Protocol};
pub use pki::ServerCertificate;
pub use plane::{Audited, Plane, Server};
pub use process::Process;
pub use prometheus::Prometheus;
pub use wait::{eventually, eventually_eq, eventually_within, free_port, in_parallel, stays};

/// The path of kube-apiserver, kube-controller-manager, etcd or kubectl.
pub fn program(name: &str) -> PathBuf {
    static DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| ask_script("control-plane.sh", &[]));
    DIRECTORY.join(name)
}

/// The path of a program that `hack/tool.sh` knows, such as helm or prometheus.
pub fn tool(name: &str) -> PathBuf {
    ask_script("tool.sh", &[name])
}

/// Installs the KCL engine where a daemon finds it, and returns its Python.
pub fn kcl_python() -> PathBuf {
    static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| ask_script("kcl.sh", &[]));
    PYTHON.clone()
}

/// Builds the renderer where a daemon finds it, unless it is up to date, and returns its path.
pub fn renderer() -> PathBuf {
    static RENDERER: LazyLock<PathBuf> = LazyLock::new(|| ask_script("renderer.sh", &[]));
    RENDERER.clone()
}

/// The root of the repository, two folders above this crate.
fn repository() -> &'static Path {
    let lab = Path::new(env!("CARGO_MANIFEST_DIR"));
    lab.ancestors().nth(2).unwrap()
}

fn ask_script(name: &str, arguments: &[&str]) -> PathBuf {
    // With empty caches, several tests would install the same program over each other.
    static ONE_AT_A_TIME: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = ONE_AT_A_TIME.lock();
    let script = repository().join("hack").join(name);
    let output = Command::new(script)
        .args(arguments)
        .stderr(Stdio::inherit())
        .output()
        .unwrap();
    assert!(output.status.success(), "hack/{name} {arguments:?} failed");
    text(&output.stdout).trim().into()
}

/// Runs a command to its end, with `input` on its standard input.
pub fn run(command: &mut Command, input: &str) -> Output {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        // A command that fails early does not read its input.
        scope.spawn(move || drop(stdin.write_all(input.as_bytes())));
        child.wait_with_output().unwrap()
    })
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into()
}

/// Owns processes and files. They go when it is dropped or when this process ends, even by a kill.
pub struct Lab {
    pub dir: PathBuf,
    pki: pki::Authority,
    etcd: String,
    janitor: Mutex<Child>,
    /// By name.
    servers: Mutex<HashMap<String, Child>>,
}

impl Lab {
    pub fn new() -> Arc<Self> {
        // In memory where that is possible, since etcd waits for the disk on every write.
        let base = if Path::new("/dev/shm").is_dir() {
            "/dev/shm".into()
        } else {
            std::env::temp_dir()
        };
        Self::at(
            tempfile::Builder::new()
                .prefix("outfitter-lab-")
                .tempdir_in(base)
                .unwrap()
                .keep(),
        )
    }

    pub fn at(dir: PathBuf) -> Arc<Self> {
        std::fs::create_dir_all(&dir).unwrap();
        let mut janitor = Command::new("sh");
        janitor
            .args(["-c", include_str!("janitor.sh"), "janitor"])
            .arg(&dir)
            .process_group(0);
        let janitor = janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let etcd = format!("http://127.0.0.1:{}", free_port());
        let lab = Self {
            pki: pki::Authority::new(),
            dir,
            etcd,
            janitor: janitor.into(),
            servers: Mutex::default(),
        };
        lab.pki.write_files(&lab.dir);
        let mut etcd = Command::new(program("etcd"));
        etcd.args([
            "--data-dir=etcd",
            "--quota-backend-bytes=8000000000",
            &format!("--listen-peer-urls=http://127.0.0.1:{}", free_port()),
        ]);
        etcd.args([
            format!("--listen-client-urls={}", lab.etcd),
            format!("--advertise-client-urls={}", lab.etcd),
        ]);
        // Without this, the watch of an idle kind times out.
        lab.serve(
            "etcd",
            etcd.arg("--experimental-watch-progress-notify-interval=1s"),
        );
        Arc::new(lab)
    }

    /// Starts one cluster for each name, and waits until all are ready.
    pub fn planes<const N: usize>(self: &Arc<Self>, names: [&str; N]) -> [Plane; N] {
        self.many_planes(names.map(String::from))
            .try_into()
            .ok()
            .unwrap()
    }

    /// Starts one cluster, and waits until it is ready.
    pub fn plane_with(self: &Arc<Self>, name: &str, server: Server) -> Plane {
        let plane = Plane::start(self, name, server);
        plane.await_ready();
        plane
    }

    pub fn many_planes(self: &Arc<Self>, names: impl IntoIterator<Item = String>) -> Vec<Plane> {
        let planes: Vec<_> = names
            .into_iter()
            .map(|name| Plane::start(self, &name, Server::Usual))
            .collect();
        planes.iter().for_each(Plane::await_ready);
        planes
    }

    /// Lets the lab outlive this process, until the file `running` in its directory is removed.
    pub fn detach(self: Arc<Self>) {
        self.write("running", "");
        writeln!(self.janitor.lock().unwrap().stdin.as_ref().unwrap(), "stay").unwrap();
        std::mem::forget(self);
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.dir.join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(
            &std::fs::read(self.dir.join(format!("{name}.log"))).unwrap_or_default(),
        )
        .into()
    }

    fn spawn(&self, name: &str, command: &mut Command) -> Child {
        let log = File::create(self.dir.join(format!("{name}.log"))).unwrap();
        let group = self.janitor.lock().unwrap().id().try_into().unwrap();
        let command = command
            .current_dir(&self.dir)
            .process_group(group)
            .stdin(Stdio::null());
        command
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .spawn()
            .unwrap()
    }

    /// Starts a server, in place of any that has the name.
    fn serve(&self, name: &str, command: &mut Command) {
        self.stop_server(name);
        // The servers are most of the tests' CPU, and with this they collect garbage half as often.
        let server = self.spawn(name, command.env("GOGC", "200"));
        self.servers.lock().unwrap().insert(name.into(), server);
    }

    fn stop_server(&self, name: &str) {
        let server = self.servers.lock().unwrap().remove(name);
        if let Some(mut server) = server {
            drop(server.kill().and_then(|()| server.wait()));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        for server in self.servers.get_mut().unwrap().values_mut() {
            drop(server.kill().and_then(|()| server.wait()));
        }
        // Waiting closes its standard input, which is the signal to clean up.
        drop(self.janitor.get_mut().unwrap().wait());
    }
}
