#!/bin/sh
# Installs the package into .venv, and runs the tests.
# Usage: sh tools/test.sh [tensorflow|jax|torch|all|quick] [pytest's arguments]
set -eu
cd "$(dirname "$0")/.."

which=tensorflow
case "${1:-}" in tensorflow | jax | torch | all | quick) which=$1 && shift ;; esac
extras=dev
case $which in torch | all) extras=dev,torch ;; esac

[ -x .venv/bin/python ] || python3 -m venv .venv
.venv/bin/python -m pip install --quiet --editable ".[$extras]"
exec .venv/bin/python tools/run_tests.py "$which" "$@"
