#!/usr/bin/env bash
# Prints a directory that holds kube-apiserver, etcd and kubectl, and installs them on first use.
set -euo pipefail

conda_packages=(kubernetes-server=1.34.3 kubernetes-client=1.34.3 etcd=3.4.16)
envtest_version=v1.34.1
cache="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter"

fail() {
  echo "control-plane.sh: $*" >&2
  exit 1
}

# From envtest-releases.yaml in kubernetes-sigs/controller-tools.
envtest_sha512() {
  case "$1" in
    darwin-amd64) echo d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0 ;;
    darwin-arm64) echo 43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809 ;;
    linux-amd64) echo c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd ;;
    linux-arm64) echo bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903 ;;
    *) fail "there is no envtest archive for $1; set KUBEBUILDER_ASSETS" ;;
  esac
}

install_envtest() {
  local platform expected archive="$1/archive.tar.gz" sha512=(sha512sum)
  platform="$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m | sed 's/x86_64/amd64/; s/aarch64/arm64/')"
  expected=$(envtest_sha512 "$platform")
  command -v sha512sum >/dev/null || sha512=(shasum -a 512)
  mkdir -p "$1/bin"
  curl --fail --silent --show-error --location --output "$archive" \
    "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-$envtest_version/envtest-$envtest_version-$platform.tar.gz"
  [ "$("${sha512[@]}" <"$archive" | cut -d ' ' -f 1)" = "$expected" ] || fail "the envtest archive does not match its checksum"
  tar -xzf "$archive" -C "$1/bin" --strip-components 2
  rm "$archive"
}

if [ -n "${KUBEBUILDER_ASSETS:-}" ]; then
  programs=$(cd "$KUBEBUILDER_ASSETS" && pwd)
else
  conda=$(command -v micromamba || command -v conda || true)
  if [ -n "$conda" ]; then prefix="$cache/conda-${conda_packages[0]#*=}"; else prefix="$cache/envtest-$envtest_version"; fi
  # The marker comes last, so an interrupted install starts over.
  if [ ! -e "$prefix/installed" ]; then
    echo "Installing kube-apiserver, etcd and kubectl in $prefix" >&2
    rm -rf "$prefix"
    if [ -n "$conda" ]; then
      "$conda" create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "${conda_packages[@]}" >&2
    else
      install_envtest "$prefix"
    fi
    touch "$prefix/installed"
  fi
  programs="$prefix/bin"
fi

for program in kube-apiserver etcd kubectl; do
  [ -x "$programs/$program" ] || fail "$programs has no $program"
done
echo "$programs"
