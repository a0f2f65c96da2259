//! A program that a test starts and ends, and what it costs. Only Linux says that.

use std::path::Path;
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
        let peak = |status: String| number_in(&status, "VmHWM:");
        f64::from(self.read_family("status").filter_map(peak).sum::<u32>()) / 1024.0
    }

    /// In user and kernel mode together, and with that of the processes that it has started.
    pub fn cpu(&self) -> Duration {
        let ticks = |stat: String| -> u32 {
            let fields = stat.rsplit(") ").next().unwrap().split(' ');
            let times = fields.skip(11).take(4);
            times.map(|it| it.parse::<u32>().unwrap()).sum()
        };
        Duration::from_millis(10) * self.read_family("stat").map(ticks).sum::<u32>()
    }

    /// A file of `/proc`, for this process and for each child of it.
    fn read_family(&self, file: &str) -> impl Iterator<Item = String> {
        let read = |folder: &Path, file: &str| std::fs::read_to_string(folder.join(file)).ok();
        let is_family = |status: String| {
            let has_id = |name| number_in(&status, name) == Some(self.child.id());
            has_id("\nPid:") || has_id("\nPPid:")
        };
        let folders = std::fs::read_dir("/proc").unwrap().flatten();
        (folders.map(|entry| entry.path()))
            .filter(move |folder| read(folder, "status").is_some_and(is_family))
            .filter_map(move |folder| read(&folder, file))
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

/// The number that follows `name` in a process's status.
fn number_in(status: &str, name: &str) -> Option<u32> {
    let rest = status.split(name).nth(1)?;
    rest.split_whitespace().next()?.parse().ok()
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
