#!/usr/bin/env bash
# Fuzzes each of the readers in tests/fuzz/subjects.rs with libFuzzer, for so many seconds. SUBJECTS names some of them.
# Inputs that it has found interesting, and any that fails, stay in the target directory.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-120}
target=${CARGO_TARGET_DIR:-target}
seeds=tests/fuzz/seeds
cargo rustc --locked --features fuzz --example fuzz -- -C opt-level=2 -C debug-assertions -C codegen-units=1 -C passes=sancov-module \
  -C llvm-args='-sanitizer-coverage-level=4 -sanitizer-coverage-inline-8bit-counters -sanitizer-coverage-pc-table -sanitizer-coverage-trace-compares'

# Puts the first inputs for a subject in a directory. Function replies are found from nothing.
sow() {
  mkdir -p "$2"
  case $1 in
    payloads) cp config/samples/*.yaml "$seeds/payload.yaml" "$2" ;;
    indexes) cp "$seeds/index.yaml" "$2" ;;
    archives) tar --create --blocking-factor=1 --file "$2/seed" --directory "$seeds" index.yaml link.yaml ;;
    function-replies) ;;
    *) awk -v prefix="$2/seed" '{ printf "%s", $0 >(prefix NR) }' "$seeds/$1.txt" ;;
  esac
}

for subject in ${SUBJECTS:-payloads templates go-templates phrases addresses kubeconfigs indexes archives function-replies}; do
  echo "==> $subject"
  sow "$subject" "$target/fuzz/$subject"
  SUBJECT=$subject "$target/debug/examples/fuzz" -max_total_time="$seconds" -max_len=4096 -timeout=10 \
    -verbosity=0 -print_funcs=0 -print_final_stats=1 -artifact_prefix="$target/fuzz/$subject-" "$target/fuzz/$subject"
done
