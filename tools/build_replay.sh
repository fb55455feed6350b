#!/bin/sh
# Compiles replay_warm_up.cc against the TensorFlow wheel that PYTHON has. Needs Linux and g++.
# Usage: sh tools/build_replay.sh OUTPUT [PYTHON]
set -eu

tf=$("${2:-python3}" -c 'import importlib.util as u; print(*u.find_spec("tensorflow").submodule_search_locations)')
exec "${CXX:-g++}" -std=c++17 -w -DNDEBUG -D_GLIBCXX_USE_CXX11_ABI=1 -DEIGEN_MAX_ALIGN_BYTES=64 \
  -I"$tf/include" "$(dirname "$0")/replay_warm_up.cc" -o "$1" \
  -L"$tf" -Wl,-rpath,"$tf" -Wl,--no-as-needed -l:libtensorflow_cc.so.2 -l:libtensorflow_framework.so.2
