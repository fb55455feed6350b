"""The base classes of the signals."""

from typing import Any, ClassVar, Self

import keras
import numpy as np
from keras import ops

from keras_interest.layers._common import (
    UNKNOWN,
    MaskConsumingLayer,
    Tensor,
    check_positive,
    or_zero,
)
from keras_interest.layers._table import read_rows
from keras_interest.schema.features import FIRST_ID
from keras_interest.signals.events import Counter, Events, Tables
from keras_interest.signals.item_lists import largest

# A signal of items is a reason only for this many of those that it proposes.
_LEADING = 20


class Signal(MaskConsumingLayer):
    """A layer that turns counts into features of candidates, and proposes candidates of its own.

    Its counts are tables of non-trainable weights, with a row for each item index. They start
    empty, and `training.count_signals` fills them. A signal takes item indices, in which 0 is
    padding. An index that its tables lack counts as an unknown item.

    Args:
        num_items: The number of item indices, which is `schema.items.size`.

    Attributes:
        feature_names: The name of each feature that `call` returns.
        reason: The words by which `explain` names this signal. `{}` stands for a past item.
        share: How many places on a shortlist it gets for each two of the retriever's.
    """

    default_name: ClassVar[str]
    feature_names: tuple[str, ...]
    reason: str = ""
    share: float = 1.0

    def __init__(self, num_items: int, **kwargs: Any) -> None:
        check_positive(num_items=num_items)
        super().__init__(**{"name": self.default_name} | kwargs | {"dtype": "float32"})
        self.num_items = num_items
        self.built = True

    def call(self, history: Tensor, candidates: Tensor) -> Tensor:
        """Return the features `(B, C, F)` of `candidates` `(B, C)`, after `history` `(B, T)`."""
        history, candidates = self._known(history), self._known(candidates)
        # A batch's rows may share one row of candidates.
        return self.features(history, candidates + 0 * ops.sum(history, axis=1, keepdims=True))

    def top_k(self, history: Tensor, k: int, allowed: Tensor | None = None) -> Tensor:
        """Return the `k` items `(B, k)` that this signal proposes, best first, and then padding.

        Args:
            history: `(B, T)`, oldest first.
            k: How many items.
            allowed: Booleans `(B, num_items)` that say which items a row may get. By default all.
        """
        return self.proposals(self._known(history), k, allowed)

    def features(self, history: Tensor, candidates: Tensor) -> Tensor:
        """Do the work of `call`, on indices that the tables have. A subclass defines it."""
        raise NotImplementedError

    def proposals(self, history: Tensor, k: int, allowed: Tensor | None) -> Tensor:
        """Do the work of `top_k`, on indices that the tables have. A subclass defines it."""
        raise NotImplementedError

    def causes(self, history: Tensor, candidates: Tensor) -> Tensor:
        """Return the item `(B, C)` that makes this signal a reason for each candidate, or 0."""
        return ops.zeros_like(candidates)

    def counter(self, events: Events) -> Counter:
        """Return the object that counts these events into this signal's tables."""
        return Counter()

    def assign(self, tables: Tables) -> None:
        """Set the named tables. Rows past the end of an array become empty."""
        for name, values in tables.items():
            weight = getattr(self, name)
            values = np.asarray(values, weight.dtype)[: self.num_items]
            if spare := self.num_items - len(values):
                values = np.pad(values, [(0, spare)] + [(0, 0)] * (values.ndim - 1))
            weight.assign(values)

    def resized(self, num_items: int) -> Self:
        """Return a copy of this signal, with its counts, for a catalogue of another size."""
        copy = self.from_config(self.get_config() | {"num_items": num_items})
        copy.assign({weight.name: ops.convert_to_numpy(weight) for weight in self.weights})
        return copy

    def compute_output_spec(self, history: Tensor, candidates: Tensor) -> Tensor:
        shape = (history.shape[0], candidates.shape[1], len(self.feature_names))
        return keras.KerasTensor(shape, "float32")

    def _add_table(self, name: str, *row: int, dtype: str = "float32") -> keras.Variable:
        shape = (self.num_items, *row)
        return self.add_weight(shape, "zeros", dtype, trainable=False, autocast=False, name=name)

    def _known(self, items: Tensor) -> Tensor:
        items = ops.cast(items, "int32")
        return ops.where(ops.logical_and(items >= 0, items < self.num_items), items, UNKNOWN)


class ItemSignal(Signal):
    """A signal whose features depend on the item alone, and are the rows of one table."""

    def __init__(self, num_items: int, **kwargs: Any) -> None:
        super().__init__(num_items, **kwargs)
        self.table = self._add_table("table", len(self.feature_names))
        # Items are proposed in this order, and never where it is 0.
        self.priority = self._add_table("priority")

    def features(self, history: Tensor, candidates: Tensor) -> Tensor:
        return read_rows(self.table, candidates)

    def proposals(self, history: Tensor, k: int, allowed: Tensor | None) -> Tensor:
        return self._best(ops.convert_to_tensor(self.priority), history, k, allowed)

    def causes(self, history: Tensor, candidates: Tensor) -> Tensor:
        if not self.reason:
            return super().causes(history, candidates)
        leading = self.top_k(history, _LEADING)[:, None]
        return or_zero(ops.any(ops.equal(candidates[..., None], leading), axis=-1), candidates)

    def _best(self, scores: Tensor, history: Tensor, k: int, allowed: Tensor | None) -> Tensor:
        if allowed is None:
            allowed = ops.ones((ops.shape(history)[0], 1), "bool")
        best, items = largest(ops.reshape(or_zero(allowed, scores[None]), (-1, self.num_items)), k)
        return or_zero(ops.logical_and(best > 0, items >= FIRST_ID), ops.cast(items, "int32"))
