"""Trains a model on a split, and keeps the epoch that validates best."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_interest import losses, optimizers
from keras_interest.data.batching.batches import ignoring_spare_inputs
from keras_interest.data.batching.device_batches import DeviceBatches
from keras_interest.data.batching.views import ForStockKeras
from keras_interest.data.partitioning import TRAIN, VALIDATION
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError
from keras_interest.evaluation.catalogue import ranks_all_by_default
from keras_interest.evaluation.objectives import direction_of, objective_for
from keras_interest.evaluation.pairing import PairedRun, require_unseen
from keras_interest.layers import CosineHead
from keras_interest.losses._slate import read_by
from keras_interest.models import Ranker, Recommender
from keras_interest.models.composed.tracing import one_training_graph
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.parts.inspecting import dot_head_of, layers_of
from keras_interest.models.parts.latest_state import LatestState
from keras_interest.optimizers.moments import Moments, restore
from keras_interest.progress import get_logger, shows_progress
from keras_interest.recommending.counting import count_signals
from keras_interest.runs.run import Run
from keras_interest.settings.declarations import takes
from keras_interest.settings.sampling import Head, training_sampling
from keras_interest.settings.sections import Fitting
from keras_interest.settings.types import File
from keras_interest.training.calibrating import calibrate
from keras_interest.training.callbacks.checkpoint import Checkpoint
from keras_interest.training.callbacks.epochs import EpochLog
from keras_interest.training.callbacks.interrupting import StopOnCtrlC, deferring_ctrl_c
from keras_interest.training.callbacks.weights import EarlyStopping, SettleRows, SwapInAverage
from keras_interest.training.devices import spread_over
from keras_interest.training.distilling import DistillationBatches
from keras_interest.training.mixing import fit_mixer
from keras_interest.training.validating import settle_mixer

_logger = get_logger(__name__)

_LOSSES = {"softmax": losses.SampledSoftmax, "pairwise": losses.Pairwise, "log": losses.LogLoss}

# In a longer epoch, a rare item's row would fade away between its events.
_STEPS_AT_FULL_DECAY = 600


@takes(Fitting)
@shows_progress
def fit(
    model: keras.Model,
    data: Split,
    verbose: bool | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    initial_epoch: int = 0,
    checkpoint: File | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Compile and fit the model, and leave it with the weights of its best epoch.

    Without a validation split, as after a refit, it trains for exactly `epochs`. After Ctrl-C,
    too, the model has the best weights so far. Validation then calibrates a CTR model, and fits
    the mixer of any other `Recommender`. Its signals get the counts of the training and validation
    events. Epochs are chosen by the bare model, without signals.

    Args:
        model: Any Keras model that was built on `data.schema`. To train a retriever along with
            a ranker, as `train` does, give `Recommender(ranker)`; and for signals too,
            `Recommender(ranker, signals=default_signals(data))`.
        data: The data. Its test split is never read.
        verbose: Whether to show progress. By default in a notebook.
        callbacks: Keras callbacks. They see each epoch's averaged weights, and in its logs every
            validation metric, such as `val_gauc`.
        initial_epoch: How many of the epochs the model has had already.
        checkpoint: A file to save each epoch's state to, and to resume from if it is there.
        **settings: The settings of fitting, such as `epochs`.

    Returns:
        `objective`, `best_epoch` (from 1), and `epochs`: each one's loss, seconds and metrics.
        A `Recommender` that mixes also has its `ranker_weight`.
    """
    history = fit_model(model, data, Fitting(**settings), callbacks, initial_epoch, checkpoint)
    if isinstance(model, Recommender) and model.signals:
        count_signals(model.signals, data)
        fit_mixer(model, data, VALIDATION)
    return history


def fit_model(
    model: keras.Model,
    data: Split,
    fitting: Fitting,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    initial_epoch: int = 0,
    checkpoint: File | None = None,
    moments: Moments | None = None,
    epoch_steps: int | None = None,
) -> dict[str, Any]:
    """Do what `fit` does for the bare model, with its settings as a section.

    To go on with a share of the events, give the optimizer's `moments`, and the `epoch_steps` that
    all events would take, by which the weight decay is scaled.
    """
    require_unseen(model, data)
    task = data.schema.task
    batches, loss = _batches_and_loss(model, data, fitting)
    _check_tasks(model, data)
    weight = None if task.weight == 1 or calibration_of(model) else task.weight
    model.compile(
        _optimizer(model, fitting, epoch_steps or len(batches)), loss, loss_weights=weight
    )
    # TensorFlow would trace a step that makes variables twice.
    model.optimizer.build(model.trainable_variables)
    if moments:
        restore(model.optimizer, model.trainable_weights, moments)

    objective = objective_for(data.schema, fitting.objective, ranks_all_by_default(model, data))
    validated = data.validation is not None
    record = EpochLog(data, objective if validated else None, fitting.validation_samples)
    best = EarlyStopping(
        f"val_{objective}", direction_of(objective), fitting.min_gain, fitting.patience
    )
    stop, saving, done = StopOnCtrlC(), [], 0
    if checkpoint:
        saving = [Checkpoint(Path(checkpoint), record, best, stop)]
        if done := saving[0].restore(model):
            _logger.info(f"Resuming after epoch {initial_epoch + done}.")
        for _ in range(done):  # Each epoch's order and negatives follow from the last one's.
            batches.on_epoch_end()
    # In this order, each epoch's average is what is validated, and what is kept.
    ours: list[keras.callbacks.Callback] = [SettleRows()]
    ours += [SwapInAverage(swapped=done > 0)] if fitting.average_weights else []
    ours += [record, *([best] if validated else []), stop, *saving]
    tracing = one_training_graph(model, fitting.epochs * len(batches))
    with deferring_ctrl_c(), record, ignoring_spare_inputs(), tracing:
        model.fit(
            batches,
            epochs=0 if best.out_of_patience else fitting.epochs,
            initial_epoch=initial_epoch + done,
            verbose=0,
            shuffle=False,
            callbacks=[*ours, *callbacks],
        )
        calibrate(model, data)
        ranker_weight = settle_mixer(model, data, objective, fitting.validation_samples)
    best_epoch = initial_epoch + best.best + 1 if best.scores else fitting.epochs
    history = {"objective": objective, "best_epoch": best_epoch, "epochs": record.epochs}
    return history if ranker_weight is None else history | {"ranker_weight": ranker_weight}


