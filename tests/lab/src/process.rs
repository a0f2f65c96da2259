//! A program that a test starts and ends, and what it costs. Only Linux says that.

use std::process::{Child, Command, ExitStatus};
use std::sync::Arc;
use std::time::Duration;

use super::Lab;

/// Killed when dropped. Its log is printed if a test is failing.
pub struct Process {
    name: String,
    lab: Arc<Lab>,
    child: Child,
}

impl Process {
    pub fn spawn(lab: &Arc<Lab>, name: String, command: &mut Command) -> Self {
        Self {
            child: lab.spawn(&name, command),
            name,
            lab: Arc::clone(lab),
        }
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn log(&self) -> String {
        self.lab.log(&self.name)
    }

    pub fn log_file(&self) -> std::path::PathBuf {
        self.lab.dir.join(format!("{}.log", self.name))
    }

    /// The most MiB that it has had resident, plus those of each process that it has running.
    pub fn peak_memory(&self) -> f64 {
        let field = |status: &str, name: &str| {
            status
                .split(name)
                .nth(1)?
                .split_whitespace()
                .next()?
                .parse::<u32>()
                .ok()
        };
        let statuses = std::fs::read_dir("/proc").unwrap().flatten();
        let statuses =
            statuses.filter_map(|entry| std::fs::read_to_string(entry.path().join("status")).ok());
        let ours = statuses.filter(|it| {
            ["\nPid:", "\nPPid:"]
                .iter()
                .any(|name| field(it, name) == Some(self.child.id()))
        });
        f64::from(ours.filter_map(|it| field(&it, "VmHWM:")).sum::<u32>()) / 1024.0
    }

    /// In user and kernel mode together.
    pub fn cpu(&self) -> Duration {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        let ticks = stat
            .rsplit(") ")
            .next()
            .unwrap()
            .split(' ')
            .skip(11)
            .take(2);
        Duration::from_millis(10) * ticks.map(|it| it.parse::<u32>().unwrap()).sum::<u32>()
    }

    pub fn signal(&self, name: &str) {
        Command::new("sh")
            .args(["-c", "kill -s $0 $1", name, &self.child.id().to_string()])
            .status()
            .unwrap();
    }

    /// Sends SIGTERM and waits.
    pub fn stop(&mut self) -> ExitStatus {
        if !self.has_exited() {
            self.signal("TERM");
        }
        self.child.wait().unwrap()
    }

    pub fn kill(&mut self) {
        drop(self.child.kill().and_then(|()| self.child.wait()));
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(6000))..]
            );
        }
    }
}
