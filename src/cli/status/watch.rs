//! `status --watch`: shows the hub again whenever a watch tells of a change.

use std::collections::HashSet;
use std::io::Write;
use std::time::{Duration, Instant};

use console::Term;
use jiff::Timestamp;
use tokio::time::{sleep, timeout};

use super::screen::{Block, Screen};
use super::{StatusArguments, is_done, read_status};
use crate::cli::reader::HubReader;
use crate::cli::table::harmless;

/// The least time between two readings. A large fleet gets more, so that it leaves the CPU to others.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
/// Ages and a Lease's lapse change with time alone.
const TICK: Duration = Duration::from_secs(2);

/// Without `--wait`, it runs until it is interrupted. With it, it says whether all was applied.
pub async fn run(
    arguments: &StatusArguments,
    reader: &HubReader,
    namespace: &str,
) -> anyhow::Result<bool> {
    let began = Instant::now();
    let mut display = Display::new();
    let mut status = read_status(arguments, reader, namespace).await?;
    let mut failure = None;
    let mut pause = SHORTEST_PAUSE;
    loop {
        let mut screen = Screen::new(&status, &arguments.table());
        screen.warnings.extend(failure.clone());
        display.show(&screen)?;
        let is_finished = failure.is_none() && is_done(arguments, &status.rows);
        if arguments.wait && (is_finished || began.elapsed() >= arguments.timeout.unsigned_abs()) {
            return Ok(is_finished);
        }

        sleep(pause).await;
        timeout(TICK, reader.change()).await.ok();
        let reading = Instant::now();
        failure = match read_status(arguments, reader, namespace).await {
            Ok(new) => {
                status = new;
                None
            }
            Err(error) => Some(format!("this is out of date: {error:#}")),
        };
        pause = SHORTEST_PAUSE.max(3 * reading.elapsed());
    }
}

enum Display {
    /// It is drawn over each time.
    Terminal { terminal: Term, drawn: usize },
    /// It gets only the lines that are new.
    Log { printed: HashSet<String> },
}

impl Display {
    fn new() -> Self {
        match Term::buffered_stdout() {
            terminal if terminal.is_term() => Self::Terminal { terminal, drawn: 0 },
            _ => Self::Log {
                printed: HashSet::new(),
            },
        }
    }

    fn show(&mut self, screen: &Screen) -> std::io::Result<()> {
        match self {
            Self::Terminal { terminal, drawn } => {
                let (height, width) = terminal.size();
                let height = usize::from(height).saturating_sub(1);
                let lines = screen.fitted(width.into(), height, Timestamp::now());
                terminal.clear_last_lines(std::mem::replace(drawn, lines.len()))?;
                lines
                    .iter()
                    .try_for_each(|line| terminal.write_line(line))?;
                terminal.flush()
            }
            Self::Log { printed } => {
                let mut lines: Vec<_> = screen
                    .warnings
                    .iter()
                    .map(|it| format!("warning: {it}"))
                    .collect();
                lines.extend(
                    screen
                        .sets
                        .iter()
                        .chain(&screen.problems)
                        .flat_map(flattened),
                );
                let known = std::mem::replace(printed, lines.iter().cloned().collect());
                let now = Timestamp::now();
                let mut new = lines.iter().filter(|line| !known.contains(*line));
                new.try_for_each(|line| writeln!(std::io::stdout(), "{now:.0} {}", harmless(line)))
            }
        }
    }
}

/// Each line of a block with the block's head before it, so that it can be read alone.
fn flattened(block: &Block) -> Vec<String> {
    let mut texts = block.iter().map(|line| line.text.trim());
    let head = texts.next().unwrap_or_default();
    let lines: Vec<_> = texts.map(|text| format!("{head}: {text}")).collect();
    if lines.is_empty() {
        vec![head.into()]
    } else {
        lines
    }
}
