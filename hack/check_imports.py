#!/usr/bin/env python3
"""Checks that each folder of `src` imports only from those below it, and that the pure code stays pure.

Usage: check_imports.py [SRC]
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# From top to bottom. A folder imports only from the rows below its own.
ROWS = [
    ["cli"],
    ["daemon"],
    ["controllers"],
    ["functions"],
    ["targets", "sources"],
    ["apply"],
    ["runtime"],
    ["client"],
    ["payload"],
    ["api", "telemetry"],
]
ROW_OF = {folder: number for number, row in enumerate(ROWS) for folder in row}

PLANNER = Path("controllers/sets/addon_sets/plan")
CLOCKLESS = [PLANNER, Path("controllers/fight.rs")]
PURE = [Path("payload"), *CLOCKLESS]
IMPURE_FOLDERS = {"client", "runtime"}

CLAP = re.compile(r"\bclap(_complete)?\b")
TOKIO = re.compile(r"\btokio(_\w+)?\b")
CLOCK = re.compile(r"\b(Instant|SystemTime|(Timestamp|Zoned)::now)\b")

COMMENT_OR_LITERAL = re.compile(
    r"""
      //[^\n]*
    | /\*.*?\*/
    | \bb?r(?P<hashes>\#*)".*?"(?P=hashes)
    | "(\\.|[^"\\])*"
    | '(\\.|[^'\\])'
    """,
    re.VERBOSE | re.DOTALL,
)
PATH_START = re.compile(r"\bcrate::|\b(super::)+")
BRACE_OR_INLINE_MODULE = re.compile(r"\bmod\s+\w+\s*\{|[{}]")
PATH_TOKEN = re.compile(r"\w+|\S")

# An offset in a file, and what is wrong there.
Problem = tuple[int, str]


def code_of(file: Path) -> str:
    """The file without comments and literals. Every line keeps its number."""
    return COMMENT_OR_LITERAL.sub(lambda match: "\n" * match[0].count("\n"), file.read_text())


def module_depth(file: Path, code_before: str) -> int:
    """How many `super::` lead to the crate's root from the end of `code_before`."""
    open_braces: list[str] = []
    for token in BRACE_OR_INLINE_MODULE.findall(code_before):
        if token == "}":
            open_braces.pop()
        else:
            open_braces.append(token)
    inline_modules = sum(token != "{" for token in open_braces)
    return len(file.parts) - (file.name == "mod.rs") + inline_modules


def first_segments(code: str, start: int) -> Iterator[str]:
    """Yields `a` for the path `a::b` at `start`, and `a` and `c` for `{a::b, c::{d, e}}`."""
    depth = 0
    previous = "{"
    for match in PATH_TOKEN.finditer(code, start):
        token = match[0]
        if token == "{":
            depth += 1
        elif token == "}":
            depth -= 1
        elif depth <= 1 and previous in "{,":
            yield token
        if depth == 0:
            return
        previous = token


def imports(file: Path, code: str) -> Iterator[tuple[int, str]]:
    """Each name at the crate's root that the code refers to, with the offset of the reference."""
    for match in PATH_START.finditer(code):
        levels_up = match[0].count("super")
        if levels_up == 0 or levels_up == module_depth(file, code[: match.start()]):
            for name in first_segments(code, match.end()):
                yield match.start(), name


def problems_in(file: Path, code: str) -> Iterator[Problem]:
    """`file` is relative to `src`."""
    folder = folder_of(file)
    is_pure = any(file.is_relative_to(pure) for pure in PURE)
    for offset, name in imports(file, code):
        if name == folder or name not in ROW_OF:
            continue
        if is_pure and name in IMPURE_FOLDERS:
            yield offset, f"this code is pure, and may not import `{name}`"
        elif ROW_OF[name] <= ROW_OF[folder]:
            yield offset, f"`{folder}` may not import `{name}`, which is not below it"
    if folder != "cli":
        yield from uses(CLAP, code, "belongs in `cli`")
    if is_pure:
        yield from uses(TOKIO, code, "does not belong in pure code")
    if any(file.is_relative_to(path) for path in CLOCKLESS):
        yield from uses(CLOCK, code, "is a clock, and the planner is told the time")


def uses(pattern: re.Pattern[str], code: str, complaint: str) -> Iterator[Problem]:
    for match in pattern.finditer(code):
        yield match.start(), f"`{match[0]}` {complaint}"


def folder_of(file: Path) -> str:
    return file.parts[0].removesuffix(".rs")


def check(src: Path) -> Iterator[str]:
    files = sorted(path.relative_to(src) for path in src.rglob("*.rs"))
    folders = {folder_of(file) for file in files} - {"lib", "main"}
    for folder in sorted(folders - ROW_OF.keys()):
        yield f"{src / folder}: this folder has no row in {Path(__file__).name}"
    for pure in PURE:
        # Otherwise a rename would switch the rule off.
        if not (src / pure).exists():
            yield f"{src / pure}: this path has rules in {Path(__file__).name}, and does not exist"
    for file in files:
        if folder_of(file) in ROW_OF:
            code = code_of(src / file)
            for offset, problem in sorted(problems_in(file, code)):
                line = code.count("\n", 0, offset) + 1
                yield f"{src / file}:{line}: {problem}"


def main() -> int:
    problems = list(check(Path(sys.argv[1] if len(sys.argv) > 1 else "src")))
    for problem in problems:
        print(problem, file=sys.stderr)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
