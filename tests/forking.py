"""Starts commands in real processes, without importing TensorFlow again for each.

A server process imports the library once, and forks a child for each command. The child can be
killed like any command, but it traces no graphs, and it keeps its trials in its own process.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from keras_interest.cli import main
from tests.helpers import ROOT, keep_trials_in_process, skip_tracing

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.conftest", __name__, "keras_interest.tuning"])


class Forked:
    """Runs `keras-interest` with these arguments. It has the methods of `Popen` that tests use."""

    def __init__(self, *arguments, function=main, **environment):
        self._folder = tempfile.TemporaryDirectory()
        self._outputs = [Path(self._folder.name, name) for name in ("stdout", "stderr")]
        job = function, list(map(str, arguments)), os.environ | environment, self._outputs
        self._process = _CONTEXT.Process(target=_run, args=job)
        with mock.patch.dict(os.environ, PYTHONPATH=str(ROOT)):  # The server must find `tests`.
            self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def kill(self):
        self._process.kill()

    def communicate(self, timeout=None):
        self._process.join(timeout)
        assert self.returncode is not None, "The command hasn't ended."
        return tuple(file.read_text() for file in self._outputs)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._process.join()
        self._folder.cleanup()


def _run(function, arguments, environment, outputs):
    for descriptor, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv, tempfile.tempdir = ["keras-interest", *arguments], None
    patch = pytest.MonkeyPatch()
    skip_tracing(patch)
    keep_trials_in_process(patch)
    function()
