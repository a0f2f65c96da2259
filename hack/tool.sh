#!/usr/bin/env bash
# Prints the path of helm, go, staticcheck, cargo-deny, actionlint, prometheus, promtool, ruff or mypy: the one on the
# PATH, or else one that it puts in the user's cache. function-python is a Python with Crossplane's SDK for composition
# functions.
set -euo pipefail

name=$1
hack=$(dirname "$0")
cache="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter/tools"

# Into a new directory that is then renamed, so that an interrupted or parallel install leaves nothing half done.
install() {
  local scratch conda package=
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/new.XXXXXX")
  conda=$(command -v micromamba || command -v conda || true)
  case "$name" in
    # Helm's output changes between patch releases, so the tests take the version that the renderer links.
    helm) package=kubernetes-helm=$(sed -n 's|.*helm.sh/helm/v4 v||p' "$hack/../renderer/go.mod") ;;
    go) package=go-nocgo=1.26.3 ;;
    cargo-deny) package=cargo-deny=0.19.0 ;;
    actionlint) package=actionlint=1.7.12 ;;
  esac
  if [ -n "$package" ] && [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$scratch/usr" --override-channels --channel conda-forge "$package"
  elif [ "$name" = cargo-deny ]; then
    cargo install --locked --root "$scratch/usr" "${package/=/@}"
  elif [ "$name" = actionlint ]; then
    GOBIN="$scratch/usr/bin" "$hack/go.sh" go install "github.com/rhysd/actionlint/cmd/${package/=/@v}"
  elif [ "$name" = staticcheck ]; then
    GOBIN="$scratch/usr/bin" "$hack/go.sh" go install honnef.co/go/tools/cmd/staticcheck@v0.8.2
  elif [ -z "$package" ] && command -v apt-get >/dev/null; then
    # Debian's package has promtool too. Unpacking it needs no root and starts no service.
    (cd "$scratch" && apt-get download prometheus && dpkg --extract prometheus_*.deb .)
    [ -e "$scratch/usr/bin/promtool" ] || (cd "$scratch" && apt-get download promtool && dpkg --extract promtool_*.deb .)
  fi
  if [ -d "$scratch/usr/go" ]; then
    # Go needs its compiler and its library beside it.
    [ -d "$cache/goroot" ] || mv "$scratch/usr/go" "$cache/goroot"
    ln -sf goroot/bin/go "$cache/go"
  elif [ -x "$scratch/usr/bin/$name" ]; then
    mv "$scratch/usr/bin/$name" "$cache/$name"
  fi
  rm -rf "$scratch"
}

install_linters() {
  python3 -m venv --clear "$cache/python"
  "$cache/python/bin/python" -m pip install --quiet --disable-pip-version-check mypy==2.5.0 ruff==0.17.8
  ln -sf python/bin/ruff python/bin/mypy "$cache/"
}

# A link to a virtual environment's Python would leave that environment, so this writes a script.
install_function_sdk() {
  python3 -m venv --clear "$cache/function-sdk"
  "$cache/function-sdk/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: \
    'crossplane-function-sdk-python==0.15.*'
  printf '#!/bin/sh\nexec "%s" "$@"\n' "$cache/function-sdk/bin/python" >"$cache/$name"
  chmod +x "$cache/$name"
}

command -v "$name" && exit
case "$name" in
  ruff | mypy) [ -x "$cache/$name" ] || install_linters >&2 ;;
  function-python) [ -x "$cache/$name" ] || install_function_sdk >&2 ;;
  *) [ -x "$cache/$name" ] || install >&2 ;;
esac
[ -x "$cache/$name" ] || { echo "tool.sh: install $name and put it on the PATH" >&2 && exit 1; }
echo "$cache/$name"
