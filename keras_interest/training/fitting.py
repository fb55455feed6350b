"""Trains a model on a split, and keeps the epoch that validates best."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import keras

from keras_interest import losses, optimizers
from keras_interest.data.batching.device_batches import DeviceBatches
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.layers import CosineHead
from keras_interest.models.transforms.graph import dot_head_of
from keras_interest.progress import say
from keras_interest.settings.spaces import Range, searches
from keras_interest.settings.types import (
    File,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    Rate,
    Share,
)
from keras_interest.training.callbacks.checkpoint import Checkpoint
from keras_interest.training.callbacks.epochs import Epochs
from keras_interest.training.callbacks.interrupting import StopOnCtrlC, deferring_ctrl_c
from keras_interest.training.callbacks.weights import KeepBest, SettleRows, SwapInAverage
from keras_interest.training.devices import is_only_process, spread_over
from keras_interest.training.distilling import TaughtBatches
from keras_interest.training.evaluation.objectives import Objective, direction_of, objective_for
from keras_interest.training.pairing import Partner, require_same_encoding
from keras_interest.training.runs.run import Run

Loss = Literal["softmax", "pairwise", "log"]

_LOSSES = {"softmax": losses.SampledSoftmax, "pairwise": losses.Pairwise, "log": losses.LogLoss}

# In a longer epoch, a rare item's row would fade away between its events.
_STEPS_AT_FULL_DECAY = 600


@searches(learning_rate=Range(3e-4, 1e-2, log=True), weight_decay=Range(0.0, 1.5))
def fit(
    model: keras.Model,
    data: Split,
    verbose: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    initial_epoch: int = 0,
    checkpoint: File | None = None,
    *,
    epochs: PositiveInt = 20,
    patience: PositiveInt = 2,
    min_gain: NonNegativeFloat = 0.001,
    loss: Loss | None = None,
    shared_negatives: PositiveInt = 1024,
    in_batch_negatives: bool | None = None,
    teacher: File | None = None,
    teacher_weight: Share = 0.5,
    teacher_temperature: PositiveFloat = 1.0,
    label_smoothing: Rate = 0.0,
    learning_rate: PositiveFloat = 2e-3,
    weight_decay: NonNegativeFloat = 0.6,
    clip_norm: NonNegativeFloat = 5.0,
    average_weights: bool = True,
    objective: Objective | None = None,
    validation_samples: PositiveInt = 10_000,
) -> dict[str, Any]:
    """Compile and fit the model, and leave it with the weights of its best epoch.

    Without a validation part, as after a refit, it trains for exactly `epochs`. After Ctrl-C,
    too, the model has the best weights so far.

    Args:
        model: Built on `data.schema`.
        data: The split. Its test part is never read.
        verbose: Whether to show progress.
        callbacks: Keras callbacks. They see each epoch's averaged weights, and in its logs every
            validation metric, such as `val_gauc`.
        initial_epoch: How many of the epochs the model has had already.
        checkpoint: A file to save each epoch's state to, and to resume from if it is there.
        epochs: The most passes over the training part.
        patience: Training stops after this many epochs without a better objective.
        min_gain: An objective that is better by less doesn't renew that patience.
        loss: By default `"softmax"` over sampled negatives, and `"log"` for impressions.
        shared_negatives: How many negatives a batch shares, where the model ends in a `DotHead`,
            the loss is the softmax, and the split names no number of `negatives` for each event.
            As many as there are items give a softmax over all of them.
        in_batch_negatives: Whether a batch that shares negatives also counts its other events'
            items among them, with a correction for their popularity. By default, for a model that
            ends in a `CosineHead`.
        teacher: The folder of a run on the same events, whose scores the model learns too. Each
            event then has negatives of its own.
        teacher_weight: The teacher's share of the loss.
        teacher_temperature: That of `losses.Distillation`.
        label_smoothing: The share of each label that the loss spreads evenly.
        learning_rate: Adam's.
        weight_decay: AdamW's, on the embedding tables. Where an epoch has over 600 steps, it is
            divided by their ratio to 600.
        clip_norm: The gradient's largest global norm; 0 turns clipping off.
        average_weights: Whether to validate and keep the moving average of `AveragedAdam`, in
            place of the last step's weights.
        objective: The validation metric that picks the epoch. By default `"ndcg@10"`, and
            `"auc"` for impressions.
        validation_samples: Each epoch is validated on a fixed sample of at most this size.

    Returns:
        `objective`, `best_epoch` (from 1), and `epochs`: each one's loss, seconds and metrics.
    """
    require_same_encoding(model, data)
    loss = _loss_for(data, loss)
    batches, function = _batches_and_loss(
        model, data, loss, label_smoothing, shared_negatives, in_batch_negatives, teacher, verbose
    )
    if teacher:
        function = losses.Distillation(function, teacher_weight, teacher_temperature)
    if keras.distribution.distribution() is not None:
        batches = DeviceBatches(batches)
    optimizer = (optimizers.AveragedAdam if average_weights else keras.optimizers.Adam)(
        learning_rate,
        weight_decay=weight_decay * min(1, _STEPS_AT_FULL_DECAY / len(batches)) or None,
        global_clipnorm=clip_norm or None,
    )
    optimizer.exclude_from_weight_decay(
        [weight for weight in model.trainable_weights if weight.name != "embeddings"]
    )
    model.compile(optimizer, function)

    objective, validated = objective_for(data.schema, objective), data.validation is not None
    record = Epochs(data, objective if validated else None, validation_samples, verbose)
    best = KeepBest(f"val_{objective}", direction_of(objective), min_gain, patience)
    stop, saving, done = StopOnCtrlC(), [], 0
    if checkpoint and is_only_process():
        saving = [Checkpoint(Path(checkpoint), record, best, stop)]
        if done := saving[0].restore(model):
            say(f"Resuming after epoch {initial_epoch + done}.", verbose)
        for _ in range(done):  # Each epoch's order and negatives follow from the last one's.
            batches.on_epoch_end()
    # In this order, each epoch's average is what is validated, and what is kept.
    ours: list[keras.callbacks.Callback] = [SettleRows()]
    ours += [SwapInAverage(swapped=done > 0)] if average_weights else []
    ours += [record, *([best] if validated else []), stop, *saving]
    with deferring_ctrl_c(verbose), record:
        model.fit(
            batches,
            epochs=0 if best.out_of_patience else epochs,
            initial_epoch=initial_epoch + done,
            verbose=0,
            shuffle=False,
            callbacks=[*ours, *callbacks],
        )
    best_epoch = initial_epoch + best.best + 1 if best.scores else epochs
    return {"objective": objective, "best_epoch": best_epoch, "epochs": record.epochs}


def _batches_and_loss(
    model: keras.Model,
    data: Split,
    loss: Loss,
    smoothing: float,
    shared_negatives: int,
    in_batch: bool | None,
    teacher: File | None,
    verbose: bool,
) -> tuple[keras.utils.PyDataset, keras.losses.Loss]:
    function, head = _LOSSES[loss](smoothing), dot_head_of(model)
    if head and loss == "softmax" and data.negatives is None and not teacher:
        in_batch = isinstance(head[0], CosineHead) if in_batch is None else in_batch
        batches = data.train_sharing(shared_negatives, in_batch)
        count = min(shared_negatives, len(batches.sampler.pool))
        besides = ", beside its own events' items" if in_batch else ""
        say(f"Each batch shares {count:,} negatives{besides}.", verbose)
        return batches, losses.CorrectedSoftmax(smoothing) if in_batch else function
    if in_batch:
        raise InputError(
            "The setting in_batch_negatives needs a model that ends in a dot product or a cosine, "
            "the softmax loss, and neither a teacher nor a number of negatives."
        )
    if not teacher:
        return data.train, function
    with spread_over(None):
        return TaughtBatches(data.train, Partner(Run(teacher), data)), function


def _loss_for(data: Split, loss: Loss | None) -> Loss:
    if not data.schema.has_labels:
        return loss or "softmax"
    if loss not in (None, "log"):
        raise InputError(
            f"The {loss} loss compares an event with sampled negatives, but this log has labels "
            "of its own. Use loss=log, or leave the setting label_column empty."
        )
    return "log"
