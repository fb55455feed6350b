"""The measuring scripts run, at the smallest sizes. What they measure isn't judged here."""

import sys

import keras
import pytest

from tests.helpers import ROOT, run_python

WITHOUT = """
import runpy, sys
sys.modules["tensorflow"] = None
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


def test_the_pipeline_compiles_a_few_times_in_its_first_epoch_and_never_again():
    """As on a GPU, where TensorFlow too compiles by default. Only that backend needs TensorFlow."""
    flags = "--allow-cpu --parts models --models dien --variants float16-sparse --dim 8 --users 40"
    script, backend = ROOT / "tools" / "check_gpu.py", keras.config.backend()
    start = [script] if backend == "tensorflow" else ["-c", WITHOUT, script]
    _, row = rows_of(run_python(*start, "--backend", backend, *flags.split()))
    first, second = map(int, row[4].split(","))
    assert (row[2], second) == ("True", 0)
    assert first == 0 if backend == "torch" else 2 <= first <= 8


@pytest.mark.once
def test_a_process_takes_only_the_gpu_memory_that_it_uses(monkeypatch):
    names = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"
    code = f"import os, keras_interest; print(*map(os.environ.get, {names}))"
    monkeypatch.delenv(names[0], raising=False)
    monkeypatch.setenv(names[1], "the user's own")
    assert run_python("-c", code) == "true the user's own\n"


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
