"""Saves all that training needs to go on after an epoch.

Keras's `BackupAndRestore` keeps neither the best epoch nor the state of dropout.
"""

import json
import zipfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_interest._staging import staged
from keras_interest.progress import get_logger
from keras_interest.training.callbacks.epochs import EpochLog
from keras_interest.training.callbacks.interrupting import StopOnCtrlC
from keras_interest.training.callbacks.weights import EarlyStopping
from keras_interest.training.devices import (
    from_first_process,
    global_generators,
    is_first_process,
    on_host,
    set_generators,
)

_logger = get_logger(__name__)


class Checkpoint(keras.callbacks.Callback):
    """Replaces one file after each whole epoch. It goes after the callbacks that it is given.

    Of several processes, each needs one. The first alone writes the file, and reads it.
    """

    def __init__(
        self, path: Path, record: EpochLog, best: EarlyStopping, stop: StopOnCtrlC
    ) -> None:
        super().__init__()
        self._path, self._record, self._best, self._stop = path, record, best, stop
        self._generators: list[list[int]] = []

    def on_train_begin(self, logs: Any = None) -> None:
        set_generators(self._generators)  # Only now, since building the model draws from them.

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if self._stop.cut_short:
            return
        arrays = [*map(on_host, _state(self.model)), *self._best.weights]
        notes = {
            "epochs": self._record.epochs,
            "scores": self._best.scores,
            "generators": [generator.get_state().tolist() for generator in global_generators()],
        }
        if is_first_process():
            with staged(self._path) as draft, draft.open("wb") as file:
                np.savez(file, json.dumps(notes), *arrays, allow_pickle=False)

    def restore(self, model: keras.Model) -> int:
        """Give the compiled model and the callbacks their saved state. Returns the epochs done."""
        if (file := from_first_process(self._path)) is None:
            return 0
        variables = _state(model)
        try:
            with file, np.load(file, allow_pickle=False) as saved:
                text, *arrays = saved.values()
            notes = json.loads(text.item())
            expected = [*variables, *(model.weights if notes["scores"] else ())]
            if [array.shape for array in arrays] != [tuple(v.shape) for v in expected]:
                raise ValueError("its weights are another model's")
        except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
            _logger.warning(f"{self._path} can't be used ({error}), so training starts anew.")
            return 0
        for variable, array in zip(variables, arrays, strict=False):
            variable.assign(array)
        self._record.epochs, self._best.scores = notes["epochs"], notes["scores"]
        self._best.weights = arrays[len(variables) :]
        self._generators = notes["generators"]
        return len(notes["epochs"])


def _state(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]
