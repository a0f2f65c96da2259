//! A program such as `git` starts helpers, which must not outlive work that is given up.

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::process::Child;

/// Dropping it before its leader has been waited for ends the whole group.
pub struct ProcessGroup {
    pub leader: Child,
    id: Option<Pid>,
}

impl ProcessGroup {
    /// A child that was not started with `process_group(0)` leads no group, and is left alone.
    pub fn led_by(leader: Child) -> Self {
        let id = (leader.id()).and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Self { leader, id }
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        let Some(id) = self.id else { return };
        // Once the leader has been waited for, its id may become another group's.
        if self.leader.id().is_some() {
            kill_process_group(id, Signal::KILL).ok();
        }
        // As the first process of its container, the daemon inherits the helpers that outlive their
        // leader. Unless it waits for them, they count against the Pod's limit on processes for good.
        let reap = move || while waitpgid(id, WaitOptions::empty()).is_ok() {};
        std::thread::Builder::new().spawn(reap).ok();
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::path::{Path, PathBuf};
    use std::process::Stdio;

    use rustix::process::{getpid, set_child_subreaper};
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::process::Command;

    use super::*;

    /// Runs a script that prints the id of its helper, and returns that one's folder in `/proc`.
    async fn start(script: &str) -> (ProcessGroup, PathBuf) {
        set_child_subreaper(Some(getpid())).unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", script])
            .stdout(Stdio::piped())
            .process_group(0);
        let mut group = ProcessGroup::led_by(command.spawn().unwrap());
        let mut lines = BufReader::new(group.leader.stdout.take().unwrap()).lines();
        let helper = Path::new("/proc").join(lines.next_line().await.unwrap().unwrap());
        (group, helper)
    }

    #[tokio::test]
    async fn the_helper_of_work_that_is_given_up_is_ended_and_leaves_no_zombie() {
        let (group, helper) = start("sleep 600 & echo $!; wait").await;
        assert!(helper.exists());
        drop(group);
        lab::eventually(|| !helper.exists());
    }

    #[tokio::test]
    async fn a_helper_that_outlives_its_leader_leaves_no_zombie() {
        let (mut group, helper) = start("sleep 1 & echo $!").await;
        group.leader.wait().await.unwrap();
        drop(group);
        lab::eventually(|| !helper.exists());
    }
}
