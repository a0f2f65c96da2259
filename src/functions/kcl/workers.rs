//! The processes that hold the KCL engine. A program can crash its process, and the engine leaks
//! memory.

use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;
use tokio::process::Command;

use crate::runtime::processes::seccomp::{self, Profile, SeccompError};
use crate::runtime::processes::{Engine, NoReply, PoolLimits, Worker};

pub const POOL_LIMITS: PoolLimits = PoolLimits {
    workers: 3,
    time: Duration::from_secs(10),
    peak_kib: 64 << 10,
    idle_time: None,
};
const MEMORY_LIMIT_MIB: usize = 512;
const OUTPUT_LIMIT_MIB: usize = 8;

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
    #[error("the KCL engine does not start")]
    StartTimedOut,
    #[error("the program is past the limit of {:?}", POOL_LIMITS.time)]
    TimedOut,
    #[error("the program's output is past the limit of {OUTPUT_LIMIT_MIB} MiB")]
    OutputTooLarge,
    #[error(
        "the program crashed the KCL engine; the usual causes are endless recursion, or more \
         than {MEMORY_LIMIT_MIB} MiB of memory"
    )]
    Crashed,
}

impl From<NoReply> for WorkerError {
    fn from(cause: NoReply) -> Self {
        match cause {
            NoReply::StartTimedOut => Self::StartTimedOut,
            NoReply::TimedOut => Self::TimedOut,
            NoReply::TooLarge => Self::OutputTooLarge,
            NoReply::Crashed | NoReply::Killed | NoReply::Malformed => Self::Crashed,
        }
    }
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

pub struct KclEngine {
    pub python: PathBuf,
    /// Where a relative path in a program begins.
    pub directory: PathBuf,
    /// The only directories from which programs may read.
    pub readable: Vec<PathBuf>,
}

impl Engine for KclEngine {
    type Error = WorkerError;

    async fn start(&self) -> Result<Worker, WorkerError> {
        let filter = seccomp::filter(Profile::Python).map_err(WorkerError::NoSeccompFilter)?;
        let setup = json!({
            "readable": self.readable.iter().map(|it| it.to_string_lossy()).collect::<Vec<_>>(),
            "memory": MEMORY_LIMIT_MIB << 20,
            "seconds": 2 * POOL_LIMITS.time.as_secs(),
            "filter": filter,
        });
        let mut worker = self.spawn()?;
        let Ok(reply) = worker.ask::<WorkerReply>(&setup).await else {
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
}

impl KclEngine {
    fn spawn(&self) -> Result<Worker, WorkerError> {
        let mut command = Command::new(&self.python);
        command
            .args(["-I", "-B", "-c", include_str!("worker.py")])
            .env_clear()
            .current_dir(&self.directory);
        Worker::spawn(&mut command, OUTPUT_LIMIT_MIB << 20)
            .map_err(|error| self.not_installed(MissingEngine::Spawn(error)))
    }

    fn not_installed(&self, cause: MissingEngine) -> WorkerError {
        WorkerError::NotInstalled {
            python: self.python.clone(),
            cause,
        }
    }
}
