#!/bin/sh
# Installs the package into a new environment, as the README says, and runs the demo there.
# Usage: sh tools/fresh_demo.sh [PYTHON [OUT]]
# OUT is an absolute path at which to keep what the demo writes.
set -eu
root=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

"${1:-python3}" -m venv "$work/venv"
# From a copy, since a build in place would pick up the files of earlier builds.
mkdir "$work/source"
(cd "$root" && cp -R keras_interest README.md setup.cfg pyproject.toml "$work/source")
cd "$work"
venv/bin/pip install --quiet --no-compile ./source
venv/bin/keras-interest demo --out "${2:-demo}"
