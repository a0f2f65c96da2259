//! The product, run as a user runs it.

use std::process::{Child, Command, ExitStatus, Output};
use std::sync::Arc;

use serde_json::Value;

use super::{Lab, Plane, eventually, free_port};

/// The binary that Cargo built for this test or benchmark, unless `OUTFITTER` names another.
fn command() -> Command {
    let built = option_env!("CARGO_BIN_EXE_outfitter").map(Into::into);
    Command::new(std::env::var_os("OUTFITTER").or(built).unwrap())
}

pub fn cli(arguments: &[&str]) -> Output {
    command().args(arguments).output().unwrap()
}

/// Killed when dropped. Its log is printed if a test is failing.
pub struct Daemon {
    pub metrics_port: u16,
    pub health_port: u16,
    name: String,
    lab: Arc<Lab>,
    process: Child,
}

impl Daemon {
    /// Starts a daemon whose requests to the hub are audited as `user`'s, and waits until it is ready.
    pub fn start(hub: &Plane, user: &str, flags: &[&str]) -> Self {
        let mut daemon = Self::spawn(&hub.lab, &hub.kubeconfig(user), flags);
        eventually(|| {
            assert!(daemon.process.try_wait().unwrap().is_none(), "the daemon exited");
            daemon.probe("/readyz") == Some(200)
        });
        daemon
    }

    /// The lab's directory comes first on its `PATH`, for credential plugins, and `LAB_KUBECONFIG` has its kubeconfig.
    pub fn spawn(lab: &Arc<Lab>, kubeconfig: &Value, flags: &[&str]) -> Self {
        let (metrics_port, health_port) = (free_port(), free_port());
        let name = format!("outfitter-{metrics_port}");
        let mut command = command();
        command.arg("run").arg("--kubeconfig").arg(lab.write(&format!("{name}.kubeconfig"), &kubeconfig.to_string()));
        command.arg(format!("--metrics-bind-address=127.0.0.1:{metrics_port}"));
        command.arg(format!("--health-probe-bind-address=127.0.0.1:{health_port}")).args(flags);
        command.env("PATH", format!("{}:{}", lab.dir.display(), std::env::var("PATH").unwrap()));
        command.env("LAB_KUBECONFIG", kubeconfig.to_string());
        command.env_remove("HTTPS_PROXY").env_remove("https_proxy").env_remove("NO_PROXY").env_remove("no_proxy");
        Self { metrics_port, health_port, process: lab.spawn(&name, &mut command), name, lab: Arc::clone(lab) }
    }

    pub fn probe(&self, path: &str) -> Option<u16> {
        fetch(self.health_port, path).map(|(code, _)| code)
    }

    pub fn metrics(&self) -> String {
        fetch(self.metrics_port, "/metrics").unwrap().1
    }

    /// The sum of the series that start with `prefix`.
    pub fn metric(&self, prefix: &str) -> f64 {
        let value = |line: &str| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap();
        self.metrics().lines().filter(|line| line.starts_with(prefix)).map(value).sum()
    }

    pub fn log(&self) -> String {
        self.lab.log(&self.name)
    }

    pub fn log_file(&self) -> std::path::PathBuf {
        self.lab.dir.join(format!("{}.log", self.name))
    }

    /// The most memory that it has had resident. Only Linux says.
    pub fn peak_memory(&self) -> String {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id())).unwrap_or_default();
        let kib = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next()?.parse::<u64>().ok());
        kib.map_or("unknown".into(), |kib| format!("{} MiB", kib / 1024))
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        Command::new("sh").args(["-c", "kill -s TERM $0", &self.process.id().to_string()]).status().unwrap();
        self.process.wait().unwrap()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop(self.process.kill().and_then(|()| self.process.wait()));
        if std::thread::panicking() {
            let log = self.log();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(6000))..]);
        }
    }
}

fn fetch(port: u16, path: &str) -> Option<(u16, String)> {
    let agent: ureq::Agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into();
    let mut reply = agent.get(format!("http://127.0.0.1:{port}{path}")).call().ok()?;
    Some((reply.status().as_u16(), reply.body_mut().read_to_string().ok()?))
}
