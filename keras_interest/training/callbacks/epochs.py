"""The callback that validates and records each epoch."""

import math
import time
from contextlib import ExitStack
from typing import Any, Self

import keras

from keras_interest.data.splitting import Split
from keras_interest.errors import InputError, argument, overwrite_argument
from keras_interest.models.parts.inspecting import non_finite_weight
from keras_interest.progress import get_logger, progress
from keras_interest.training.devices import OneDevice, on_host
from keras_interest.training.validating import carry_mixer, validate

_logger = get_logger(__name__)


class EpochLog(keras.callbacks.Callback):
    """Adds each validation metric to the logs. As a context, it clears its bar after a fault.

    Attributes:
        epochs: Each epoch's `loss`, `seconds` and validation metrics, such as `val_gauc`.
    """

    def __init__(self, data: Split, objective: str | None, samples: int) -> None:
        super().__init__()
        self.data = data
        self.objective = objective
        self.samples = samples
        self.epochs: list[dict[str, float]] = []
        self._bars = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.close()

    def on_train_begin(self, logs: Any = None) -> None:
        self._validated = OneDevice(self.model)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.perf_counter()
        bar = progress.bar(f"Epoch {epoch + 1}", self.params["steps"])
        self._show = self._bars.enter_context(bar)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._show(batch + 1)
        self.model.stop_training |= not math.isfinite(logs["loss"])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._bars.close()
        result = {"loss": float(logs["loss"])}
        fault = None if math.isfinite(result["loss"]) else f"The loss became {result['loss']}"
        # The loss shows neither the last step's update nor a row that no later batch reads.
        if not fault and (weight := non_finite_weight(self.model, on_host)):
            fault = f"The weight {weight} stopped being finite"
        if fault:
            earlier = (
                f" Then add {overwrite_argument()}; or keep the best epoch so far, with "
                f"{argument(f'--epochs {epoch}', f'epochs={epoch}')}." * (epoch > 0)
            )
            raise InputError(
                f"{fault} in epoch {epoch + 1}. Lower the setting learning_rate, and keep "
                f"clip_norm above 0.{earlier}"
            )
        shown = f"Epoch {epoch + 1}  loss {result['loss']:.4f}"
        if self.objective:
            result |= self._validate(self.objective)
            logs.update(result)
            shown += f"  val_{self.objective} {result[f'val_{self.objective}']:.4f}"
        seconds = time.perf_counter() - self._started
        _logger.info(f"{shown}  ({seconds:.0f} s)")
        self.epochs.append(result | {"seconds": round(seconds, 1)})

    def _validate(self, objective: str) -> dict[str, float]:
        with self._validated.model() as model:
            results = validate(model, self.data, objective, self.samples)
        carry_mixer(model, self.model)
        if results[objective] is None:
            raise InputError(
                f"The objective {objective} is undefined on the validation sample. "
                "Choose another objective, or raise the setting validation_samples."
            )
        return {f"val_{name}": value for name, value in results.items() if value is not None}
