#!/usr/bin/env bash
# Installs the KCL engine, pinned, where the daemon looks for it by default, and prints its Python.
set -euo pipefail

requirements="$(dirname "$0")/../src/functions/kcl/requirements.txt"
home="${XDG_CACHE_HOME:-$HOME/.cache}/outfitter/kcl"

# The copy of the requirements comes last, so an interrupted or outdated install starts over.
if ! cmp -s "$requirements" "$home/requirements.txt" || [ ! -x "$home/bin/python" ]; then
  echo "Installing the KCL engine in $home" >&2
  "${PYTHON:-python3}" -m venv --clear "$home" >&2
  "$home/bin/python" -m pip install --quiet --disable-pip-version-check --only-binary :all: --requirement "$requirements" >&2
  cp "$requirements" "$home/"
fi
echo "$home/bin/python"
