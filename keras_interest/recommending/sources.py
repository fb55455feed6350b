"""Merges the candidates of the retriever and of the signals into one shortlist."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest.data.timeline import Timeline
from keras_interest.layers._common import PADDING, Tensor, pad
from keras_interest.models.composed.mixing import features_of
from keras_interest.models.composed.tracing import predicted
from keras_interest.recommending.two_stage import NO_SCORE, Ranking
from keras_interest.schema.schema import Schema
from keras_interest.signals import Signal
from keras_interest.signals.item_lists import first_distinct
from keras_interest.signals.own_items import MOST_EVENTS

# A signal proposes this many items times its `share`. The retriever's share is 2.
_PROPOSED, _RETRIEVERS_SHARE = 40, 2
# The first stage's logit for an item that the networks know nothing of. Such items would all tie,
# so they come last there, and reach a shortlist through the signals.
BLANK = -1e30


def merged(
    signals: Sequence[Signal], history: Tensor, retrieved: Tensor, allowed: Tensor
) -> Tensor:
    """Return a shortlist as long as the `retrieved` items `(B, N)`, which are best first.

    The retriever and the signals take turns, each as often as its share says, and an item that is
    on the list already is skipped. So a shorter list is always the start of a longer one.
    """
    shares = [*(signal.share for signal in signals), _RETRIEVERS_SHARE]
    counts = [round(_PROPOSED * share) for share in shares]
    lists = [s.top_k(history, n, allowed) for s, n in zip(signals, counts, strict=False)]
    retrieved = ops.cast(retrieved, "int32")
    lists.append(pad(retrieved, [(0, 0), (0, counts[-1])])[:, : counts[-1]])
    turns = np.concatenate([np.arange(1, count + 1) / count for count in counts])
    in_turns = ops.take(ops.concatenate(lists, axis=1), np.argsort(turns, kind="stable"), axis=1)
    every = ops.concatenate([in_turns, retrieved], axis=1)
    return first_distinct(every, ops.shape(retrieved)[1], signals[0].num_items)


def shortlisted(
    signals: Sequence[Signal], history: Tensor, retrieved: Tensor, allowed: Tensor
) -> dict[str, Any]:
    """Return the `merged` shortlist as `items`, and each signal's `features` of those."""
    items = merged(signals, history, retrieved, allowed)
    return {"items": items, "features": features_of(signals, history, items)}


def as_ranking(items: Tensor) -> Ranking:
    """Return a shortlist in the form that `top_k` takes from its first stage."""
    return Ranking(ops.where(ops.equal(items, PADDING), NO_SCORE, 0.0), items)


class SignalFunction(keras.Model):
    """Runs a function of some signals on NumPy arrays, and compiles it once that pays.

    The function's arguments are arrays with a row for each request.
    """

    def __init__(self, function: Callable[..., Any], signals: Sequence[Signal]) -> None:
        super().__init__()
        self._function, self.signals = function, list(signals)
        self.jit_compile, self.built = keras.config.backend() == "jax", True

    def call(self, inputs: Mapping[str, Tensor]) -> Any:
        return self._function(**inputs)

    def run(self, **inputs: np.ndarray) -> Any:
        """Return the function's results as NumPy arrays."""
        rows = len(next(iter(inputs.values())))
        if self.jit_compile:  # Each new shape is compiled anew.
            filled = np.resize(np.arange(rows), _rounded_up(rows))
            inputs = {name: x[filled] for name, x in inputs.items()}
        return keras.tree.map_structure(lambda x: x[:rows], predicted(self, inputs, shapes={}))


def whole_histories(
    schema: Schema, timeline: Timeline, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Return as much `(B, T)` of these spans of history as any signal reads."""
    if schema.history_labels:
        timeline, starts, ends = timeline.of_positives(starts, ends)
    longest = int(np.max(ends - starts, initial=0))
    return timeline.latest_items(starts, ends, min(_rounded_up(longest), MOST_EVENTS))


def _rounded_up(length: int) -> int:
    """Return the next of a few lengths, 8, 32, 128 and so on, so that JAX seldom compiles anew."""
    return 2 * 4 ** max(1, int(max(length, 1) - 1).bit_length() // 2)
