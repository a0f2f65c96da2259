//! Finds the renderer, starts it, and has it confine itself.

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::json;
use tokio::process::Command;

use super::RenderError;
use super::protocol::{self, Reply};
use crate::runtime::processes::seccomp::{self, Profile};
use crate::runtime::processes::{
    Engine, PoolLimits, Worker, absolute_program, find_on_path, in_user_cache,
};

pub const PROGRAM_NAME: &str = "outfitter-render";
pub const MEMORY_LIMIT_MIB: usize = 768;
/// The renderer checks this limit itself.
pub const OUTPUT_LIMIT_MIB: usize = 16;
/// A reply is larger than the output, since JSON escapes quotes and line breaks.
const REPLY_LIMIT: usize = (3 * OUTPUT_LIMIT_MIB) << 20;

pub const POOL_LIMITS: PoolLimits = PoolLimits {
    workers: 2,
    time: Duration::from_secs(30),
    peak_kib: 256 << 10,
    idle_time: Some(Duration::from_secs(3)),
};

pub struct Program {
    /// The path that the user gave.
    named: Option<PathBuf>,
}

impl Program {
    pub fn new(named: Option<PathBuf>) -> Self {
        Self { named }
    }

    fn find(&self) -> Option<PathBuf> {
        let beside = || Some(std::env::current_exe().ok()?.with_file_name(PROGRAM_NAME));
        let cached = || Some(in_user_cache("renderer").join(PROGRAM_NAME));
        let found = (self.named.clone())
            .or_else(|| beside().filter(|path| path.is_file()))
            .or_else(|| cached().filter(|path| path.is_file()))
            .or_else(|| find_on_path(Path::new(PROGRAM_NAME)));
        found.map(absolute_program)
    }
}

impl Engine for Program {
    type Error = RenderError;

    async fn start(&self) -> Result<Worker, RenderError> {
        let program = self.find().ok_or(RenderError::NotInstalled)?;
        let does_not_start = |cause: &str| RenderError::DoesNotStart {
            program: program.clone(),
            cause: cause.to_owned(),
        };
        let mut command = Command::new(&program);
        // Go would start a thread for each CPU of the node, and give dates in the node's zone.
        let environment = [("GOMAXPROCS", "2"), ("TZ", "UTC")];
        command.env_clear().envs(environment).current_dir("/");
        let mut worker = Worker::spawn(&mut command, REPLY_LIMIT)
            .map_err(|error| does_not_start(&error.to_string()))?;
        let process_id = worker.id().ok_or_else(|| does_not_start("it has ended"))?;
        let filter = seccomp::filter(Profile::Go { process_id })
            .map_err(|error| RenderError::Unconfined(error.to_string()))?;
        let setup = json!({
            "memory": MEMORY_LIMIT_MIB << 20,
            "seconds": 2 * POOL_LIMITS.time.as_secs(),
            "filter": filter,
        });
        match worker.ask::<Reply<u32>>(&setup).await {
            Ok(Reply::Result(protocol::VERSION)) => Ok(worker),
            Ok(Reply::Result(_)) => Err(RenderError::OtherVersion),
            Ok(Reply::Error(report)) => Err(RenderError::Unconfined(report)),
            Err(_) => Err(does_not_start("it does not answer as a renderer does")),
        }
    }
}
