"""The GPU check runs on a CPU, at the smallest size. What it measures isn't judged here."""

import keras
import pytest

from tests.helpers import ROOT, run_python, usually

WITHOUT = """
import runpy, sys
sys.modules["tensorflow"] = None
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def rows_of(output):
    return [line.strip("| ").split(" | ") for line in output.splitlines() if line.startswith("| ")]


@pytest.mark.parametrize("name", usually(["stamp", "dien"], "stamp"))
def test_the_pipeline_compiles_a_few_times_in_its_first_epoch_and_never_again(name, quick_jax):
    """As on a GPU, where TensorFlow too compiles by default. Only that backend needs TensorFlow."""
    flags = f"--allow-cpu --parts models --models {name} --variants float16-sparse"
    flags += " --dim 8 --users 40 --history 8"
    script, backend = ROOT / "tools" / "check_gpu.py", keras.config.backend()
    start = [script] if backend == "tensorflow" else ["-c", WITHOUT, script]
    with quick_jax():
        _, row = rows_of(run_python(*start, "--backend", backend, *flags.split()))
    first, second = map(int, row[4].split(","))
    assert (row[2], second) == ("True", 0)
    assert first == 0 if backend == "torch" else 2 <= first <= 8


@pytest.mark.once
def test_a_process_takes_only_the_gpu_memory_that_it_uses(monkeypatch):
    names = "TF_FORCE_GPU_ALLOW_GROWTH", "XLA_PYTHON_CLIENT_PREALLOCATE"
    show = f"print(*map(os.getenv, {names}))"
    code = f"import os, keras_interest as ki; {show}\nwith ki.training.hardware(): {show}"
    monkeypatch.delenv(names[0], raising=False)
    monkeypatch.setenv(names[1], "the user's own")
    assert run_python("-c", code) == "None the user's own\ntrue the user's own\n"
