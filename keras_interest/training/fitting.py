"""Trains a model on a split, and keeps the epoch that validates best."""

import math
import time
from contextlib import ExitStack
from typing import Any, Literal

import keras

from keras_interest import losses
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.options import NonNegativeFloat, PositiveFloat, PositiveInt, Rate
from keras_interest.training.evaluation import evaluate
from keras_interest.training.progress import progress_bar, say

Loss = Literal["softmax", "pairwise", "log"]
Objective = Literal["ndcg@10", "hr@10", "mrr", "auc", "gauc", "log_loss"]

_LOSSES = {"softmax": losses.SampledSoftmax, "pairwise": losses.Pairwise, "log": losses.LogLoss}


def fit(
    model: keras.Model,
    data: Split,
    verbose: bool = False,
    *,
    epochs: PositiveInt = 20,
    patience: PositiveInt = 2,
    loss: Loss | None = None,
    label_smoothing: Rate = 0.0,
    learning_rate: PositiveFloat = 2e-3,
    clip_norm: NonNegativeFloat = 5.0,
    average_weights: bool = True,
    objective: Objective | None = None,
    validation_samples: PositiveInt = 10_000,
) -> dict[str, Any]:
    """Compile and fit the model, and leave it with the weights of its best epoch.

    Without a validation part, as after a refit, it trains for exactly `epochs`.

    Args:
        model: Built on `data.schema`.
        data: The split. Its test part is never read.
        verbose: Whether to show progress.
        epochs: The most passes over the training part.
        patience: Training stops after this many epochs without a better objective.
        loss: By default `"softmax"` over sampled negatives, and `"log"` for impressions.
        label_smoothing: The share of each label that the loss spreads evenly.
        learning_rate: Adam's.
        clip_norm: The gradient's largest global norm; 0 turns clipping off.
        average_weights: Whether to validate and keep a moving average of the weights, over about
            a third of an epoch, in place of the last step's.
        objective: The validation metric that picks the epoch. By default `"ndcg@10"`, and
            `"auc"` for impressions.
        validation_samples: Each epoch is validated on a fixed sample of at most this size.

    Returns:
        `objective`, `best_epoch` (from 1), and `epochs`: each one's loss, seconds and objective.
    """
    labelled = data.schema.has_labels
    if labelled and loss not in (None, "log"):
        raise InputError(
            f"The {loss} loss compares an event with sampled negatives, but this log has labels "
            "of its own. Use loss=log, or leave the setting label_column empty."
        )
    optimizer = keras.optimizers.Adam(
        learning_rate,
        global_clipnorm=clip_norm or None,
        use_ema=average_weights,
        ema_momentum=max(0.0, 1 - 3 / len(data.train)),
    )
    model.compile(optimizer, _LOSSES[loss or ("log" if labelled else "softmax")](label_smoothing))

    objective = objective or ("auc" if labelled else "ndcg@10")
    stopping = keras.callbacks.EarlyStopping(
        f"val_{objective}",
        patience=patience,
        mode="min" if objective == "log_loss" else "max",
        restore_best_weights=True,
    )
    validated = data.validation is not None
    with ExitStack() as bars:
        record = _Epochs(data, objective if validated else None, validation_samples, bars, verbose)
        # In this order, each epoch's average is what is validated, and what is kept.
        callbacks = [keras.callbacks.SwapEMAWeights(swap_on_epoch=True)] if average_weights else []
        callbacks += [record, stopping] if validated else [record]
        model.fit(data.train, epochs=epochs, verbose=0, shuffle=False, callbacks=callbacks)
    best_epoch = stopping.best_epoch + 1 if validated else epochs
    return {"objective": objective, "best_epoch": best_epoch, "epochs": record.epochs}


class _Epochs(keras.callbacks.Callback):
    """Shows each epoch's progress, validates it, and records the result."""

    def __init__(
        self, data: Split, objective: str | None, samples: int, bars: ExitStack, verbose: bool
    ) -> None:
        super().__init__()
        self.data = data
        self.objective = objective
        self.samples = samples
        self.bars = bars
        self.verbose = verbose
        self.epochs: list[dict[str, float]] = []

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._started = time.perf_counter()
        bar = progress_bar(f"Epoch {epoch + 1}", len(self.data.train), self.verbose)
        self._show = self.bars.enter_context(bar)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._show(batch + 1)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.bars.close()
        result = {"loss": float(logs["loss"])}
        if not math.isfinite(result["loss"]):
            raise InputError(
                f"The loss became {result['loss']} in epoch {epoch + 1}. Lower the setting "
                "learning_rate, and keep clip_norm above 0."
            )
        if self.objective:
            report = evaluate(
                self.model, self.data, "validation", self.samples, False, self.verbose
            )
            if report[self.objective] is None:
                raise InputError(
                    f"The objective {self.objective} is undefined on the validation sample. "
                    "Choose another objective, or raise the setting validation_samples."
                )
            result[f"val_{self.objective}"] = logs[f"val_{self.objective}"] = report[self.objective]
        seconds = time.perf_counter() - self._started
        figures = "  ".join(f"{name} {value:.4f}" for name, value in result.items())
        say(f"Epoch {epoch + 1}  {figures}  ({seconds:.0f} s)", self.verbose)
        self.epochs.append(result | {"seconds": round(seconds, 1)})
