//! `git` starts helpers, which must not go on downloading when the fetch is given up.

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};
use tokio::process::Child;

/// A child that leads a process group. Dropping it ends the whole group.
pub struct ProcessGroup(pub Child);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        // A child that has been waited for has no id, so the group's cannot be another's by now.
        let id = self
            .0
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let Some(id) = id else { return };
        kill_process_group(id, Signal::KILL).ok();
        // As the first process of its container, the daemon inherits the helpers. Unless it waits
        // for them, they count against the Pod's limit on processes for good.
        let reap = move || while waitpgid(id, WaitOptions::empty()).is_ok() {};
        std::thread::Builder::new().spawn(reap).ok();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::path::Path;
    use std::process::Stdio;

    use rustix::process::{getpid, set_child_subreaper};
    use tokio::io::{AsyncBufReadExt, BufReader};
    use tokio::process::Command;

    use super::*;

    #[tokio::test]
    async fn a_helper_that_the_daemon_inherits_leaves_no_zombie() {
        set_child_subreaper(Some(getpid())).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 600 & echo $!; wait"]);
        let mut leader = command
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(leader.stdout.take().unwrap()).lines();
        let helper = Path::new("/proc").join(lines.next_line().await.unwrap().unwrap());
        assert!(helper.exists());

        drop(ProcessGroup(leader));
        lab::eventually(|| !helper.exists());
    }
}
