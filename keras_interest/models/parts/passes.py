"""The forward passes of training whose batches share one row of candidates."""

from collections.abc import Mapping
from typing import NamedTuple

import keras
from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, or_zero, pad, serializable
from keras_interest.layers._selection import indices_of, latest, take
from keras_interest.models.parts.attention import KeepAttention
from keras_interest.models.parts.shortlist import BranchInput, ShortlistBlend, draw
from keras_interest.models.parts.walking import Values, call_of, node_of
from keras_interest.schema.inputs import ALLOWED, EXPECTED_COUNTS, OWN_COLUMNS, PLACES, QUANTILES


@serializable
class LatestState(Layer):
    """Of causal states `(B, T, D)`, the latest event's; zeros for an empty history.

    It marks where `at_every_position` can take the state of any event in its place.
    """

    def call(self, states: Tensor, real: Tensor) -> Tensor:
        return take(states, latest(indices_of(real), 1))[:, 0]

    def compute_mask(self, states: Tensor, previous_mask: Tensor | None) -> None:
        return None

    def compute_output_shape(self, states_shape: Shape, real_shape: Shape) -> Shape:
        return (states_shape[0], states_shape[2])


class BothStages(NamedTuple):
    """The branch's logits `(B, C)`; and the ranker's `(B, 1 + N)`, corrected, with their labels."""

    branch: Tensor
    ranker: Tensor
    labels: Tensor


def at_every_position(model: keras.Model, batch: Mapping[str, Tensor]) -> Tensor:
    """Logits `(B, C)` for the events at the batch's places in its few histories `(W, T)`."""
    values, node, logits = Values(model, batch), call_of(model, LatestState), model.outputs[0]
    states = values[node.input_tensors[0]]
    end_to_end = ops.reshape(states, (1, -1, states.shape[-1]))
    values[node.outputs[0]] = take(end_to_end, ops.reshape(batch[PLACES], (1, -1)))[0]
    if isinstance(node_of(logits).operation, KeepAttention):
        logits = node_of(logits).input_tensors[0]
    return values[logits]


def through_both_stages(model: keras.Model, batch: Mapping[str, Tensor]) -> BothStages:
    """The branch scores the shared candidates, and the ranker those that are drawn from it.

    A negative that is expected `N·p` times has `log(N·p)` taken from its logit. The ranker's
    softmax then estimates the one over all candidates.
    """
    values, events = Values(model, batch), call_of(model, BranchInput)
    values[events.outputs[0]] = values[events.input_tensors[0]]
    ranker, branch, _ = call_of(model, ShortlistBlend).input_tensors
    logits, quantiles = values[branch], batch[QUANTILES]
    drawn, shares = draw(log_q_corrected(logits, batch, True), batch[ALLOWED], quantiles)
    columns = ops.concatenate([batch[OWN_COLUMNS], drawn], axis=1)
    # Their vectors are among the branch's, so no item is encoded again.
    ids = model.input["candidates"]
    for tensor in (ids, node_of(branch).input_tensors[1]):
        values[tensor] = ops.take(ops.squeeze(values[tensor], 0), columns, axis=0)
    # A row that has no negative, as one that fills up a device's share, is padding to Dice.
    values[ids] = or_zero(ops.any(shares > 0, axis=1, keepdims=True), values[ids])

    expected = ops.cast(ops.shape(quantiles)[1], "float32") * shares
    if EXPECTED_COUNTS in batch:
        expected = expected * ops.take(batch[EXPECTED_COUNTS][0], drawn, axis=0)
    own_first = [(0, 0), (1, 0)]
    labels = pad(ops.cast(shares > 0, "float32") - 1, own_first, 1)
    return BothStages(logits, values[ranker] - pad(_log(expected), own_first), labels)


def log_q_corrected(logits: Tensor, batch: Mapping[str, Tensor], negative: Tensor) -> Tensor:
    """Less the logarithm of how often each negative is expected, where the batch says so.

    An event's own item isn't there by chance, so its logit stays.
    """
    if EXPECTED_COUNTS not in batch:
        return logits
    return logits - ops.cast(negative, logits.dtype) * _log(batch[EXPECTED_COUNTS])


def _log(expected: Tensor) -> Tensor:
    return ops.log(ops.maximum(expected, 1e-30))
