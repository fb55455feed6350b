from collections.abc import Sequence
from typing import Any, Literal

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_choice,
    check_positive,
    serializable,
)

Variant = Literal["augru", "agru", "aigru"]


@serializable
class AUGRUCell(Layer):
    """One step of a GRU that an attention score `a` steers, for `keras.layers.RNN`.

    With the GRU's update gate `u` and proposal `c`:

    | `variant` | Update |
    |---|---|
    | `"augru"` | `h' = (1 − a·u)·h + a·u·c` |
    | `"agru"` | `h' = (1 − a)·h + a·c` |
    | `"aigru"` | a plain GRU step on `a·x` |

    The last channel of the input is `a`. The weights are laid out as in `keras.layers.GRUCell`,
    whose gate `z` is `1 − u`; with `a = 1` the two cells are equal. AGRU has no update gate,
    and so no weights for one.

    Args:
        units: Dimension of the state.
        variant: How attention enters the update.

    Examples:
        >>> sequence, attention = np.ones((2, 7, 8)), np.full((2, 7, 1), 0.5)
        >>> rnn = keras.layers.RNN(AUGRUCell(4))
        >>> tuple(rnn(np.concatenate([sequence, attention], axis=-1)).shape)
        (2, 4)

    References:
        Zhou et al., 2019: https://arxiv.org/abs/1809.03672
    """

    def __init__(self, units: int, variant: Variant = "augru", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("variant", variant, Variant)
        check_positive(units=units)
        self.units = self.state_size = self.output_size = units
        self.variant = variant
        self.gates = 2 if variant == "agru" else 3

    def build(self, input_shape: Shape) -> None:
        width = self.gates * self.units
        self.kernel = self.add_weight((input_shape[-1] - 1, width), "glorot_uniform", name="kernel")
        self.recurrent_kernel = self.add_weight(
            (self.units, width), "orthogonal", name="recurrent_kernel"
        )
        self.bias = self.add_weight((2, width), "zeros", name="bias")

    def call(self, inputs: Tensor, states: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
        """Map `inputs` `(B, D + 1)` and the state `(B, units)` to the next state."""
        state = states[0] if isinstance(states, Sequence) else states
        state = self.step(self.project(inputs[:, :-1]), inputs[:, -1:], state)
        return state, [state]

    def project(self, x: Tensor) -> Tensor:
        """Return the input's term of the gates. It needs no state, so it can precede a loop."""
        return ops.matmul(x, self.kernel)

    def step(self, projected: Tensor, attention: Tensor, state: Tensor) -> Tensor:
        """Return the next state. The arguments broadcast over all axes but the last."""
        if self.variant == "aigru":
            projected = attention * projected
        # Splitting the weights, rather than their products, spares a copy for each candidate.
        *x_z, x_r, x_c = ops.split(projected + self.bias[0], self.gates, axis=-1)
        *w_z, w_r, w_c = ops.split(self.recurrent_kernel, self.gates, axis=-1)
        *b_z, b_r, b_c = ops.split(self.bias[1], self.gates)
        reset = ops.sigmoid(_product(state, w_r) + (x_r + b_r))
        proposal = ops.tanh(x_c + reset * (_product(state, w_c) + b_c))

        if self.variant == "agru":
            update = attention
        else:
            # u = 1 − z = σ(−(…))
            update = ops.sigmoid(_product(state, -w_z[0]) + -(x_z[0] + b_z[0]))
        if self.variant == "augru":
            update = attention * update
        return state + update * (proposal - state)


def _product(state: Tensor, weights: Tensor) -> Tensor:
    """Return `state·weights` as a 2-D product. In a loop, XLA refuses a 3-D one's gradient."""
    rows = ops.matmul(ops.reshape(state, (-1, state.shape[-1])), weights)
    return ops.reshape(rows, ops.shape(state))
