#!/usr/bin/env bash
# Prints a directory that holds kube-apiserver, kube-controller-manager, etcd and kubectl, and installs them on first use.
# With the argument `oldest`, the directory holds the kube-apiserver of the oldest Kubernetes that is supported.
set -euo pipefail

# `package_files` are the same packages for linux-64, with their SHA-256 from conda-forge's index. Their programs are static.
if [ "${1:-}" = oldest ]; then
  programs=(kube-apiserver)
  version=1.22.4
  conda_packages=(--no-deps "kubernetes-server=$version")
  package_files=("kubernetes-server-$version-h77c71de_0.tar.bz2 175d8d6309feb42d893defe95e38565c60719b857cf199026708d6910f9f423a")
  assets=OLDEST_KUBEBUILDER_ASSETS
else
  programs=(kube-apiserver kube-controller-manager etcd kubectl)
  version=1.34.3
  conda_packages=("kubernetes-server=$version" "kubernetes-client=$version" etcd=3.4.16)
  package_files=(
    "kubernetes-server-$version-h6950dcc_0.conda 631a0431adb3dde7c9599b4dc0f8b8b2c53d2c7bb3b1dc558f66adef0024c907"
    "kubernetes-client-$version-h6950dcc_0.conda 1d64241b9bc5bd6513094543b98e19ce80918b9df392cee6e001aebaafadcc8e"
    "etcd-3.4.16-ha8f183a_0.tar.bz2 0ecaf7feef2caa0eb0d9f7fb5054c40a54d269167020ec870f8697617361e8a4"
  )
  assets=KUBEBUILDER_ASSETS
fi
cache="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter"

fail() {
  echo "control-plane.sh: $*" >&2
  exit 1
}

install_without_conda() {
  local prefix=$1 tool entry file checksum
  [ "$(uname -sm)" = "Linux x86_64" ] ||
    fail "on $(uname -sm), install micromamba, or set $assets to a directory with ${programs[*]}"
  for tool in curl unzip zstd bzip2; do
    command -v "$tool" >/dev/null || fail "install $tool, or micromamba"
  done
  mkdir -p "$prefix"
  for entry in "${package_files[@]}"; do
    read -r file checksum <<<"$entry"
    curl --fail --silent --show-error --location --output "$prefix/$file" \
      "https://conda.anaconda.org/conda-forge/linux-64/$file"
    sha256sum --check --status <<<"$checksum  $prefix/$file" || fail "$file does not match its checksum"
    case "$file" in
      # A zip file, with the package's content in a compressed tar file.
      *.conda) unzip -p "$prefix/$file" 'pkg-*.tar.zst' | tar --extract --zstd --directory "$prefix" bin ;;
      *) tar --extract --bzip2 --file "$prefix/$file" --directory "$prefix" bin ;;
    esac
    rm "$prefix/$file"
  done
}

if [ -n "${!assets:-}" ]; then
  directory=$(cd "${!assets}" && pwd)
else
  conda=$(command -v micromamba || command -v conda || true)
  prefix="$cache/conda-$version"
  # The marker comes last, so an interrupted install starts over.
  if [ ! -e "$prefix/installed" ]; then
    echo "Installing ${programs[*]} in $prefix" >&2
    rm -rf "$prefix"
    if [ -n "$conda" ]; then
      "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${conda_packages[@]}" >&2
    else
      install_without_conda "$prefix"
    fi
    touch "$prefix/installed"
  fi
  directory="$prefix/bin"
fi

for program in "${programs[@]}"; do
  [ -x "$directory/$program" ] || fail "$directory has no $program"
done
echo "$directory"
