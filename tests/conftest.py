import ctypes
import functools
import gc
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ["KERAS_INTEREST_CACHE"] = ""
# The tests compile many tiny programs, and run each once.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "true")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
if os.environ.get("KERAS_BACKEND") == "jax":
    import jax

    # These halve the time again. XLA aborts on a flag that its version lacks, as TensorFlow's
    # does, so they are set only while JAX reads them.
    if jax.__version_info__[:2] == (0, 10):
        flags = "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
        os.environ["QUICK_JAX_FLAGS"] = f"{os.environ['XLA_FLAGS']} {flags}"
        with mock.patch.dict(os.environ, XLA_FLAGS=os.environ["QUICK_JAX_FLAGS"]):
            jax.jit(abs)(0)
if os.environ.get("KERAS_BACKEND") == "torch":
    import torch

    # Triton reads this when it is imported, as it is by `torch.compile`.
    os.environ.setdefault("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))

import keras
import numpy as np
import pytest
from hypothesis import settings

import keras_interest as ki
from keras_interest.cli import main
from tests.helpers import FEW, ROOT, SERVER_PYTHON, keep_trials_in_process, run, skip_tracing

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=25)
settings.load_profile("seeded")

# Tracing makes millions of objects, and the collector would keep walking those of the imports.
gc.freeze()
gc.set_threshold(200_000)
if keras.config.backend() == "tensorflow":
    import tensorflow as tf
    from tensorflow.python.util import tf_stack

    # Optimising a graph takes longer than its few runs here. Loaded exports are optimised still.
    tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": True})
    # Recording the stack of each op is a twentieth of the time.
    tf_stack.extract_stack = functools.cache(tf_stack.extract_stack)
    tf.debugging.disable_traceback_filtering()


def pytest_addoption(parser):
    help_ = "Also run the cases that the marks `few` and `every_case` leave out."
    parser.addoption("--every-case", action="store_true", help=help_)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    backend = keras.config.backend()

    def is_wanted(item):
        if item.get_closest_marker("once") and backend != "tensorflow":
            return False
        if config.getoption("--every-case"):
            return True
        if any(backend in mark.args or not mark.args for mark in item.iter_markers("every_case")):
            return False
        few = any(backend in mark.args for mark in item.iter_markers("few"))
        return not few or item.callspec.params["name"] in FEW

    config.hook.pytest_deselected(items=[item for item in items if not is_wanted(item)])
    items[:] = filter(is_wanted, items)


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)
    yield
    keras.config.set_dtype_policy("float32")


@pytest.fixture(autouse=True)
def _collected(peaks=[0]):  # noqa: B006 (kept from test to test)
    """Traced graphs are cycles of garbage, which the lazy collector would let fill the machine."""
    yield
    if sys.platform == "linux" and _resident_bytes() > peaks[-1] + 500e6:
        gc.collect()
        getattr(ctypes.CDLL(None), "malloc_trim", int)(0)
        peaks.append(_resident_bytes())


def _resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def quick_compiler():
    """PyTorch traces the model and its gradient, but skips generating C++, which takes minutes."""
    if keras.config.backend() != "torch":
        yield
        return
    import torch

    # Past its limit of recompilations, it would stop tracing without an error.
    torch.compiler.reset()
    with torch.compiler.set_stance(force_backend="aot_eager"):
        yield


@pytest.fixture
def quick_jax():
    """A context in which new JAX processes get the quick flags. They mustn't use TensorFlow."""
    flags = os.environ.get("QUICK_JAX_FLAGS", os.environ["XLA_FLAGS"])
    return functools.partial(mock.patch.dict, os.environ, XLA_FLAGS=flags)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def write(tmp_path):
    """Write text, or bytes, to a file in the test's folder."""

    def write(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """The paths of a small generated log and its item table."""
    return ki.data.write_shop(tmp_path_factory.mktemp("shop"), users=150, items=180)


@pytest.fixture(scope="session")
def small_shop(tmp_path_factory):
    """The same, for tests in which nothing need be learned."""
    return ki.data.write_shop(tmp_path_factory.mktemp("small-shop"), users=20, items=120)


@pytest.fixture(scope="module")
def untraced():
    """For a few steps whose graph isn't what is tested, TensorFlow is quicker without one."""
    with pytest.MonkeyPatch.context() as patch:
        skip_tracing(patch)
        yield


@pytest.fixture(scope="module")
def undrawn():
    """Pictures become placeholders. Drawing one takes as long as training a tiny model."""

    def save(_, target, **__):
        (target.write if hasattr(target, "write") else Path(target).write_bytes)(b"<svg/>")

    with mock.patch("matplotlib.figure.Figure.savefig", save):
        yield


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command in this process, and return its status, output and error output."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["keras-interest", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def replay(tmp_path_factory):
    """The program that runs exports with the server's C++ loader."""
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("needs g++ and TensorFlow's Linux wheel")
    program = tmp_path_factory.mktemp("replay") / "replay"
    built = run("sh", ROOT / "tools" / "build_replay.sh", program, SERVER_PYTHON)
    assert built.returncode == 0, built.stderr[-3000:]
    return program


@pytest.fixture
def in_process(monkeypatch):
    """Trials and runs stay in this process, which spares each the time to import Keras."""
    keep_trials_in_process(monkeypatch)
