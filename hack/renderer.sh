#!/usr/bin/env bash
# Builds outfitter-render where the daemon looks for it by default, and prints its path.
set -euo pipefail

hack=$(cd "$(dirname "$0")" && pwd)
home="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter/renderer"
cd "$hack/../renderer"

sources=$(find . -name 'go.*' -o -name '*.go' ! -name '*_test.go' | LC_ALL=C sort | xargs cat "$hack/renderer.sh" | cksum)
if [ ! -x "$home/outfitter-render" ] || [ "$(cat "$home/sources" 2>/dev/null)" != "$sources" ]; then
  echo "Building the renderer in $home; the first time takes a few minutes" >&2
  mkdir -p "$home"
  # Under another name first, so that a daemon never starts half a program.
  trap 'rm -f "$home/new.$$"' EXIT
  "$hack/go.sh" go build -ldflags='-s -w' -o "$home/new.$$" . >&2
  mv "$home/new.$$" "$home/outfitter-render"
  echo "$sources" >"$home/sources"
fi
echo "$home/outfitter-render"
