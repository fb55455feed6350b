"""The signal of the items that the user has had before."""

from keras import ops

from keras_interest.layers._common import PADDING, Tensor, later_events, or_zero, serializable
from keras_interest.signals.item_lists import best_by_sum, sums_by_item
from keras_interest.signals.signal import Signal

# No signal reads more of a history than this many of its latest events.
MOST_EVENTS = 2048
_HALF_LIVES = (3.0, 30.0, 300.0)


@serializable
class OwnItems(Signal):
    """Says how often the user has had each candidate, and how many events ago.

        recent_h = log(1 + Σ 2^(−r / h))

    The sum is over the candidate's events in the history, of which `r` later events follow each.
    The count is also given as a share of the history, and of the count of the user's most frequent
    item, which stands in for the number of baskets. The signal reads the latest 2,048 events,
    whatever `max_history` is. It has no tables, and proposes the user's most frequent items.

    Args:
        num_items: The number of item indices.

    Examples:
        >>> import numpy as np
        >>> np.array(OwnItems(9).top_k(np.array([[5, 7, 5, 3, 0]]), 4)).tolist()
        [[5, 3, 7, 0]]
    """

    default_name, reason = "own", "seen or bought before"
    feature_names = (
        "count",
        *(f"half-life {h:.0f} events" for h in _HALF_LIVES),
        "share of events",
        "share of the most frequent",
        "events in the history",
    )

    def features(self, history: Tensor, candidates: Tensor) -> Tensor:
        weights, count = self._weights(history), ops.shape(candidates)[1]
        asked = ops.concatenate([candidates, history], axis=1)
        sums = sums_by_item(history, weights, asked, self.num_items)
        own, most = sums[:, :count], ops.max(sums[..., :1], axis=1, keepdims=True, initial=1)
        length = ops.sum(weights[..., :1], axis=1, keepdims=True)
        shares = [ops.sqrt(own[..., :1] / ops.maximum(whole, 1)) for whole in (length, most)]
        return ops.concatenate([ops.log1p(own), *shares, ops.log1p(length) + 0 * shares[0]], -1)

    def proposals(self, history: Tensor, k: int, allowed: Tensor | None) -> Tensor:
        weights = self._weights(history)
        # Of items that are equally frequent, the more recent comes first.
        values = weights[..., 0] + 0.01 * weights[..., -1]
        return best_by_sum(history, values, k, self.num_items, allowed)

    def causes(self, history: Tensor, candidates: Tensor) -> Tensor:
        return or_zero(self.features(history, candidates)[..., 0] > 0, candidates)

    def _weights(self, history: Tensor) -> Tensor:
        """Return what each event `(B, T, 4)` adds to its item's count, and to each decayed one."""
        real = ops.not_equal(history, PADDING)
        later = ops.cast(later_events(real), "float32")[..., None]
        rates = ops.convert_to_tensor([0.0, *(-0.6931472 / h for h in _HALF_LIVES)], "float32")
        return or_zero(
            ops.logical_and(real[..., None], later < MOST_EVENTS), ops.exp(later * rates)
        )
