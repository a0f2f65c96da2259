#!/usr/bin/env bash
# Writes the files that are generated from the Rust types into the given directory.
set -euo pipefail

outfitter() { cargo run --quiet --locked -- "$@"; }

mkdir -p "$1/crds"
for group in resource-sets clusters objects; do
  outfitter crds "$group" >"$1/crds/$group.yaml"
done
