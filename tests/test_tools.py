"""The measuring scripts run, at the smallest sizes. What they measure isn't judged here."""

import sys

import keras
import pytest

from tests.helpers import ROOT, run_python

WITHOUT = """
import runpy, sys
for module in ("tensorflow", "duckdb", "keras_tuner", "matplotlib", "typer"):
    sys.modules[module] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
CONTENDER = """
import itertools, sys, harness
name, turns = sys.argv[1:]
assert name.isalpha(), "no letter"
for number in itertools.count():
    with open(turns, "a") as file:
        file.write(name)
    harness.end_round(number)
"""


def rows_of(output):
    return [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]


@pytest.mark.skipif(keras.config.backend() == "tensorflow", reason="for JAX and PyTorch")
def test_the_gpu_check_needs_neither_tensorflow_nor_duckdb():
    flags = "--allow-cpu --models din --precisions float32 --items 50 --batch 8 --steps 4"
    script, backend = ROOT / "tools" / "check_gpu.py", keras.config.backend()
    _, row = rows_of(run_python("-c", WITHOUT, script, "--backend", backend, *flags.split()))
    assert (row[:2], row[3]) == (["din", "float32"], "True")


@pytest.mark.once
def test_the_benchmark_runs_without_peers():
    output = run_python(ROOT / "tools" / "benchmark.py", "--models", "bst", "--parts", "scoring")
    name, milliseconds, *_ = rows_of(output)[-1]
    assert name == "BST"
    assert float(milliseconds.split()[0]) > 0


@pytest.mark.once
def test_attention_is_measured_through_a_checkpoint():
    flags = "--kinds window-remat --tokens 8 --width 8 --blocks 1 --steps 1"
    _, row = rows_of(run_python(ROOT / "tools" / "measure_attention.py", *flags.split()))
    assert (row[0], len(row)) == ("window-remat", 3)


@pytest.mark.once
def test_contenders_take_turns_and_one_that_fails_sits_out(write, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from contenders.racing import Contender, race

    script, turns = write(CONTENDER, "contender.py"), tmp_path / "turns"
    path = {"PYTHONPATH": str(ROOT / "tools" / "contenders")}
    three = [Contender(name, sys.executable, script, [name, turns], path) for name in "a?b"]
    first, failed, last = race(three, rounds=2, timeout=60)
    assert turns.read_text() == "ababab"
    assert (first["seconds"], failed, last["seconds"]) == ([1, 2], None, [1, 2])
    assert capsys.readouterr().err == "?: AssertionError: no letter\n"
