#!/usr/bin/env bash
# Prints the path of helm, cargo-deny, prometheus, promtool, ruff or mypy: the one on the PATH, or else one that it puts
# in the user's cache.
set -euo pipefail

name=$1
cache="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter/tools"

# Into a new directory that is then renamed, so that an interrupted or parallel install leaves nothing half done.
install() {
  local scratch conda package=
  mkdir -p "$cache"
  scratch=$(mktemp -d "$cache/new.XXXXXX")
  conda=$(command -v micromamba || command -v conda || true)
  case "$name" in
    helm) package=kubernetes-helm=4.2.0 ;;
    cargo-deny) package=cargo-deny=0.19.0 ;;
  esac
  if [ -n "$package" ] && [ -n "$conda" ]; then
    "$conda" create --yes --quiet --prefix "$scratch/usr" --override-channels --channel conda-forge "$package"
  elif [ "$name" = cargo-deny ]; then
    cargo install --locked --root "$scratch/usr" "${package/=/@}"
  elif [ -z "$package" ] && command -v apt-get >/dev/null; then
    # Debian's package has promtool too. Unpacking it needs no root and starts no service.
    (cd "$scratch" && apt-get download prometheus && dpkg --extract prometheus_*.deb .)
    [ -e "$scratch/usr/bin/promtool" ] || (cd "$scratch" && apt-get download promtool && dpkg --extract promtool_*.deb .)
  fi
  [ ! -x "$scratch/usr/bin/$name" ] || mv "$scratch/usr/bin/$name" "$cache/$name"
  rm -rf "$scratch"
}

install_linters() {
  python3 -m venv --clear "$cache/python"
  "$cache/python/bin/python" -m pip install --quiet --disable-pip-version-check mypy==2.5.0 ruff==0.17.8
  ln -sf python/bin/ruff python/bin/mypy "$cache/"
}

command -v "$name" && exit
case "$name" in
  ruff | mypy) [ -x "$cache/$name" ] || install_linters >&2 ;;
  *) [ -x "$cache/$name" ] || install >&2 ;;
esac
[ -x "$cache/$name" ] || { echo "tool.sh: install $name and put it on the PATH" >&2 && exit 1; }
echo "$cache/$name"
