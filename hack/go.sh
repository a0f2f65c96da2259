#!/usr/bin/env bash
# Runs `go` in the folder `renderer`. Every command gets the same settings, so all share one build cache.
set -euo pipefail

go=$("$(dirname "$0")/tool.sh" go)
cd "$(dirname "$0")/../renderer"
# Without cgo the program is static, and makes only the system calls that its seccomp filter allows.
export CGO_ENABLED=0 GOFLAGS="${GOFLAGS:-} -trimpath -buildvcs=false"
# staticcheck runs `go` itself.
PATH="$(dirname "$go"):$PATH" exec "$go" "$@"
