//! One process, which reads a line of JSON and answers with one.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::Stdio;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

const SIGKILL: i32 = 9;

/// Why a call has no reply. Each engine has its own words for these.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoReply {
    StartTimedOut,
    TimedOut,
    TooLarge,
    Crashed,
    /// Something else has ended the process, such as a kernel that is short of memory.
    Killed,
    /// The request cannot be written as JSON, or the reply is not of the expected type.
    Malformed,
}

/// Dropping a worker kills its process.
pub struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    reply_limit: usize,
}

impl Worker {
    /// The standard error is discarded, since the report of a crash can hold secret values.
    pub fn spawn(command: &mut Command, reply_limit: usize) -> io::Result<Self> {
        let mut process = command
            .kill_on_drop(true)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()?;
        let requests = process.stdin.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let replies = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Self {
            process,
            requests,
            replies: BufReader::new(replies),
            reply_limit,
        })
    }

    /// The id of the process, or `None` once it has ended.
    pub fn id(&self) -> Option<u32> {
        self.process.id()
    }

    pub(super) fn is_running(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    /// The process's peak resident memory, or `None` if `/proc` does not tell.
    ///
    /// The worker cannot report this itself, because its `ru_maxrss` starts at the daemon's peak.
    pub(super) fn peak_kib(&self) -> Option<usize> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()?)).ok()?;
        let (_, after_label) = status.split_once("VmHWM:")?;
        after_label.split_whitespace().next()?.parse().ok()
    }

    /// Sends one line of JSON, and reads one. The caller sets the time limit.
    pub async fn ask<Reply: DeserializeOwned>(
        &mut self,
        request: &impl Serialize,
    ) -> Result<Reply, NoReply> {
        let request = serde_json::to_vec(request).map_err(|_| NoReply::Malformed)?;
        let line = self.exchange(request).await.unwrap_or_default();
        if line.ends_with(b"\n") {
            return serde_json::from_slice(&line).map_err(|_| NoReply::Malformed);
        }
        if line.len() == self.reply_limit {
            return Err(NoReply::TooLarge);
        }
        match self.process.wait().await {
            Ok(status) if status.signal() == Some(SIGKILL) => Err(NoReply::Killed),
            _ => Err(NoReply::Crashed),
        }
    }

    /// If the process ends meanwhile, the line is empty or cut short.
    async fn exchange(&mut self, mut request: Vec<u8>) -> io::Result<Vec<u8>> {
        request.push(b'\n');
        self.requests.write_all(&request).await?;
        drop(request);
        let mut line = Vec::new();
        let mut replies = (&mut self.replies).take(self.reply_limit as u64);
        replies.read_until(b'\n', &mut line).await?;
        Ok(line)
    }
}
