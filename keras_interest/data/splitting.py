"""Splits an event log into training, validation and test batches."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from keras_interest.data import partitioning
from keras_interest.data.batching.batches import Batches, InBatchBatches, SharedBatches
from keras_interest.data.batching.hard_negatives import HardNegatives
from keras_interest.data.batching.negatives import MatchedSampler, NegativeSampler
from keras_interest.data.encoding import encode
from keras_interest.data.log import EventLog
from keras_interest.data.partitioning import PART_NAMES, TEST, TRAIN, VALIDATION
from keras_interest.data.texts import TextSettings
from keras_interest.data.timeline import Timeline
from keras_interest.errors import InputError
from keras_interest.schema import Schema
from keras_interest.schema.features import FIRST_ID
from keras_interest.settings.spaces import searches
from keras_interest.settings.types import (
    Candidates,
    File,
    Fraction,
    HistoryLength,
    NonNegativeInt,
    PositiveInt,
    Power,
    Seed,
    Share,
    SmallShare,
)

TRAINING_NEGATIVES = 15
EVALUATION_NEGATIVES = 99

# Rows × candidates × events in one forward pass of evaluation, which bounds its memory.
SCORING_BUDGET = 200_000


@dataclasses.dataclass(frozen=True, repr=False)
class Split:
    """A schema and three sets of batches. `split` makes one, and explains the other fields."""

    schema: Schema
    timeline: Timeline
    negatives: int | None = None
    batch_size: int = 256
    group_by_length: bool = True
    seed: int = 0
    negative_power: float = 0.0
    inverse_frequency: float = 0.0
    hard_negatives: int = 0
    category_feature: str | None = None
    new_items: float = 0.0

    # The settings of `split` that change the batches, but not the events or their parts.
    VARIABLE: ClassVar = (
        "max_history",
        "negatives",
        "batch_size",
        "group_by_length",
        "seed",
        "negative_power",
        "inverse_frequency",
        "hard_negatives",
        "category_feature",
    )

    def varied(self, settings: Mapping[str, Any]) -> "Split":
        """The same events, batched as those of these settings that are in `VARIABLE` say."""
        changes = {name: settings[name] for name in self.VARIABLE if name in settings}
        max_history = changes.pop("max_history", self.schema.max_history)
        schema = dataclasses.replace(self.schema, max_history=max_history)
        return dataclasses.replace(self, schema=schema, **changes)

    @functools.cached_property
    def train(self) -> Batches:
        """Shuffled, with new negatives each epoch."""
        negatives = 0 if self.schema.has_labels else self.negatives or TRAINING_NEGATIVES
        return self._training_batches(Batches, negatives)

    def train_sharing(self, negatives: int, in_batch: bool = False) -> Batches:
        """As `train`, but a batch's rows share this many negatives, for a `DotHead`.

        With `in_batch`, the other rows' items are negatives too, and the labels are those of
        `keras_interest.losses.CorrectedSoftmax`.
        """
        if self.schema.has_labels:
            raise InputError("A log of impressions brings its own negatives. Use `train`.")
        return self._training_batches(InBatchBatches if in_batch else SharedBatches, negatives)

    def _training_batches(self, kind: type[Batches], negatives: int) -> Batches:
        rows, sampler, item_weights = self.rows(TRAIN), self.sampler(TRAIN), None
        trained = self.timeline.items[self.timeline.parts == TRAIN]
        counts = np.maximum(np.bincount(trained, minlength=self.schema.items.size), 1.0)
        if self.negative_power:
            sampler = dataclasses.replace(
                sampler, weights=counts[sampler.pool] ** self.negative_power
            )
        if self.inverse_frequency:
            item_weights = (counts**-self.inverse_frequency).astype(np.float32)
            item_weights /= item_weights[self.timeline.items[rows]].mean()
        hard = None
        if self.hard_negatives:
            if self.schema.has_labels:
                raise InputError(
                    "A log of impressions brings its own negatives. Leave hard_negatives out."
                )
            category = self.schema.category(self.category_feature, "The setting hard_negatives")
            hard = HardNegatives(
                sampler, self.schema.item_table[category.name], self.hard_negatives
            )
        return kind(
            self.timeline,
            self.schema,
            rows,
            sampler,
            negatives,
            self.batch_size,
            self.seed,
            self.group_by_length,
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
        if self.schema.has_labels or any(sampler.draw(chunk, 1, 0).any() for chunk in chunks):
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
            negatives = 0 if self.schema.has_labels else EVALUATION_NEGATIVES
        size = int(np.clip(SCORING_BUDGET // ((1 + negatives) * self.schema.max_history), 1, 1024))
        rows = self.rows(part) if rows is None else rows
        return Batches(self.timeline, self.schema, rows, self.sampler(part), negatives, size)

    def describe(self) -> str:
        """The size of each part, and whether seen items are excluded."""
        counts = (f"{len(self.rows(part)):,} {name}" for part, name in enumerate(PART_NAMES))
        seen = "excluded" if self.schema.exclude_seen else "allowed"
        return f"Samples: {', '.join(counts)}. Items that a user has seen are {seen}."

    def __repr__(self) -> str:
        return f"Split({self.describe()})"


@searches(max_history=[10, 20, 50, 100], negatives=[15, 7, 31, 63])
def split(
    log: EventLog,
    *,
    max_history: HistoryLength = 50,
    negatives: Candidates | None = None,
    negative_power: Power = 0.0,
    inverse_frequency: Share = 0.0,
    hard_negatives: NonNegativeInt = 0,
    category_feature: str | None = None,
    batch_size: PositiveInt = 256,
    exclude_seen: bool | None = None,
    validation_fraction: Fraction = 0.1,
    test_fraction: Fraction = 0.1,
    new_items: SmallShare = 0.0,
    vocabulary_size: PositiveInt = 8000,
    bert_vocabulary: File | None = None,
    protected_terms: File | list[str] | None = None,
    description_tokens: PositiveInt = 256,
    review_tokens: PositiveInt = 128,
    group_by_length: bool = True,
    refit: bool = False,
    seed: Seed = 0,
) -> Split:
    """Split a log in the way that suits its kind, and fit a schema to the training part.

    Events and ratings: each user's last (liked) event is test, and the one before is validation.
    Sessions and impressions: the latest are test, and those before them are validation.

    Args:
        log: From `read_events`.
        max_history: A sample's history is cut to this many latest events.
        negatives: Sampled negatives for each training event. By default 15, unless `fit` can
            share a larger pool among a batch. Impressions bring their own.
        negative_power: An item is drawn as a training negative in proportion to its count to
            this power: 0 is uniform, above 0 favours popular items, and below 0 the tail.
        inverse_frequency: A training event's loss is divided by its item's count to this power.
            The weights are scaled to a mean of 1.
        hard_negatives: More negatives for each training event, from its item's own category.
        category_feature: The item feature that counts as the category; see `Schema.category`.
        batch_size: Training samples in a batch.
        exclude_seen: Whether a user's earlier items are kept out of negatives, evaluation against
            all items, and recommendations. By default, on where that would hide under 1% of the
            training events to predict.
        validation_fraction: Share of sessions or impressions for validation.
        test_fraction: Share of sessions or impressions for test.
        new_items: Share of the items to keep out of training and of every history, half for
            validation and half for test. `evaluate` then ranks their events among them.
        vocabulary_size: Subwords to learn from the text. Every character is kept, even past it.
        bert_vocabulary: A BERT model's folder or hub name, whose subwords to use instead.
        protected_terms: Terms to keep as one token each: a list, or a file with one on each line.
        description_tokens: Each text of the item and user tables is cut to this many.
        review_tokens: An item's or a user's gathered reviews are cut to this many.
        group_by_length: Whether a training batch holds histories of like length, which is faster.
        refit: Whether the validation part joins the training part, for a last fit.
        seed: Of training's order and negatives. Those of evaluation never change.

    Raises:
        InputError: When the log is too small to split.
    """
    groups, cutoffs = partitioning.history_cutoffs(log)
    offsets = np.r_[0, np.cumsum(np.bincount(log.users))]
    is_sample = ~log.repeats & (log.labels | (log.kind == "impressions"))
    fractions = validation_fraction, test_fraction
    if log.kind == "impressions":
        parts = partitioning.by_time(log.nanoseconds[groups], groups, *fractions)
    elif log.kind == "sessions":
        parts = partitioning.by_time(log.nanoseconds[offsets[log.users]], log.users, *fractions)
        # A session's first click teaches the item prior, but tests nothing about histories.
        is_sample = is_sample & ((parts == TRAIN) | (cutoffs > offsets[log.users]))
    else:
        parts = partitioning.leave_last_out(log)
    held = partitioning.new_item_parts(log, new_items)[log.items]
    _check_parts(log, parts, is_sample & (held == TRAIN))
    if refit:
        parts[parts == VALIDATION] = held[held == VALIDATION] = TRAIN
    is_new = held != TRAIN
    parts, is_sample = np.where(is_new, held, parts), is_sample & ~is_new

    text = TextSettings(
        vocabulary_size, bert_vocabulary, protected_terms, description_tokens, review_tokens
    )
    encoded = encode(log, np.flatnonzero(parts == TRAIN), max_history, exclude_seen, text)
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
        remembered=np.flatnonzero((log.labels | (not schema.has_labels)) & ~is_new),
        user_indices=schema.users.encode(user_ids) if schema.users else np.zeros(0, np.int32),
        user_ids=user_ids,
        features=encoded.features,
    )
    return Split(
        schema,
        timeline,
        negatives,
        batch_size,
        group_by_length,
        seed,
        negative_power,
        inverse_frequency,
        hard_negatives,
        category_feature,
        new_items,
    )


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
                f"{log.source}: The {name} part would be empty, since a split needs "
                f"{needs[log.kind]}. Give a longer log, or check its columns with `inspect`."
            )
        if log.kind == "impressions" and labels.min() == labels.max():
            raise InputError(
                f"{log.source}: Every label in the {name} part is {int(labels[0])}, and each part "
                "needs both classes. Give a longer log, or change the settings "
                "validation_fraction and test_fraction."
            )
