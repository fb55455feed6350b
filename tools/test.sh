#!/bin/sh
# Installs the package into .venv, and runs the tests on one backend.
# Usage: sh tools/test.sh [tensorflow|jax|torch] [pytest's arguments]
set -eu
cd "$(dirname "$0")/.."

backend=tensorflow
case "${1:-}" in tensorflow | jax | torch) backend=$1 && shift ;; esac
extras=dev
[ "$backend" = torch ] && extras=dev,torch

[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".[$extras]"
KERAS_BACKEND=$backend exec .venv/bin/python -m pytest --numprocesses 2 --dist loadgroup "$@"
