"""The final fit, which teaches a measured model the events that were held out of its training."""

import dataclasses
import math
from collections.abc import Collection

import numpy as np

from keras_interest.data.clocks import on_days
from keras_interest.data.partitioning import TRAIN
from keras_interest.data.splitting import Split
from keras_interest.data.timeline import LEARNED, OUTCOMES, Timeline
from keras_interest.evaluation.judging import Awaited, Days
from keras_interest.models import schema_of
from keras_interest.models.parts.calibration import calibration_of
from keras_interest.models.transforms.growing import carry_over, share_unknown_row
from keras_interest.progress import get_logger
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.tasks import Task
from keras_interest.settings.resolving import Settings
from keras_interest.settings.sections import Fitting, Hardware
from keras_interest.training.building import Fitted, build, without_hardware
from keras_interest.training.devices import running_on
from keras_interest.training.fitting import fit_model
from keras_interest.training.mixing import with_signals_of
from keras_interest.training.position_bias import fit_position_bias

_logger = get_logger(__name__)

# How much a slot's term is expected to change from one period to the next.
_SLOT_DRIFT = 0.03


def caught_up(fitted: Fitted, latest: Split, settings: Settings) -> Fitted:
    """Train a copy of the model on the held-out events. The given model stays as it is.

    Earlier events aren't replayed: the model would only learn them by heart. The mixer stays as it
    is, and the signals count all events.

    Args:
        fitted: The model that learned the training split, with the `best_epoch` of its chain.
        latest: All events, in a schema that has grown by the held-out ones.
        settings: The model's.
    """
    timeline = latest.timeline
    events = int(np.sum(np.asarray(latest.schema.item_counts)))
    # Each day of a chain has its own order, negatives and dropout.
    seed = (settings.splitting.seed + events) % 2**31
    settings = settings.updated({"seed": seed, "teacher": None, "distribute": "none"})
    chosen = timeline.is_sample & (timeline.parts != TRAIN) & (timeline.items >= FIRST_ID)
    notes = {"samples": int(chosen.sum()), "best_epoch": fitted.history["best_epoch"]}
    if len(latest.schema.tasks) > 1:
        awaited = fitted.history.get("awaited", {})
        accepted, esmm = settings.final_fit.accept_days, _is_conditional(fitted)
        timeline, late = _with_labels_to_learn(latest, awaited, accepted, esmm)
        notes["awaited"] = {**awaited, **late}
    _logger.info(f"Final fit: learning the {notes['samples']:,} latest samples too.")

    timeline = timeline.changed(parts=np.zeros_like(timeline.parts), is_sample=chosen)
    data = Split(latest.schema, timeline, latest.settings).varied(settings.splitting)
    fitting = _recipe(settings, data.schema.task, notes["best_epoch"])
    with running_on(Hardware(precision=settings.hardware.precision)):
        network = build(data, settings)
        carry_over(fitted.model, network)
        if calibration := calibration_of(network):
            fit_position_bias(network, data, _SLOT_DRIFT)
            calibration.learns_slots = False
        epoch_steps = math.ceil(events / data.settings.batch_size)
        history = fit_model(network, data, fitting, moments=fitted.moments, epoch_steps=epoch_steps)
    result = without_hardware(network, data, settings, notes | {"epochs": history["epochs"]})
    share_unknown_row(result.model)
    return result._replace(model=with_signals_of(fitted.model, result.model, latest, None))


def _is_conditional(fitted: Fitted) -> bool:
    return any(task.given for task in schema_of(fitted.model).tasks)


def _with_labels_to_learn(
    latest: Split, awaited: Awaited, accepted: Collection[str], conditional: bool
) -> tuple[Timeline, Awaited]:
    """Mark labels as missing where the model has learned them, or their positives are still due."""
    timeline, tasks = latest.timeline, latest.schema.tasks
    outcomes = timeline.features[OUTCOMES]
    late = Days(latest, awaited).late_labels() if latest.schema.has_times else {}
    late = {day: names for day, names in late.items() if day not in accepted}
    if not late and LEARNED not in timeline.features:
        return timeline, late
    hidden = np.array(timeline.features.get(LEARNED, np.zeros(outcomes.shape, bool)))
    for day, names in late.items():
        hidden |= on_days(timeline.seconds, [day])[:, None] & [t.name in names for t in tasks]
        _logger.warning(
            f"On {day} (UTC), {' and '.join(names)} had far fewer positives than usual. They may "
            "be late, so that label is learned only once the day comes again with them. If none "
            f"are to come, give accept_days={day}."
        )
    if conditional:  # The other labels can't be learned without the main one.
        hidden[:, 0] = False
    features = timeline.features | {OUTCOMES: np.where(hidden, np.int8(-1), outcomes)}
    return timeline.changed(features=features), late


def _recipe(settings: Settings, task: Task, best_epoch: int) -> Fitting:
    """Choose the epochs and the rate. A CTR model has no new negatives, so it overfits sooner."""
    epochs, rate = (max(1, best_epoch // 2), 1.0) if task.implicit else (1, 0.5)
    return dataclasses.replace(
        settings.fitting,
        epochs=settings.final_fit.catch_up_epochs or epochs,
        learning_rate=rate * settings.fitting.learning_rate,
    )
