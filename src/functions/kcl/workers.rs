//! The processes that hold the KCL engine. A program can crash its process, and the engine leaks, so each is
//! replaced after a crash, a time-out or enough work.

use std::collections::HashMap;
use std::path::PathBuf;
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

use super::seccomp;

const WORKERS: usize = 3;
/// One program never holds them all, so one that hangs leaves room for the others.
const WORKERS_FOR_ONE_PROGRAM: usize = WORKERS - 1;
const TIME_LIMIT: Duration = Duration::from_secs(10);
const TIME_TO_START: Duration = Duration::from_mins(1);
const MEMORY_LIMIT_MIB: usize = 512;
const OUTPUT_LIMIT_MIB: usize = 8;
const MAX_CALLS: usize = 1000;
const RETIRE_AT_KIB: usize = 64 << 10;

pub struct Workers {
    python: PathBuf,
    modules: Option<PathBuf>,
    idle: Mutex<Vec<Worker>>,
    places: Semaphore,
    programs: Mutex<HashMap<String, Weak<Semaphore>>>,
}

struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    calls: usize,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reply {
    /// A stream of JSON documents.
    pub output: String,
    pub printed: String,
    pub error: String,
    missing: Option<String>,
}

impl Workers {
    pub fn new(python: PathBuf, modules: Option<PathBuf>) -> Self {
        Self {
            python,
            modules,
            idle: Mutex::default(),
            places: Semaphore::new(WORKERS),
            programs: Mutex::default(),
        }
    }

    /// `program` names the code, whatever its input. An `Err` is the worker's failure, and not the engine's answer.
    pub async fn evaluate(&self, program: String, request: &Value) -> Result<Reply, String> {
        let share = self.share_of(program);
        let _permits = (share.acquire().await, self.places.acquire().await);
        let mut worker = self.take().await?;
        let late = |_| format!("the program is past the limit of {TIME_LIMIT:?}");
        let Some(reply) = timeout(TIME_LIMIT, worker.ask(request))
            .await
            .map_err(late)??
        else {
            let causes =
                format!("endless recursion, or more than {MEMORY_LIMIT_MIB} MiB of memory");
            return Err(format!(
                "the program crashed the KCL engine; the usual causes are {causes}"
            ));
        };
        worker.calls += 1;
        if worker.calls < MAX_CALLS && worker.peak_kib().is_none_or(|peak| peak < RETIRE_AT_KIB) {
            self.idle.lock().push(worker);
        }
        Ok(reply)
    }

    pub async fn warm_up(&self) -> Result<(), String> {
        let _permit = self.places.acquire().await;
        self.take()
            .await
            .map(|worker| self.idle.lock().push(worker))
    }

    fn share_of(&self, program: String) -> Arc<Semaphore> {
        let mut programs = self.programs.lock();
        programs.retain(|_, share| share.strong_count() > 0);
        let share = programs
            .get(&program)
            .and_then(Weak::upgrade)
            .unwrap_or_else(|| Semaphore::new(WORKERS_FOR_ONE_PROGRAM).into());
        programs.insert(program, Arc::downgrade(&share));
        share
    }

    async fn take(&self) -> Result<Worker, String> {
        let is_alive =
            |mut worker: Worker| matches!(worker.process.try_wait(), Ok(None)).then_some(worker);
        let idle = std::iter::from_fn(|| self.idle.lock().pop()).find_map(is_alive);
        match idle {
            Some(worker) => Ok(worker),
            None => timeout(TIME_TO_START, self.start())
                .await
                .map_err(|_| "the KCL engine does not start")?,
        }
    }

    async fn start(&self) -> Result<Worker, String> {
        let missing = |cause: &dyn std::fmt::Display| {
            let advice = "run `make kcl`, use the image that has it, or name a Python with kcl-lib in --kcl-python";
            format!(
                "the KCL engine is not installed ({}: {cause}); {advice}",
                self.python.display()
            )
        };
        let unconfined = |cause: &str| {
            format!("no program is evaluated, since the KCL engine cannot be confined: {cause}")
        };
        let (memory, seconds) = (MEMORY_LIMIT_MIB << 20, 2 * TIME_LIMIT.as_secs());
        let filter = seccomp::filter().map_err(|cause| unconfined(&cause))?;
        let setup = json!({"modules": self.modules.as_ref().map(|it| it.to_string_lossy()), "memory": memory, "seconds": seconds, "filter": filter});

        let mut command = Command::new(&self.python);
        command
            .args(["-I", "-B", "-c", include_str!("worker.py")])
            .env_clear()
            .kill_on_drop(true);
        command.current_dir(self.modules.as_deref().unwrap_or("/".as_ref()));
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn();
        let mut process = spawned.map_err(|error| missing(&error))?;
        let (requests, replies) = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .ok_or("the worker has no pipes")?;
        let mut worker = Worker {
            process,
            requests,
            replies: BufReader::new(replies),
            calls: 0,
        };
        match worker.ask(&setup).await.ok().flatten() {
            None => Err(missing(&"it is no Python 3.10 or later")),
            Some(Reply {
                missing: Some(cause),
                ..
            }) => Err(missing(&cause)),
            Some(Reply { error, .. }) if !error.is_empty() => Err(unconfined(&error)),
            Some(_) => Ok(worker),
        }
    }
}

impl Worker {
    /// The worker cannot say this itself: its `ru_maxrss` starts at the daemon's peak.
    fn peak_kib(&self) -> Option<usize> {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.process.id()?)).ok()?;
        status
            .split_once("VmHWM:")?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    }

    /// `None` if the process has ended.
    async fn ask(&mut self, request: &Value) -> Result<Option<Reply>, String> {
        let (limit, mut line) = (OUTPUT_LIMIT_MIB << 20, Vec::new());
        let exchange = async {
            self.requests
                .write_all(format!("{request}\n").as_bytes())
                .await?;
            (&mut self.replies)
                .take(limit as u64)
                .read_until(b'\n', &mut line)
                .await
        };
        if exchange.await.is_ok_and(|length| length == limit) {
            return Err(format!(
                "the program's output is past the limit of {OUTPUT_LIMIT_MIB} MiB"
            ));
        }
        Ok(serde_json::from_slice(&line).ok())
    }
}
