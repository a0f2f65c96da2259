//! The processes that hold the KCL engine.
//!
//! A program can crash its process, and the engine leaks memory. So a worker is replaced after a
//! crash, a time-out or enough work. Dropping a worker kills its process.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::seccomp::{self, SeccompError};

const WORKERS: usize = 3;
/// One program never holds all workers, so a program that hangs leaves room for the others.
const WORKERS_FOR_ONE_PROGRAM: usize = WORKERS - 1;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const TIME_TO_START: Duration = Duration::from_mins(1);
const MEMORY_LIMIT_MIB: usize = 512;
const OUTPUT_LIMIT_MIB: usize = 8;
/// A worker is replaced after this many calls.
const MAX_CALLS: usize = 1000;
/// A worker is replaced once its resident memory has reached this size.
const MAX_PEAK_KIB: usize = 64 << 10;

const UNCONFINED: &str = "no program is evaluated, since the KCL engine cannot be confined";

/// Why a worker gave no reply. An error in a program is a reply: see [`WorkerReply::error`].
#[derive(Debug, thiserror::Error)]
pub enum WorkerError {
    #[error(
        "the KCL engine is not installed ({}: {cause}); run `make kcl`, use the image that has \
         it, or name a Python with kcl-lib in --kcl-python",
        .python.display()
    )]
    NotInstalled {
        python: PathBuf,
        cause: MissingEngine,
    },
    #[error("{UNCONFINED}: {0}")]
    NoSeccompFilter(SeccompError),
    /// The worker could not confine itself, and has said why.
    #[error("{UNCONFINED}: {report}")]
    Unconfined { report: String },
    #[error("the worker has no pipes")]
    NoPipes,
    #[error("the KCL engine does not start")]
    StartTimedOut,
    #[error("the program is past the limit of {TIME_LIMIT:?}")]
    TimedOut,
    #[error("the program's output is past the limit of {OUTPUT_LIMIT_MIB} MiB")]
    OutputTooLarge,
    #[error(
        "the program crashed the KCL engine; the usual causes are endless recursion, or more \
         than {MEMORY_LIMIT_MIB} MiB of memory"
    )]
    Crashed,
}

/// How it showed that a Python does not have the KCL engine.
#[derive(Debug, thiserror::Error)]
pub enum MissingEngine {
    #[error("{0}")]
    Spawn(std::io::Error),
    #[error("it is no Python 3.10 or later")]
    NoReply,
    #[error("{import_error}")]
    NoLibrary { import_error: String },
}

/// One line from `worker.py`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WorkerReply {
    /// A stream of JSON documents.
    pub output: String,
    /// What the program passed to `print`.
    pub printed: String,
    /// The engine's report on a program that failed, or why the worker could not confine itself.
    /// Empty on success.
    pub error: String,
    /// Why Python cannot import kcl-lib. Only a worker's first reply can have this.
    #[serde(rename = "missing")]
    import_error: Option<String>,
}

pub struct WorkerPool {
    python: PathBuf,
    modules: Option<PathBuf>,
    idle: Mutex<Vec<KclWorker>>,
    /// Limits the workers that are busy at once.
    slots: Semaphore,
    /// Limits the workers that one program holds, by the digest of its source.
    slots_by_program: Mutex<HashMap<String, Weak<Semaphore>>>,
}

impl WorkerPool {
    pub fn new(python: PathBuf, modules: Option<PathBuf>) -> Self {
        Self {
            python,
            modules,
            idle: Mutex::default(),
            slots: Semaphore::new(WORKERS),
            slots_by_program: Mutex::default(),
        }
    }

    /// Has a worker evaluate the request. `source_digest` identifies the program, whatever its
    /// input.
    pub async fn evaluate(
        &self,
        source_digest: String,
        request: &Value,
    ) -> Result<WorkerReply, WorkerError> {
        let program_slots = self.slots_of(source_digest);
        let _program_slot = program_slots.acquire().await;
        let _slot = self.slots.acquire().await;
        let mut worker = self.take_or_start().await?;
        let Ok(reply) = timeout(TIME_LIMIT, worker.ask(request)).await else {
            return Err(WorkerError::TimedOut);
        };
        let reply = reply?;
        worker.calls += 1;
        if worker.is_reusable() {
            self.idle.lock().push(worker);
        }
        Ok(reply)
    }

    /// Makes sure that a worker is running.
    pub async fn warm_up(&self) -> Result<(), WorkerError> {
        let _slot = self.slots.acquire().await;
        let worker = self.take_or_start().await?;
        self.idle.lock().push(worker);
        Ok(())
    }

