//! CEL's `matches`, on a meter. A pattern of a few bytes can compile to megabytes, and a search
//! takes the length of the text times that of the pattern. Neither can be interrupted, so each
//! stage is counted before the next begins.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use cel::ExecutionError;
use parking_lot::Mutex;
use regex::Regex;
use regex_automata::nfa::thompson::pikevm::{Cache, PikeVM};
use regex_automata::nfa::thompson::{Compiler, Config, WhichCaptures};
use regex_syntax::hir::{Hir, HirKind};

use super::MAX_QUERY_BYTES;
use super::meter::{BYTES_PER_VALUE, Meter};

pub const FUNCTION: &str = "matches";
const MAX_COMPILED_BYTES: usize = 10 << 20;
const STEPS_PER_PATTERN_BYTE: usize = 4;
/// To ignore case in a class, the parser may have to visit every character of Unicode.
const STEPS_PER_CASELESS_CLASS: usize = 4000;

/// The patterns of one evaluation. Each is compiled, and paid for, once.
pub struct Patterns {
    meter: Arc<Meter>,
    /// `None` for a pattern that is not valid.
    compiled: Mutex<HashMap<String, Option<Pattern>>>,
}

struct Pattern {
    machine: PikeVM,
    cache: Cache,
    /// At how many places in the pattern a search can be at once.
    width: usize,
}

/// The error for arguments that are not a text and a valid pattern.
pub fn refusal() -> ExecutionError {
    ExecutionError::function_error(FUNCTION, "")
}

impl Patterns {
    pub fn new(meter: Arc<Meter>) -> Self {
        Self {
            meter,
            compiled: Mutex::default(),
        }
    }

    pub fn is_match(&self, pattern: &str, text: &str) -> Result<bool, ExecutionError> {
        let mut compiled = self.compiled.lock();
        if !compiled.contains_key(pattern) {
            let new = self.compile(pattern)?;
            compiled.insert(pattern.into(), new);
        }
        let Some(Some(pattern)) = compiled.get_mut(pattern) else {
            return Err(refusal());
        };
        self.meter
            .count_reads(pattern.width.saturating_mul(text.len() + 1))?;
        Ok(pattern.machine.is_match(&mut pattern.cache, text))
    }

    fn compile(&self, pattern: &str) -> Result<Option<Pattern>, ExecutionError> {
        self.meter.count_steps(steps_to_parse(pattern))?;
        let Ok(syntax) = regex_syntax::parse(pattern) else {
            return Ok(None);
        };
        let config = Config::new()
            .nfa_size_limit(Some(MAX_COMPILED_BYTES))
            .which_captures(WhichCaptures::Implicit);
        let automaton = Compiler::new().configure(config).build_from_hir(&syntax);
        let bytes = match &automaton {
            Ok(automaton) => automaton.memory_usage(),
            Err(_) => MAX_COMPILED_BYTES,
        };
        self.meter.count_steps(bytes / BYTES_PER_VALUE)?;
        let machine = automaton.and_then(PikeVM::new_from_nfa).ok();
        Ok(machine.map(|machine| Pattern {
            cache: machine.create_cache(),
            machine,
            width: width(&syntax),
        }))
    }
}

fn steps_to_parse(pattern: &str) -> usize {
    static IGNORES_CASE: LazyLock<Regex> = crate::pattern!(r"\(\?[a-zA-Z]*i");
    static CLASS: LazyLock<Regex> = crate::pattern!(r"\[|\\[pP]|&&|--|~~");
    if pattern.len() > MAX_QUERY_BYTES {
        return usize::MAX;
    }
    let mut steps = pattern.len() * STEPS_PER_PATTERN_BYTE;
    if IGNORES_CASE.is_match(pattern) {
        steps += CLASS.find_iter(pattern).count() * STEPS_PER_CASELESS_CLASS;
    }
    steps
}

/// The length of the pattern when its repetitions are written out. The parser limits the depth.
fn width(syntax: &Hir) -> usize {
    match syntax.kind() {
        HirKind::Empty | HirKind::Class(_) | HirKind::Look(_) => 1,
        HirKind::Literal(literal) => literal.0.len(),
        HirKind::Capture(group) => width(&group.sub),
        HirKind::Repetition(repetition) => {
            let copies = repetition.max.unwrap_or(repetition.min).max(1);
            width(&repetition.sub).saturating_mul(copies as usize)
        }
        HirKind::Concat(parts) | HirKind::Alternation(parts) => {
            parts.iter().map(width).fold(0, usize::saturating_add)
        }
    }
}
