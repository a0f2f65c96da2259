//! The product, run as a user runs it.

use std::ops::{Deref, DerefMut};
use std::process::{Command, Output};
use std::sync::Arc;

use serde_json::Value;

use super::{Lab, Plane, Process, eventually, free_port};

/// The binary that Cargo built for this test or benchmark, unless `OUTFITTER` names another.
pub fn binary() -> std::ffi::OsString {
    let named = ["OUTFITTER", "CARGO_BIN_EXE_outfitter"]
        .into_iter()
        .find_map(std::env::var_os);
    named.unwrap_or_else(|| {
        // Started without Cargo, from `target/<profile>/deps` or `target/<profile>/examples`.
        let this_program = std::env::current_exe().unwrap();
        let profile = this_program.ancestors().nth(2).unwrap();
        profile.join("outfitter").into()
    })
}

/// A command for the [`binary`], which can reach no cloud.
pub fn outfitter() -> Command {
    let mut command = Command::new(binary());
    keep_from_clouds(&mut command);
    command
}

pub fn cli(arguments: &[&str]) -> Output {
    outfitter().args(arguments).output().unwrap()
}

/// Takes away the cloud credentials that it would inherit, and leads every metadata server and token
/// service to a closed port of loopback. What the command sets itself stays.
fn keep_from_clouds(command: &mut Command) {
    const PREFIXES: [&str; 5] = ["AWS_", "AZURE_", "AAD_", "GOOGLE_", "GCE_"];
    let own: Vec<_> = command.get_envs().map(|it| it.0.to_owned()).collect();
    for (name, _) in std::env::vars_os().filter(|it| !own.contains(&it.0)) {
        if PREFIXES
            .iter()
            .any(|it| name.to_string_lossy().starts_with(it))
        {
            command.env_remove(name);
        }
    }
    let overrides = [
        ("GCE_METADATA_HOST", "127.0.0.1:1"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
        ("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1"),
        ("AWS_ENDPOINT_URL_STS", "https://127.0.0.1:1"),
        ("AZURE_AUTHORITY_HOST", "https://127.0.0.1:1"),
        ("OUTFITTER_UPBOUND_AUTH_URL", "https://127.0.0.1:1"),
    ];
    command.envs(
        overrides
            .into_iter()
            .filter(|it| !own.contains(&it.0.into())),
    );
}

pub struct Daemon {
    pub metrics_port: u16,
    pub health_port: u16,
    process: Process,
}

impl Daemon {
    /// Starts a daemon whose requests to the hub are audited as `user`'s, and waits until it is
    /// ready.
    pub fn start(hub: &Plane, user: &str, flags: &[&str]) -> Self {
        Self::spawn(&hub.lab, &hub.kubeconfig(user), flags).ready()
    }

    /// Like [`Self::start`], with shorter timers, as in `prune-quiet=500ms,lease=3s`.
    pub fn start_with_timings(hub: &Plane, user: &str, flags: &[&str], timings: &str) -> Self {
        let environment = [("OUTFITTER_TEST_TIMINGS", timings.into())];
        Self::start_with_environment(hub, user, flags, &environment)
    }

    pub fn start_with_environment(
        hub: &Plane,
        user: &str,
        flags: &[&str],
        environment: &[(&str, String)],
    ) -> Self {
        let mut command = Self::command(&hub.lab, &hub.kubeconfig(user), flags);
        command.envs(environment.iter().cloned());
        Self::launch(&hub.lab, command).ready()
    }

    #[must_use]
    pub fn ready(mut self) -> Self {
        eventually(|| {
            assert!(!self.has_exited(), "the daemon exited");
            self.probe("/readyz") == Some(200)
        });
        self
    }

    /// Starts a daemon, and does not wait for it.
    pub fn spawn(lab: &Arc<Lab>, kubeconfig: &Value, flags: &[&str]) -> Self {
        Self::launch(lab, Self::command(lab, kubeconfig, flags))
    }

    /// A command to [`launch`](Self::launch). The lab's directory comes first on its `PATH`, for
    /// credential plugins, and `LAB_KUBECONFIG` has its kubeconfig.
    pub fn command(lab: &Lab, kubeconfig: &Value, flags: &[&str]) -> Command {
        let path = lab.write(
            &format!("daemon-{:x}.kubeconfig", fastrand::u64(..)),
            &kubeconfig.to_string(),
        );
        let mut command = Command::new(binary());
        command.arg("run").arg("--kubeconfig").arg(path).args(flags);
        command.env(
            "PATH",
            format!("{}:{}", lab.dir.display(), std::env::var("PATH").unwrap()),
        );
        command.env("LAB_KUBECONFIG", kubeconfig.to_string());
        command
            .env_remove("HTTPS_PROXY")
            .env_remove("https_proxy")
            .env_remove("NO_PROXY")
            .env_remove("no_proxy");
        command
    }

    /// Starts a command that becomes a daemon, with its endpoints on loopback.
    pub fn launch(lab: &Arc<Lab>, mut command: Command) -> Self {
        keep_from_clouds(&mut command);
        let metrics_port = free_port();
        let health_port = free_port();
        let name = format!("outfitter-{metrics_port}");
        command.env(
            "OUTFITTER_METRICS_BIND_ADDRESS",
            format!("127.0.0.1:{metrics_port}"),
        );
        command.env(
            "OUTFITTER_HEALTH_PROBE_BIND_ADDRESS",
            format!("127.0.0.1:{health_port}"),
        );
        Self {
            metrics_port,
            health_port,
            process: Process::spawn(lab, name, &mut command),
        }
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
        self.metrics()
            .lines()
            .filter(|line| line.starts_with(prefix))
            .map(value)
            .sum()
    }
}

impl From<Daemon> for Process {
    fn from(daemon: Daemon) -> Self {
        daemon.process
    }
}

impl Deref for Daemon {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Daemon {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}

pub(super) fn fetch(port: u16, path: &str) -> Option<(u16, String)> {
    let agent: ureq::Agent = ureq::Agent::config_builder()
        .proxy(None)
        .http_status_as_error(false)
        .build()
        .into();
    let mut reply = agent
        .get(format!("http://127.0.0.1:{port}{path}"))
        .call()
        .ok()?;
    Some((
        reply.status().as_u16(),
        reply.body_mut().read_to_string().ok()?,
    ))
}