    fn slots_of(&self, source_digest: String) -> Arc<Semaphore> {
        let mut by_program = self.slots_by_program.lock();
        by_program.retain(|_, slots| slots.strong_count() > 0);
        if let Some(slots) = by_program.get(&source_digest).and_then(Weak::upgrade) {
            return slots;
        }
        let slots = Arc::new(Semaphore::new(WORKERS_FOR_ONE_PROGRAM));
        by_program.insert(source_digest, Arc::downgrade(&slots));
        slots
    }

    async fn take_or_start(&self) -> Result<KclWorker, WorkerError> {
        if let Some(worker) = self.take_idle() {
            return Ok(worker);
        }
        let started = timeout(TIME_TO_START, self.start()).await;
        started.unwrap_or(Err(WorkerError::StartTimedOut))
    }

    /// An idle worker whose process still runs, if there is one.
    fn take_idle(&self) -> Option<KclWorker> {
        loop {
            let mut worker = self.idle.lock().pop()?;
            if matches!(worker.process.try_wait(), Ok(None)) {
                return Some(worker);
            }
        }
    }

    /// Starts a process, and waits until it has loaded the engine and confined itself.
    async fn start(&self) -> Result<KclWorker, WorkerError> {
        let filter = seccomp::filter().map_err(WorkerError::NoSeccompFilter)?;
        let setup = json!({
            "modules": self.modules.as_deref().map(Path::to_string_lossy),
            "memory": MEMORY_LIMIT_MIB << 20,
            "seconds": 2 * TIME_LIMIT.as_secs(),
            "filter": filter,
        });
        let mut worker = self.spawn()?;
        let Ok(reply) = worker.ask(&setup).await else {
            return Err(self.not_installed(MissingEngine::NoReply));
        };
        if let Some(import_error) = reply.import_error {
            return Err(self.not_installed(MissingEngine::NoLibrary { import_error }));
        }
        if !reply.error.is_empty() {
            return Err(WorkerError::Unconfined {
                report: reply.error,
            });
        }
        Ok(worker)
    }

    fn spawn(&self) -> Result<KclWorker, WorkerError> {
        let mut process = Command::new(&self.python)
            .args(["-I", "-B", "-c", include_str!("worker.py")])
            .env_clear()
            .kill_on_drop(true)
            .current_dir(self.modules.as_deref().unwrap_or(Path::new("/")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| self.not_installed(MissingEngine::Spawn(error)))?;
        let requests = process.stdin.take().ok_or(WorkerError::NoPipes)?;
        let replies = process.stdout.take().ok_or(WorkerError::NoPipes)?;
        Ok(KclWorker {
            process,
            requests,
            replies: BufReader::new(replies),
            calls: 0,
        })
    }

    fn not_installed(&self, cause: MissingEngine) -> WorkerError {
        WorkerError::NotInstalled {
            python: self.python.clone(),
            cause,
        }
    }
}

struct KclWorker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    calls: usize,
}

impl KclWorker {
    fn is_reusable(&self) -> bool {
        self.calls < MAX_CALLS && self.peak_kib().is_none_or(|peak| peak < MAX_PEAK_KIB)
    }

    /// The process's peak resident memory, or `None` if `/proc` does not tell.
    ///
    /// The worker cannot report this itself, because its `ru_maxrss` starts at the daemon's peak.
    fn peak_kib(&self) -> Option<usize> {
        let path = format!("/proc/{}/status", self.process.id()?);
        let status = std::fs::read_to_string(path).ok()?;
        let (_, after_label) = status.split_once("VmHWM:")?;
        after_label.split_whitespace().next()?.parse().ok()
    }

    /// Sends one line of JSON, and reads one.
    async fn ask(&mut self, request: &Value) -> Result<WorkerReply, WorkerError> {
        let limit = OUTPUT_LIMIT_MIB << 20;
        let mut line = Vec::new();
        let exchange = async {
            self.requests
                .write_all(format!("{request}\n").as_bytes())
                .await?;
            let mut replies = (&mut self.replies).take(limit as u64);
            replies.read_until(b'\n', &mut line).await
        };
        if exchange.await.is_ok_and(|length| length == limit) {
            return Err(WorkerError::OutputTooLarge);
        }
        // If the process has ended, the line is empty or cut short.
        serde_json::from_slice(&line).map_err(|_| WorkerError::Crashed)
    }
}
