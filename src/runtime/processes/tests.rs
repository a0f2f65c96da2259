use std::time::Duration;

use futures::future::join_all;
use tokio::process::Command;

use super::*;
use crate::runtime::Priority;

/// Runs each request as a line of shell, and then answers with the id of its process.
struct Shell;

impl Engine for Shell {
    type Error = NoReply;

    async fn start(&self) -> Result<Worker, NoReply> {
        let script = r#"while read -r line; do eval eval "$line"; echo $$; done"#;
        Ok(Worker::spawn(Command::new("sh").args(["-c", script]), 100).unwrap())
    }
}

const LIMITS: PoolLimits = PoolLimits {
    workers: 2,
    time: Duration::from_mins(2),
    peak_kib: usize::MAX,
    idle_time: None,
};
const HANG: &str = "read -r more";

async fn run(pool: &Pool<Shell>, line: &str) -> Result<u32, NoReply> {
    pool.ask(line, &line, Priority::Normal).await
}

#[tokio::test]
async fn a_worker_is_reused_until_it_fails() {
    let pool = Pool::new(Shell, LIMITS);
    for (line, cause) in [
        ("exit 2", NoReply::Crashed),
        ("kill -9 $$", NoReply::Killed),
        ("printf %0100d 0", NoReply::TooLarge),
        ("echo words", NoReply::Malformed),
    ] {
        let first = run(&pool, ":").await.unwrap();
        assert_eq!(run(&pool, ":").await, Ok(first));
        assert_eq!(run(&pool, line).await, Err(cause));
        assert_ne!(run(&pool, ":").await.unwrap(), first);
    }
}

#[tokio::test]
async fn a_call_that_hangs_is_ended() {
    let time = Duration::from_millis(10);
    let pool = Pool::new(Shell, PoolLimits { time, ..LIMITS });
    assert_eq!(run(&pool, HANG).await, Err(NoReply::TimedOut));
}

#[tokio::test]
async fn a_program_that_hangs_leaves_a_worker_to_the_others() {
    let pool = Pool::new(Shell, LIMITS);
    tokio::select! {
        biased;
        _ = join_all([HANG; 3].map(|line| run(&pool, line))) => panic!("nothing hangs"),
        other = run(&pool, ":") => assert!(other.is_ok()),
    }
}

#[tokio::test]
async fn many_programs_share_the_workers() {
    let pool = Pool::new(Shell, LIMITS);
    let mut ids = join_all([": 1", ": 2", ": 3", ": 4"].map(|line| run(&pool, line))).await;
    ids.sort_by_key(|id| id.unwrap());
    ids.dedup();
    assert!(ids.len() <= 2, "{ids:?}");
}

#[tokio::test]
async fn an_idle_worker_ends() {
    let idle_time = Some(Duration::from_millis(10));
    let pool = Pool::new(
        Shell,
        PoolLimits {
            idle_time,
            ..LIMITS
        },
    );
    let process = format!("/proc/{}/exe", run(&pool, ":").await.unwrap());
    let ended = async {
        while std::fs::read_link(&process).is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(LIMITS.time, ended).await.unwrap();
}
