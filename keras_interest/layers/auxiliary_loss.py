from collections.abc import Sequence
from typing import Any, Literal

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_choice,
    check_rank,
    resolve_mask,
    serializable,
    zero_padding,
)
from keras_interest.layers._mlp_tail import MLPTail
from keras_interest.layers._selection import NOWHERE, previous_places, take

AuxiliaryScore = Literal["dot", "mlp"]


@serializable
class AuxiliaryLoss(Layer):
    """Teaches each state `h_t` to tell the next behaviour from a random item.

        L = −mean[log σ(s(h_t, e_{t+1})) + log(1 − σ(s(h_t, e⁻_{t+1})))]

    The mean runs over each real event and the next one, whatever padding lies between. The layer
    returns the states as they are, and in training adds `weight·L` to the model's loss.
    `RandomNegatives` draws ids for `e⁻`.

    Args:
        weight: The loss's weight.
        score: `s` above: `"dot"`, as in the paper, or `"mlp"` on `[h, e]`, as in the authors' code.
        units: Hidden dimensions of the MLP.

    Examples:
        >>> states, history, negatives = np.zeros((3, 2, 7, 8))
        >>> layer = AuxiliaryLoss(weight=1.0)
        >>> states = layer(states, history, negatives, training=True)
        >>> round(float(layer.losses[0]), 3)  # 2·log(2): zero states know nothing
        1.386

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """

    def __init__(
        self,
        weight: float = 1.0,
        score: AuxiliaryScore = "dot",
        units: Sequence[int] = (100, 50),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("score", score, AuxiliaryScore)
        self.weight = weight
        self.score = score
        self.units = tuple(units)
        if score == "mlp":
            self.tail = MLPTail(units, "sigmoid", dtype=self.dtype_policy)
        self.supports_masking = True

    def build(self, states_shape: Shape, history_shape: Shape) -> None:
        check_rank("states", states_shape, "(B, T, D)")
        check_rank("history", history_shape, "(B, T, D)")
        if self.score == "mlp":
            shape = (states_shape[-1] + history_shape[-1], self.units[0])
            self.kernel = self.add_weight(shape, "glorot_uniform", name="kernel")
            self.bias = self.add_weight(shape[1:], "zeros", name="bias")
            self.tail.build((None, self.units[0]))
        elif states_shape[-1] != history_shape[-1]:
            raise ValueError(
                "With score='dot', `states` and `history` must be equally wide. "
                f"Received: states.shape={states_shape}, history.shape={history_shape}"
            )

    def call(
        self,
        states: Tensor,
        history: Tensor,
        negatives: Tensor,
        history_mask: Tensor | None = None,
        training: bool | None = None,
    ) -> Tensor:
        """Return `states`.

        Args:
            states: `(B, T, H)`, the state after each event.
            history: `(B, T, D)`, the events' embeddings.
            negatives: `(B, T, D)`, a random item's embedding in place of each event.
            history_mask: `(B, T)`, false at padding.
            training: The loss is added in training only.
        """
        if training:
            real = resolve_mask(history, history_mask)
            earlier = previous_places(real)
            pairs, before = earlier != NOWHERE, take(states, earlier)
            positive = self._score(before, zero_padding(history, pairs))
            negative = self._score(before, zero_padding(negatives, pairs))
            losses = ops.softplus(-positive) + ops.softplus(negative)
            counted = ops.cast(pairs, "float32")
            mean = ops.sum(counted * losses) / ops.maximum(ops.sum(counted), 1.0)
            self.add_loss(self.weight * mean)
        return states

    def _score(self, h: Tensor, e: Tensor) -> Tensor:
        if self.score == "dot":
            return ops.cast(ops.sum(h * e, axis=-1), "float32")
        hidden = ops.matmul(ops.concatenate([h, e], axis=-1), self.kernel) + self.bias
        return ops.cast(self.tail(hidden), "float32")

    def compute_output_shape(self, states_shape: Shape) -> Shape:
        return states_shape
