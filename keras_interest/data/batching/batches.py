"""Cuts batches from a timeline."""

import functools
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from keras_interest.data import blocks
from keras_interest.data.batching.arranging import Arrangement
from keras_interest.data.batching.hard_negatives import HardNegatives
from keras_interest.data.batching.negatives import NegativeSampler
from keras_interest.data.batching.windows import Windows
from keras_interest.data.random_bits import fractions, random_bits
from keras_interest.data.timeline import POSITIONS, WEIGHTS, Timeline
from keras_interest.schema.features import PADDING
from keras_interest.schema.inputs import (
    ALLOWED,
    EXPECTED_COUNTS,
    OWN_COLUMNS,
    QUANTILES,
    SLOTS,
)
from keras_interest.schema.requests import candidate_inputs
from keras_interest.schema.schema import Schema

# Inputs, labels and, where there are any, sample weights.
Batch = tuple[Any, ...]
# The inputs on the candidates' axis, and the labels.
Slates = tuple[dict[str, np.ndarray], np.ndarray]


@contextmanager
def ignoring_spare_inputs() -> Iterator[None]:
    """Keep Keras from warning that a batch holds inputs which the model doesn't take."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".* Ignored fields: ")
        yield


class Batches(keras.utils.PyDataset):
    """Pairs of inputs and labels `(B, C)`, for `fit`, `evaluate` and `predict`.

    Several labels are `(B, C, K)`. Where events have weights, those are a third part, `(B, 1)`.

    With negatives, a row's first candidate is the event's own item. A batch is only as wide as
    its longest history needs, rounded up to one of a few widths so that JAX compiles seldom.

    Args:
        timeline: The events.
        schema: Their features.
        rows: The events to predict.
        sampler: Draws the negatives.
        negatives: Negatives for each event. With 0, the labels are the log's own.
        batch_size: Rows in a batch.
        seed: With a seed, each epoch has a new order and new negatives. Without, they are fixed.
        group_by_length: Whether a batch's histories are of like length, which saves padding.
        item_weights: The loss's weight for an event of each item.
        hard_negatives: Draws more negatives for each event, which follow the others.
        in_windows: Whether a user's events share their history, for a causal model.
        drawn: How many hard negatives a ranker draws from shared candidates.
    """

    def __init__(
        self,
        timeline: Timeline,
        schema: Schema,
        rows: np.ndarray,
        sampler: NegativeSampler,
        negatives: int,
        batch_size: int,
        seed: int | None = None,
        group_by_length: bool = True,
        item_weights: np.ndarray | None = None,
        hard_negatives: HardNegatives | None = None,
        in_windows: bool = False,
        drawn: int = 0,
    ) -> None:
        # With workers, Keras turns tf.data's autotuning off. Its thread, asleep for ever longer,
        # otherwise holds up the end of a pass for as long as the pass itself took.
        # The other backends may take a batch to build the model. Keras then replays what its
        # workers had queued in place of the pass's last batches, so there it gets none.
        super().__init__(workers=2 if keras.config.backend() == "tensorflow" else 1)
        self.timeline = timeline
        self.schema = schema
        self.sampler = sampler
        self.negatives = negatives
        self.batch_size = batch_size
        self.item_weights = item_weights
        self.hard_negatives = hard_negatives
        self.drawn = drawn
        self._rows = rows
        self._random = None if seed is None else np.random.default_rng(seed)

        self._windows = Windows(timeline, schema, rows) if in_windows else None
        self._widths = self._windows.widths if self._windows else timeline.widths(schema, rows)
        if not group_by_length:
            self._widths[:] = self._widths.max(initial=1)
        self._arrange()

    @property
    def rows(self) -> np.ndarray:
        """The timeline's row for each sample, in the order of the batches."""
        return self._rows[np.concatenate([self._batches[n] for n in range(len(self))])]

    def rows_in(self, index: int) -> np.ndarray:
        """Return the timeline's row for each sample of one batch."""
        return self._rows[self._batches[index]]

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, index: int) -> Batch:
        return self.cut(index)

    def cut(self, index: int, indices: np.ndarray | slice = slice(None)) -> Batch:
        """Return these rows of one batch, with the negatives that they have in the whole of it."""
        rows, width = self.rows_in(index), self._widths[self._batches[index]].max()
        if self._windows:
            # See `Arrangement`: the first two batches must differ in their number of windows too.
            inputs = self._windows.inputs(self._batches[index][indices], width, int(index == 0))
        else:
            inputs = self.timeline.inputs(self.schema, rows[indices], width)
        candidates, labels = self._slates(rows, indices)
        if self.item_weights is None and WEIGHTS not in self.timeline.features:
            return inputs | candidates, labels
        weights = self._weights(rows[indices]) / self._mean_weight
        return inputs | candidates, labels, weights[:, None]

    def _weights(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows' weights, without the down-sampling that the loss makes up for."""
        weights, skipped = self.timeline.weights(rows), self.timeline.outcomes(rows)[:, 0] == 0
        weights = np.where(skipped, weights * self.schema.task.negatives_kept, weights)
        by_item = self.item_weights
        return weights if by_item is None else weights * by_item[self.timeline.items[rows]]

    @functools.cached_property
    def _mean_weight(self) -> float:
        return float(self._weights(blocks.thinned(self._rows)).mean()) or 1.0

    def _slates(self, rows: np.ndarray, indices: np.ndarray | slice) -> Slates:
        rows = rows[indices]
        own = self.timeline.own_candidates(self.schema, rows)
        labels = self.timeline.outcomes(rows)
        if not self.negatives:
            if POSITIONS in self.timeline.features:
                own[SLOTS] = self.timeline.features[POSITIONS][rows][:, None]
            return own, labels if labels.shape[1] == 1 else labels[:, None]
        negatives = self.sampler.draw(rows, self.negatives, self._batches.negatives_seed)
        negatives = np.hstack([negatives, self._hard(rows)])
        labels = np.hstack([labels, np.where(negatives == PADDING, -1, 0)], dtype=np.float32)
        return candidate_inputs(self.schema, np.hstack([own["candidates"], negatives])), labels

    def _hard(self, rows: np.ndarray) -> np.ndarray:
        if self.hard_negatives is None:
            return np.zeros((len(rows), 0), np.int32)
        return self.hard_negatives.draw(rows, self._batches.negatives_seed)

    def __iter__(self) -> Iterator[Batch]:
        return (self[index] for index in range(len(self)))

    def on_epoch_end(self) -> None:
        if self._random is not None:
            self._arrange()

    def _arrange(self) -> None:
        groups = self._windows.numbers if self._windows else None
        self._batches = Arrangement(self._widths, groups, self.batch_size, self._random)


class SharedBatches(Batches):
    """Batches whose rows share their negatives, for a model that ends in a `DotHead`.

    The candidates are one row `(1, B + N)`: each event's own item, then the negatives. In the
    labels `(B, B + N)`, other events' items are padding, since as negatives they would
    count against popular items. Any hard negatives follow, each for its own event alone.
    """

    def _slates(self, rows: np.ndarray, indices: np.ndarray | slice) -> Slates:
        inputs, labels = self._shared(rows)
        labels = labels[indices]
        if self.drawn:
            # One draw from each of equal steps of a row's distribution varies less than free ones.
            bits = random_bits(self._batches.negatives_seed, rows[indices], self.drawn)
            quantiles = (np.arange(self.drawn) + fractions(bits)) / self.drawn
            inputs[QUANTILES], inputs[ALLOWED] = quantiles.astype(np.float32), labels == 0
            inputs[OWN_COLUMNS] = np.arange(len(rows), dtype=np.int32)[indices, None]
        return inputs, labels.astype(np.float32)

    def _shared(self, rows: np.ndarray) -> Slates:
        negatives = self.sampler.draw_for_all(rows, self.negatives, self._batches.negatives_seed)
        allowed = self.sampler.allowed_among(rows, negatives)
        own, hard = self.timeline.items[rows], self._hard(rows)
        itself = np.eye(len(rows), dtype=np.int8)
        its_hard = np.repeat(itself, hard.shape[1], axis=1) * (hard.ravel() != PADDING)
        candidates = np.hstack([own, negatives, hard.ravel()])[None]
        labels = np.hstack([2 * itself, allowed, its_hard]) - 1
        return candidate_inputs(self.schema, candidates), labels


class InBatchBatches(SharedBatches):
    """`SharedBatches` in which the other events' items are negatives too.

    Those come by popularity. So for the logQ correction, a batch also holds how often each
    candidate is expected among the events and the drawn negatives, `(1, C)`.
    """

    def _shared(self, rows: np.ndarray) -> Slates:
        inputs, labels = super()._shared(rows)
        candidates = inputs["candidates"]
        items, columns = np.unique(candidates[0, : len(rows)], return_inverse=True)
        allowed, by_chance = self.sampler.allowed_among(rows, items)[:, columns], len(rows)
        if self._windows:
            # A window's other events are in the batch for certain, and would count far too much.
            together = self._windows.together(rows)
            allowed &= ~together
            by_chance -= together.sum(axis=1).mean() - 1
        labels[:, : len(rows)][allowed] = 0
        in_events, in_draws = self._shares
        expected = by_chance * in_events[candidates] + in_draws[candidates]
        return inputs | {EXPECTED_COUNTS: expected.astype(np.float32)}, labels

    @functools.cached_property
    def _shares(self) -> tuple[np.ndarray, np.ndarray]:
        """Each item's share of the events, and its chance to be among a batch's drawn negatives."""
        size, sampler = self.schema.items.size, self.sampler
        in_events = blocks.counts(self.timeline.items, size, self._rows) / len(self._rows)
        weights = np.ones(len(sampler.pool)) if sampler.weights is None else sampler.weights
        in_draws = np.zeros(size)
        in_draws[sampler.pool] = np.minimum(self.negatives * weights / weights.sum(), 1)
        return in_events, in_draws
