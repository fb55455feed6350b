"""Pairs a split with a model: its own, or another run's as a teacher or a retriever."""

import keras
import numpy as np

from keras_interest.data.partitioning import TRAIN
from keras_interest.data.splitting import Split
from keras_interest.errors import InputError, argument
from keras_interest.models.parts.inspecting import schema_of
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.progress import get_logger
from keras_interest.runs.migrations.models import upgraded
from keras_interest.runs.run import Run
from keras_interest.schema.features import UNKNOWN

_logger = get_logger(__name__)

_EVENTS = ("labels", "cutoffs", "seconds")


def require_unseen(model: keras.Model, data: Split) -> None:
    """Raise if the model would misread the split, or has learned what it holds out."""
    if _has_learned_more(model, data):
        raise InputError(
            "The model has learned events that this split holds out, so no metric on them "
            "would be honest. Use its run's `measured_model`; or for later events, `evaluate_on` "
            "and `continue_run`."
        )


def measurable(model: keras.Model, data: Split) -> keras.Model:
    """Return the model to measure: for a run's `model`, as it was before it learned this split."""
    model = upgraded(model)
    if not _has_learned_more(model, data):
        return model
    earlier = data.stand_in and data.stand_in(model)
    require_unseen(earlier or model, data)
    _logger.info("Measuring the model as it was before its final fit on these events.")
    return earlier


def _has_learned_more(model: keras.Model, data: Split) -> bool:
    """Compare the events that the two schemas count. Raises if they encode ids differently."""
    try:
        schema = schema_of(model)
    except ValueError:
        return False
    schema.require_same_encoding(data.schema)
    ours, theirs = schema.item_counts, data.schema.item_counts
    return ours is not None and theirs is not None and bool(np.sum(ours) > np.sum(theirs))


class PairedRun:
    """A run on the same events as `data`. Its features and its history's length may differ.

    Attributes:
        model: The run's model, as it was measured.
        schema: The run's schema.
        indices: For each item index of `data`, the run's index of that item.

    Raises:
        InputError: When the events differ, or the run trained on some that `data` holds out.
    """

    def __init__(self, run: Run, data: Split) -> None:
        self.schema, self._timeline = run.data.schema, run.data.timeline
        known = run.data.schema.items.encode(data.schema.items.values)
        self.indices = np.r_[np.arange(UNKNOWN + 1, dtype=np.int32), known]

        ours, theirs = data.timeline, run.data.timeline
        same = all(np.array_equal(getattr(ours, n), getattr(theirs, n)) for n in _EVENTS)
        if same:
            both = (ours.items > UNKNOWN) & (theirs.items > UNKNOWN)
            same = np.array_equal(self.indices[ours.items[both]], theirs.items[both])
        if not same:
            raise InputError(
                f"{run.folder}: This run was trained on other events. Train both on the same log, "
                "with the same settings for reading it."
            )
        if ((theirs.parts == TRAIN) & (ours.parts != TRAIN)).any():
            raise InputError(
                f"{run.folder}: This run has learned from events that are held out here. Train "
                "both with the same settings for splitting, and that one without "
                f"{argument('--refit', 'refit')}."
            )
        self.model = with_cached_items(run.measured_model)

    def inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the run's own inputs for these rows, with the logged candidates."""
        schema, timeline = self.schema, self._timeline
        inputs = timeline.inputs(schema, rows, timeline.widths(schema, rows).max())
        return inputs | timeline.own_candidates(schema, rows)