def head_of(model: keras.Model) -> Head:
    """Return what lets a batch's rows share their candidates, or None if the model has nothing."""
    if isinstance(model, Recommender) and model.retriever:
        return "shortlist"
    head = dot_head_of(model)
    return head and ("cosine" if isinstance(head, CosineHead) else "dot")


def is_causal(model: keras.Model) -> bool:
    """Return whether one pass over a history gives the model's logits after each of its events."""
    return head_of(model) in ("dot", "cosine") and any(layers_of(model, LatestState))


def _check_tasks(model: keras.Model, data: Split) -> None:
    schema, calibration = data.schema, calibration_of(model)
    tasks = calibration.tasks if calibration else schema.tasks[:1]
    kept = tasks[0].negatives_kept if calibration else 1
    slots = calibration.slots if calibration else 0
    if (len(tasks), kept, slots) != (
        len(schema.tasks),
        schema.task.negatives_kept,
        len(schema.positions),
    ):
        raise InputError(
            "The model doesn't know this data's labels, positions or down-sampling. Build it on "
            "`data.schema`, with a builder or with `Wiring`."
        )
    for number, task in ((n, task) for n, task in enumerate(tasks) if task.given):
        labels = data.timeline.outcomes(data.rows(TRAIN))
        if strays := int(np.sum((labels[:, 0] == 0) & (labels[:, number] > 0))):
            _logger.warning(
                f"{strays:,} of the {np.sum(labels[:, number] > 0):,} training rows with "
                f"{task.name} lack {task.given}. ESMM can't predict those, and takes them for 0."
            )


def _optimizer(model: keras.Model, fitting: Fitting, steps: int) -> keras.optimizers.Optimizer:
    optimizer = (optimizers.AveragedAdam if fitting.average_weights else keras.optimizers.Adam)(
        fitting.learning_rate,
        weight_decay=fitting.weight_decay * min(1, _STEPS_AT_FULL_DECAY / steps) or None,
        global_clipnorm=fitting.clip_norm or None,
    )
    optimizer.exclude_from_weight_decay(
        [weight for weight in model.trainable_weights if weight.name != "embeddings"]
    )
    return optimizer


def _batches_and_loss(
    model: keras.Model, data: Split, fitting: Fitting
) -> tuple[keras.utils.PyDataset, keras.losses.Loss]:
    sampling = training_sampling(data.schema, data.settings, fitting, head_of(model))
    in_batch, is_ranker = sampling.source == "in-batch", isinstance(model, Ranker)
    shared, spread = in_batch or sampling.source == "shared", keras.distribution.distribution()
    if shared and is_ranker and is_causal(model) and spread is None:
        sampling = dataclasses.replace(sampling, in_windows=True)
    batches: Any = data.training_batches(sampling)
    # A `Ranker` makes the logQ correction itself.
    kind = losses.CorrectedSoftmax if in_batch and not is_ranker else _LOSSES[sampling.loss]
    loss = kind(fitting.label_smoothing)
    if shared:
        count = min(sampling.count, len(batches.sampler.pool))
        besides = ", beside its own events' items" if in_batch else ""
        drawn = f" The ranker draws {sampling.drawn} of them for each event." * bool(sampling.drawn)
        _logger.info(f"Each batch shares {count:,} negatives{besides}.{drawn}")
    if fitting.teacher:
        with spread_over(None):
            teacher = PairedRun(Run(fitting.teacher), data)
        ours = calibration.tasks if (calibration := calibration_of(model)) else data.schema.tasks
        if [task.given for task in teacher.schema.tasks] != [task.given for task in ours]:
            raise InputError(
                f"{fitting.teacher}: A teacher needs the same labels, and the head esmm only if "
                "its student has it."
            )
        batches = DistillationBatches(batches, teacher)
        loss = losses.Distillation(loss, fitting.teacher_weight, fitting.teacher_temperature)
    if (name := read_by(loss)) and not is_ranker:
        batches = ForStockKeras(batches, name)
    if spread is not None:
        batches = DeviceBatches(batches)
    return batches, loss
