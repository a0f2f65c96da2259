#!/usr/bin/env bash
# Runs a command in the folder `renderer`, with Go on the PATH. All get the same settings, so they share one build cache.
set -euo pipefail

go=$("$(dirname "$0")/tool.sh" go)
cd "$(dirname "$0")/../renderer"
PATH="$("$go" env GOROOT)/bin:$PATH"
# Without cgo the program is static, and makes only the system calls that its seccomp filter allows.
export CGO_ENABLED=0 GOFLAGS="-trimpath -buildvcs=false"
exec "$@"
