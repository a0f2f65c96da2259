#!/usr/bin/env bash
# Fuzzes the payload reader, field paths and templates with libFuzzer, each for so many seconds. Inputs that it has
# found interesting, and any that fails, stay in the target directory.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-120}
target=${CARGO_TARGET_DIR:-target}
cargo rustc --locked --features fuzz --example fuzz -- -C opt-level=2 -C debug-assertions -C codegen-units=1 -C passes=sancov-module \
  -C llvm-args='-sanitizer-coverage-level=4 -sanitizer-coverage-inline-8bit-counters -sanitizer-coverage-pc-table -sanitizer-coverage-trace-compares'

mkdir -p "$target"/fuzz/{payloads,field-paths,templates}
cp config/samples/*.yaml tests/fuzz/seed.yaml "$target/fuzz/payloads"
echo -n 'metadata.labels[a.io/b].spec.pods[1]' >"$target/fuzz/field-paths/seed"
split --lines=1 tests/fuzz/templates.txt "$target/fuzz/templates/seed"
for subject in ${SUBJECTS:-payloads field-paths templates}; do
  SUBJECT=$subject "$target/debug/examples/fuzz" -max_total_time="$seconds" -max_len=2048 -timeout=10 \
    -verbosity=0 -print_final_stats=1 -artifact_prefix="$target/fuzz/$subject-" "$target/fuzz/$subject"
done
