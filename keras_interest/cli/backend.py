"""Chooses the backend for a command, sets the process's options, and imports Keras."""

import importlib.util
import logging
import os
import sys
from pathlib import Path

from keras_interest._environment import set_memory_options, spare_the_collector
from keras_interest._isolation import silence
from keras_interest.errors import InputError

BACKENDS = ("tensorflow", "jax", "torch")

# What `--import` names. They import Keras, so they must wait until the backend is chosen.
users_modules: list[str] = []


def prepare_backend(name: str | None = None, models: str | None = None) -> None:
    """Import Keras with this backend, or by default that of `KERAS_BACKEND` or `keras.json`.

    Where `--import` or the `models` name the user's modules, the current folder is searched too.
    """
    name = name or os.environ.get("KERAS_BACKEND")
    if name:
        if name not in BACKENDS:
            raise InputError(f"There is no backend {name!r}. Choose among: {', '.join(BACKENDS)}.")
        if importlib.util.find_spec(name) is None:
            raise InputError(f"The backend {name} isn't installed. Run: pip install {name}")
        os.environ["KERAS_BACKEND"] = name
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    set_memory_options()
    if "keras" not in sys.modules:
        spare_the_collector()
        with silence():
            keras = importlib.import_module("keras")
        spare_the_collector()
        # With it, each call of a layer inspects its own signature, for a shorter traceback.
        keras.config.disable_traceback_filtering()
    # It warns of TensorFlow's own doings, about which a user can do nothing.
    logging.getLogger("absl").setLevel(logging.ERROR)
    if users_modules or ":" in (models or ""):
        sys.path.append(str(Path.cwd()))  # Last, so that no file here hides an installed module.
    for module in users_modules:
        try:
            importlib.import_module(module)
        except ImportError as error:
            raise InputError(f"The module {module} can't be imported: {error}") from error
