"""Splits an event log into training, validation and test batches."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_interest.data import blocks, partitioning, schema_growing
from keras_interest.data.batching.batches import Batches, InBatchBatches, SharedBatches
from keras_interest.data.batching.hard_negatives import HardNegatives
from keras_interest.data.batching.negatives import MatchedSampler, NegativeSampler
from keras_interest.data.batching.views import ForStockKeras
from keras_interest.data.encoding import encoded, fit_schema
from keras_interest.data.histories import with_history_rows
from keras_interest.data.log import EventLog, iso
from keras_interest.data.partitioning import PART_NAMES, TEST, TRAIN, VALIDATION
from keras_interest.data.timeline import Timeline, in_histories
from keras_interest.errors import InputError
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.inputs import EXPECTED_COUNTS
from keras_interest.schema.schema import Schema
from keras_interest.schema.tasks import by_task
from keras_interest.settings.declarations import takes
from keras_interest.settings.sampling import Sampling, evaluation_negatives, training_sampling
from keras_interest.settings.sections import Fitting, Splitting
from keras_interest.settings.types import SplitKind

_BATCHES = {"log": Batches, "event": Batches, "shared": SharedBatches, "in-batch": InBatchBatches}

# Rows × candidates × events in one forward pass of evaluation, which bounds its memory.
SCORING_BUDGET = 200_000


@dataclasses.dataclass(frozen=True, repr=False)
class Split:
    """A log's schema, and its training, validation and test batches. `split` makes one."""

    schema: Schema
    timeline: Timeline
    settings: Splitting
    # After a run's final fit, maps its model to the earlier one that hasn't learned these events.
    stand_in: Callable[[keras.Model], keras.Model | None] | None = None

    def varied(self, splitting: Splitting) -> "Split":
        """Return a split of the same events, batched as these settings say."""
        settings = self.settings.updated(splitting.flat("protocol", "model"))
        return Split(_adjusted(self.schema, settings), self.timeline, settings, self.stand_in)

    @functools.cached_property
    def train(self) -> Batches:
        """The training batches, shuffled and with new negatives in each epoch."""
        sampling = training_sampling(self.schema, self.settings, Fitting(), head=None)
        return self.training_batches(sampling)

    def train_sharing(self, negatives: int, in_batch: bool = False) -> keras.utils.PyDataset:
        """Return training batches whose rows share this many negatives, for a `DotHead`.

        With `in_batch`, the other rows' items are negatives too, and the labels are those of
        `keras_interest.losses.CorrectedSoftmax`.
        """
        if not self.schema.task.implicit:
            raise InputError("A log of impressions brings its own negatives. Use `train`.")
        sampling = Sampling("in-batch" if in_batch else "shared", negatives, "softmax")
        batches = self.training_batches(sampling)
        return ForStockKeras(batches, EXPECTED_COUNTS) if in_batch else batches

    def training_batches(self, sampling: Sampling) -> Batches:
        """Return shuffled training batches, with negatives drawn as `sampling` says."""
        settings, rows, sampler = self.settings, self.rows(TRAIN), self.sampler(TRAIN)
        counts = np.maximum(self.item_counts(TRAIN), 1.0)
        item_weights = hard = None
        if settings.negative_power:
            weights = counts[sampler.pool] ** settings.negative_power
            sampler = dataclasses.replace(sampler, weights=weights)
        if settings.inverse_frequency:
            item_weights = (counts**-settings.inverse_frequency).astype(np.float32)
        if settings.hard_negatives:
            category = self.schema.category(settings.category_feature, "The setting hard_negatives")
            categories = self.schema.item_table[category.name]
            hard = HardNegatives(sampler, categories, settings.hard_negatives)
        return _BATCHES[sampling.source](
            self.timeline,
            self.schema,
            rows,
            sampler,
            sampling.count,
            settings.batch_size,
            settings.seed,
            settings.group_by_length,
            item_weights,
            hard,
            sampling.in_windows,
            sampling.drawn,
        )

    @functools.cached_property
    def validation(self) -> Batches | None:
        """The validation batches, or None if the setting `refit` has added them to training.

        Each event comes with 99 fixed negatives, or with its own labels in a log of impressions.
        """
        return self.fixed_batches(VALIDATION) if len(self.rows(VALIDATION)) else None

    @functools.cached_property
    def test(self) -> Batches:
        """The test batches: each event with 99 fixed negatives, or with its own labels."""
        return self.fixed_batches(TEST)

    def rows(self, part: int) -> np.ndarray:
        """Return the timeline's rows that are samples of a part."""
        timeline = self.timeline
        return blocks.where(lambda own, p: own & (p == part), timeline.is_sample, timeline.parts)

    def item_counts(self, part: int, positives: bool = False) -> np.ndarray:
        """Count each item index's events, or its positive ones, in this part and earlier ones."""
        timeline, size = self.timeline, self.schema.items.size

        def counted(items: np.ndarray, parts: np.ndarray, labels: np.ndarray) -> np.ndarray:
            return np.bincount(items[(parts <= part) & (labels | (not positives))], minlength=size)

        return np.asarray(
            sum(blocks.each(counted, timeline.items, timeline.parts, timeline.labels))
        )

    def sampler(self, part: int) -> NegativeSampler:
        """Return a sampler of negatives from the items that occur in this part or earlier."""
        items = np.flatnonzero(self.item_counts(part)).astype(np.int32)
        given = self.timeline, items[items >= FIRST_ID], self.schema.exclude_seen
        if part == TRAIN:
            return NegativeSampler(*given)
        return MatchedSampler(*given, trained=self.trained_items)

    @functools.cached_property
    def trained_items(self) -> np.ndarray:
        """Whether each item index has had events in training."""
        return np.pad(np.asarray(self.schema.item_counts) > 0, (FIRST_ID, 0))

    @functools.cached_property
    def trained_users(self) -> np.ndarray:
        """Whether each of the timeline's users has had events in training."""
        trained = blocks.where(lambda parts: parts == TRAIN, self.timeline.parts)
        return np.diff(np.searchsorted(trained, self.timeline.offsets)) > 0

    def check_rankable(self, part: int) -> None:
        """Raise if no event of the part has a negative to be ranked against."""
        rows, sampler = self.rows(part), self.sampler(part)
        chunks = (rows[start : start + 256] for start in range(0, len(rows), 256))
        sampled = evaluation_negatives(self.schema.task)
        if not sampled or any(sampler.draw(chunk, 1, 0).any() for chunk in chunks):
            return
        raise InputError(
            f"No {PART_NAMES[part]} event has a negative: each user has seen every other item, and "
            "seen items are excluded. No ranking can be measured. Give a log with more items, or "
            "the setting exclude_seen=false if users may come back to an item."
        )

    def fixed_batches(
        self, part: int, rows: np.ndarray | None = None, negatives: int | None = None
    ) -> Batches:
        """Return unshuffled batches for evaluating a part, or some of its rows."""
        if negatives is None:
            negatives = evaluation_negatives(self.schema.task)
        size = int(np.clip(SCORING_BUDGET // ((1 + negatives) * self.schema.max_history), 1, 1024))
        rows = self.rows(part) if rows is None else rows
        return Batches(self.timeline, self.schema, rows, self.sampler(part), negatives, size)

    def describe(self) -> str:
        """Say how large each part is, when it begins, and whether seen items are excluded."""
        seconds, counts = self.timeline.seconds, []
        trained, tested = (
            blocks.compress(self.timeline.parts == part, seconds) for part in (TRAIN, TEST)
        )
        in_order = self.schema.has_labels or trained.max() <= tested.min() > trained.min()
        dated = self.schema.has_times and self.settings.split != "leave-one-out" and in_order
        for part, name in enumerate(PART_NAMES):
            times = blocks.take(seconds, self.rows(part))
            since = f" from {iso(times.min() * 10**9)}" if dated and part and len(times) else ""
            counts.append(f"{len(times):,} {name}{since}")
        seen = "excluded" if self.schema.exclude_seen else "allowed"
        held = " Histories hold every impression." * bool(self.schema.history_labels)
        return f"Samples: {', '.join(counts)}. Items that a user has seen are {seen}.{held}"

    def __repr__(self) -> str:
        return f"Split({self.describe()})"


@takes(Splitting)
def split(log: EventLog, **settings: Any) -> Split:
    """Split a log, and fit a schema to the training split.

    A log with times is split by time: the latest events are test, and those before them are
    validation. Without times, users' events are split leave-one-out: each user's last is test, and
    the one before is validation.

    Args:
        log: A log that `read_events` returned.
        **settings: The settings that control splitting.

    Raises:
        InputError: When the log is too small to split.
    """
    return split_log(log, Splitting(**settings))


def split_log(log: EventLog, splitting: Splitting) -> Split:
    """Split a log as `split` does, with the settings given as one object."""
    log = with_history_rows(partitioning.without_rare(log, splitting))
    groups, cutoffs, parts, is_sample, held = _divided(log, splitting)
    training = blocks.where(lambda some: some == TRAIN, parts)
    schema, user_ids, reviewed = fit_schema(log, training, splitting)
    is_sample[reviewed] = False
    if not (is_sample & (parts == TRAIN)).any():
        raise InputError(
            f"{log.source}: Every training event's review became a feature, so none is left to "
            "learn from. Give a longer log, or leave the setting review_column out."
        )
    arrays = encoded(schema, log, user_ids)
    usable = in_histories(schema, log.labels, arrays["features"])
    timeline = Timeline(
        **arrays,
        offsets=np.pad(log.offsets, (0, len(user_ids) - len(log.user_ids)), mode="edge"),
        seconds=blocks.apply(lambda some: some // (10**9 if log.has_times else 1), log.nanoseconds),
        labels=log.labels,
        parts=parts,
        is_sample=is_sample,
        groups=groups,
        cutoffs=cutoffs,
        history_rows=blocks.where(lambda fit, new: fit & (new == TRAIN), usable, held),
        user_ids=user_ids,
        texts=log.texts(),
    )
    held_out = blocks.where(lambda some: some != TRAIN, parts)
    later, _ = schema_growing.counted_items(schema.items, schema.item_counts, log, held_out)
    items = blocks.take(later.encode(log.item_ids), log.items)
    timeline = timeline.with_items(items, later, schema.items)
    if not len(timeline.history_rows):
        raise InputError(f"{log.source}: Every history is empty. Check the setting history_column.")
    return Split(_adjusted(schema, splitting), timeline, splitting)


def _divided(log: EventLog, splitting: Splitting) -> list[np.ndarray]:
    """Return the arrays of `parts_of`, and then the part that each row's item is held out for.

    The settings `refit` and `new_items` are applied here.
    """
    kind = partitioning.split_kind(log, splitting)
    groups, cutoffs, parts, is_sample = partitioning.parts_of(log, kind, splitting)
    held = blocks.take(partitioning.new_item_parts(log, splitting.new_items), log.items)
    _check_parts(log, kind, parts, is_sample & (held == TRAIN))
    if splitting.refit:
        parts[parts == VALIDATION] = held[held == VALIDATION] = TRAIN
    is_sample &= held == TRAIN
    if held.any() and log.history_lengths is not None:
        raise InputError("The setting new_items can't take items out of ready-made histories.")
    np.copyto(parts, held, where=held != TRAIN)
    return [groups, cutoffs, parts, is_sample, held]


def _adjusted(schema: Schema, settings: Splitting) -> Schema:
    """Return the schema with the settings that may differ between models on one split."""
    weights = by_task(schema.tasks, settings.label_weights or {}, "The setting label_weights")
    tasks = tuple(
        dataclasses.replace(t, weight=weights.get(t.name, t.weight)) for t in schema.tasks
    )
    return dataclasses.replace(schema, max_history=settings.max_history, tasks=tasks)


def with_latest_events(data: Split, log: EventLog) -> Split:
    """Return the same split, under a schema that also knows the held-out events' ids and values."""
    timeline, log = data.timeline, with_history_rows(log)
    held_out = blocks.where(lambda some: some != TRAIN, timeline.parts)
    # The schema has all of the item table already.
    schema = schema_growing.grown(data.schema, dataclasses.replace(log, item_table=None), held_out)
    arrays = encoded(schema, log, timeline.user_ids)
    return Split(schema, timeline.changed(**arrays, later_ids=()), data.settings)


def _check_parts(log: EventLog, kind: SplitKind, parts: np.ndarray, is_sample: np.ndarray) -> None:
    what = {
        "events": "events to predict",
        "ratings": "liked events",
        "sessions": "sessions of several events" if kind == "time" else "events",
        "impressions": "impressions",
    }[log.kind]
    needs, remedy = f"users with three or more {what}", "check its columns with `inspect`"
    if kind == "time":
        needs = f"{what} in each of three periods"
        if log.has_times:
            needs += f", and the log runs from {iso(log.nanoseconds.min())} to "
            needs += iso(log.nanoseconds.max())
        remedy = "other periods with validation_from and test_from, or split=leave-one-out"
    if log.kind != "impressions" and log.request_gap:
        remedy += ". If the rows of one instant should predict each other, give request_gap=0"
    for part, name in enumerate(PART_NAMES):
        labels = log.labels if log.outcomes is None else log.outcomes[:, 0]
        labels = labels[is_sample & (parts == part) & (labels >= 0)]
        if not len(labels):
            raise InputError(
                f"{log.source}: The {name} split would be empty, since splitting needs {needs}. "
                f"Give a longer log, or {remedy}."
            )
        if log.kind == "impressions" and labels.min() == labels.max():
            raise InputError(
                f"{log.source}: Every label in the {name} split is {int(labels[0])}, and each "
                "split needs both classes. Give a longer log, or change the settings "
                "validation_fraction and test_fraction."
            )
