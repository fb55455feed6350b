"""Decides where negatives come from, in training and evaluation, and which loss suits them."""

import dataclasses
from collections.abc import Iterable
from typing import Literal

from keras_interest.errors import InputError
from keras_interest.schema.schema import Schema
from keras_interest.schema.tasks import Task
from keras_interest.settings.sections import Fitting, Splitting
from keras_interest.settings.types import Loss

TRAINING_NEGATIVES = 15
# A shortlist's are hard, so fewer teach as much.
DRAWN_NEGATIVES = 7
EVALUATION_NEGATIVES = 99

# What a model ends in, where one row of candidates can serve a whole batch: in a product,
# or in a blend with its shortlist's.
Head = Literal["dot", "cosine", "shortlist"] | None


@dataclasses.dataclass(frozen=True)
class Sampling:
    """The negatives of a training batch.

    Attributes:
        source: The log's own labels; a sample for each `"event"`; one that a batch has `"shared"`;
            or that and the other events' items, `"in-batch"`.
        count: How many are sampled.
        loss: On those candidates.
        drawn: How many of the shared ones a ranker draws for each event, by its shortlist's scores.
        in_windows: Whether a user's events share one pass over their history.
    """

    source: Literal["log", "event", "shared", "in-batch"]
    count: int
    loss: Loss
    drawn: int = 0
    in_windows: bool = False


def training_sampling(
    schema: Schema, splitting: Splitting, fitting: Fitting, head: Head
) -> Sampling:
    """Decide which negatives, and which loss, a model with this head trains on.

    Raises:
        InputError: For a setting that this task or this model can't follow.
    """
    if not schema.task.implicit:
        _refuse_sampling(splitting, fitting)
        sampling = Sampling("log", 0, "log")
    elif _shares(head, splitting, fitting) and not schema.candidate_inputs:
        count, in_batch = fitting.shared_negatives, fitting.in_batch_negatives
        if in_batch is None:
            # The correction would undo the shift that `negative_power` asks for.
            in_batch = head != "dot" and count < len(schema.items) and not splitting.negative_power
        drawn = (splitting.negatives or DRAWN_NEGATIVES) if head == "shortlist" else 0
        return Sampling("in-batch" if in_batch else "shared", count, "softmax", drawn)
    else:
        count = splitting.negatives or TRAINING_NEGATIVES
        sampling = Sampling("event", count, fitting.loss or "softmax")
    if fitting.in_batch_negatives:
        raise InputError(
            "The setting in_batch_negatives needs a model that ends in a dot product or a cosine "
            "and has no number of negatives, or a ranker that draws them from its shortlist; and "
            "the softmax loss, without a teacher."
        )
    return sampling


def evaluation_negatives(task: Task) -> int:
    """Return how many negatives each event is measured against, or 0 for a log with labels."""
    return EVALUATION_NEGATIVES if task.implicit else 0


def equal_negatives(given: int | None, models: Iterable[tuple[Head, Fitting]]) -> int | None:
    """Return the setting `negatives` for compared models, so that all share theirs or none does."""
    return given if all(_can_share(*model) for model in models) else given or TRAINING_NEGATIVES


def idle_settings(task: Task, splitting: Splitting, fitting: Fitting) -> set[str]:
    """Return the settings of sampling that would have no effect, whatever the model."""
    if not task.implicit:
        return {"negatives", "shared_negatives"}
    return {"shared_negatives"} if splitting.negatives or not _can_share("dot", fitting) else set()


def _can_share(head: Head, fitting: Fitting) -> bool:
    return head is not None and fitting.loss in (None, "softmax")


def _shares(head: Head, splitting: Splitting, fitting: Fitting) -> bool:
    """Return whether a batch shares its negatives. A setting for each event's draws prevents it."""
    if head == "shortlist":
        own = bool(splitting.negative_power or splitting.hard_negatives)
    else:
        own = splitting.negatives is not None
    return _can_share(head, fitting) and not (own or fitting.teacher)


def _refuse_sampling(splitting: Splitting, fitting: Fitting) -> None:
    if fitting.loss not in (None, "log"):
        raise InputError(
            f"The {fitting.loss} loss compares an event with sampled negatives, but this log has "
            "labels of its own. Use loss=log, or leave the setting label_column empty."
        )
    if splitting.hard_negatives:
        raise InputError("A log of impressions brings its own negatives. Leave hard_negatives out.")
