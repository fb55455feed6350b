"""Splits an event log into training, validation and test batches."""

import dataclasses
import functools
from typing import Any

import keras
import numpy as np

from keras_interest.data import partitioning
from keras_interest.data.batching.batches import Batches, InBatchBatches, SharedBatches
from keras_interest.data.batching.hard_negatives import HardNegatives
from keras_interest.data.batching.negatives import MatchedSampler, NegativeSampler
from keras_interest.data.batching.views import ForStockKeras
from keras_interest.data.encoding import encode
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import PART_NAMES, TEST, TRAIN, VALIDATION
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.inputs import EXPECTED_COUNTS
from keras_interest.schema.schema import Schema
from keras_interest.settings.declarations import takes
from keras_interest.settings.sampling import Sampling, evaluation_negatives, training_sampling
from keras_interest.settings.sections import Fitting, Splitting

_BATCHES = {"log": Batches, "event": Batches, "shared": SharedBatches, "in-batch": InBatchBatches}

# Rows × candidates × events in one forward pass of evaluation, which bounds its memory.
SCORING_BUDGET = 200_000


@dataclasses.dataclass(frozen=True, repr=False)
class Split:
    """A schema and three sets of batches. `split` makes one."""

    schema: Schema
    timeline: Timeline
    settings: Splitting

    def varied(self, splitting: Splitting) -> "Split":
        """The same events, batched as these settings say."""
        settings = self.settings.updated(splitting.flat("protocol", "model"))
        schema = dataclasses.replace(self.schema, max_history=settings.max_history)
        return Split(schema, self.timeline, settings)

    @functools.cached_property
    def train(self) -> Batches:
        """Shuffled, with new negatives each epoch."""
        sampling = training_sampling(self.schema.task, self.settings, Fitting(), head=None)
        return self.training_batches(sampling)

    def train_sharing(self, negatives: int, in_batch: bool = False) -> keras.utils.PyDataset:
        """As `train`, but a batch's rows share this many negatives, for a `DotHead`.

        With `in_batch`, the other rows' items are negatives too, and the labels are those of
        `keras_interest.losses.CorrectedSoftmax`.
        """
        if not self.schema.task.implicit:
            raise InputError("A log of impressions brings its own negatives. Use `train`.")
        sampling = Sampling("in-batch" if in_batch else "shared", negatives, "softmax")
        batches = self.training_batches(sampling)
        return ForStockKeras(batches, EXPECTED_COUNTS) if in_batch else batches

    def training_batches(self, sampling: Sampling) -> Batches:
        """Shuffled, with such negatives."""
        settings, rows, sampler = self.settings, self.rows(TRAIN), self.sampler(TRAIN)
        trained = self.timeline.items[self.timeline.parts == TRAIN]
        counts = np.maximum(np.bincount(trained, minlength=self.schema.items.size), 1.0)
        item_weights = hard = None
        if settings.negative_power:
            weights = counts[sampler.pool] ** settings.negative_power
            sampler = dataclasses.replace(sampler, weights=weights)
        if settings.inverse_frequency:
            item_weights = (counts**-settings.inverse_frequency).astype(np.float32)
            item_weights /= item_weights[self.timeline.items[rows]].mean()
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
        )

    @functools.cached_property
    def validation(self) -> Batches | None:
        """Each event against 99 fixed negatives, or the given labels. None with `refit`."""
        return self.fixed_batches(VALIDATION) if len(self.rows(VALIDATION)) else None

    @functools.cached_property
    def test(self) -> Batches:
        """Each event against 99 fixed negatives, or the given labels."""
        return self.fixed_batches(TEST)

    def rows(self, part: int) -> np.ndarray:
        """The timeline's rows that are samples of a part."""
        return np.flatnonzero(self.timeline.is_sample & (self.timeline.parts == part))

    def sampler(self, part: int) -> NegativeSampler:
        """Draws from the catalogue's items that occur in this part or an earlier one."""
        items = np.unique(self.timeline.items[self.timeline.parts <= part])
        given = self.timeline, items[items >= FIRST_ID], self.schema.exclude_seen
        if part == TRAIN:
            return NegativeSampler(*given)
        trained = np.zeros(self.schema.items.size, bool)
        trained[self.timeline.items[self.timeline.parts == TRAIN]] = True
        return MatchedSampler(*given, trained=trained)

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
        """Batches for evaluating a part, or some of its rows."""
        if negatives is None:
            negatives = evaluation_negatives(self.schema.task)
        size = int(np.clip(SCORING_BUDGET // ((1 + negatives) * self.schema.max_history), 1, 1024))
        rows = self.rows(part) if rows is None else rows
        return Batches(self.timeline, self.schema, rows, self.sampler(part), negatives, size)

    def describe(self) -> str:
        """The size of each split, and whether seen items are excluded."""
        counts = (f"{len(self.rows(part)):,} {name}" for part, name in enumerate(PART_NAMES))
        seen = "excluded" if self.schema.exclude_seen else "allowed"
        return f"Samples: {', '.join(counts)}. Items that a user has seen are {seen}."

    def __repr__(self) -> str:
        return f"Split({self.describe()})"


@takes(Splitting)
def split(log: EventLog, **settings: Any) -> Split:
    """Split a log in the way that suits its kind, and fit a schema to the training split.

    Events and ratings are split leave-one-out: each user's last (liked) event is test, and the
    one before is validation. Sessions and impressions are split by time: the latest are test, and
    those before them are validation.

    Args:
        log: From `read_events`.
        **settings: Those of splitting.

    Raises:
        InputError: When the log is too small to split.
    """
    return split_log(log, Splitting(**settings))


def split_log(log: EventLog, splitting: Splitting) -> Split:
    """`split`, with its settings as a section."""
    groups, cutoffs = partitioning.history_cutoffs(log)
    offsets = np.r_[0, np.cumsum(np.bincount(log.users))]
    is_sample = ~log.repeats & (log.labels | (log.kind == "impressions"))
    fractions = splitting.validation_fraction, splitting.test_fraction
    if log.kind == "impressions":
        parts = partitioning.by_time(log.nanoseconds[groups], groups, *fractions)
    elif log.kind == "sessions":
        parts = partitioning.by_time(log.nanoseconds[offsets[log.users]], log.users, *fractions)
        # A session's first click teaches the item prior, but tests nothing about histories.
        is_sample = is_sample & ((parts == TRAIN) | (cutoffs > offsets[log.users]))
    else:
        parts = partitioning.leave_one_out(log)
    held = partitioning.new_item_parts(log, splitting.new_items)[log.items]
    _check_parts(log, parts, is_sample & (held == TRAIN))
    if splitting.refit:
        parts[parts == VALIDATION] = held[held == VALIDATION] = TRAIN
    is_new = held != TRAIN
    parts, is_sample = np.where(is_new, held, parts), is_sample & ~is_new

    encoded = encode(log, np.flatnonzero(parts == TRAIN), splitting)
    is_sample[encoded.reviewed] = False
    if not is_sample[parts == TRAIN].any():
        raise InputError(
            f"{log.source}: Every training event's review became a feature, so none is left to "
            "learn from. Give a longer log, or leave the setting review_column out."
        )
    schema, user_ids = encoded.schema, encoded.user_ids
    timeline = Timeline(
        offsets=np.pad(offsets, (0, len(user_ids) - len(log.user_ids)), mode="edge"),
        items=schema.items.encode(log.item_ids)[log.items],
        seconds=log.nanoseconds // (10**9 if log.has_times else 1),
        labels=log.labels,
        parts=parts,
        is_sample=is_sample,
        groups=groups,
        cutoffs=cutoffs,
        history_rows=np.flatnonzero((log.labels | (log.kind != "impressions")) & ~is_new),
        user_indices=schema.users.encode(user_ids) if schema.users else np.zeros(0, np.int32),
        user_ids=user_ids,
        features=encoded.features,
    )
    return Split(schema, timeline, splitting)


def _check_parts(log: EventLog, parts: np.ndarray, is_sample: np.ndarray) -> None:
    needs = {
        "events": "users with three or more events to predict",
        "ratings": "users with three or more liked events",
        "sessions": "three or more sessions that start at different times and have several events",
        "impressions": "impressions at three or more different times",
    }
    for part, name in enumerate(PART_NAMES):
        labels = log.labels[is_sample & (parts == part)]
        if not len(labels):
            raise InputError(
                f"{log.source}: The {name} part would be empty, since splitting needs "
                f"{needs[log.kind]}. Give a longer log, or check its columns with `inspect`."
            )
        if log.kind == "impressions" and labels.min() == labels.max():
            raise InputError(
                f"{log.source}: Every label in the {name} part is {int(labels[0])}, and each split "
                "needs both classes. Give a longer log, or change the settings "
                "validation_fraction and test_fraction."
            )
