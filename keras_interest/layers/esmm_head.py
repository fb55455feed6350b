from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_interest.layers._common import Shape, Tensor, serializable
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers._task_head import TaskHead


@serializable
class ESMMHead(TaskHead):
    """Entire-space multi-task model: each later outcome is conditional on the first, a click.

        p(click) = σ(a),  p(click and conversion_k) = σ(a)·σ(b_k)

    `a` and each `b_k` come from an MLP of their own on the inputs, which are `(B, D)` or
    `(B, C, D)`. The result holds the logits of those probabilities, so `LogLoss` trains both over
    all impressions.

    Args:
        tasks: Number of tasks, the click included.
        units: The dimension of an MLP's first layer, and then the hidden ones of each tower.
        activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.
        dropout: Dropout rate after each hidden layer.
        joint: With False, the result holds `a` and each `b_k` themselves.

    Examples:
        >>> user, candidates = np.ones((2, 4)), np.ones((2, 5, 8))
        >>> tuple(ESMMHead(2)([user, candidates]).shape)
        (2, 5, 2)

    References:
        Ma et al., 2018: https://arxiv.org/abs/1804.07931
    """

    def __init__(
        self,
        tasks: int,
        units: Sequence[int] = (200, 80),
        activation: Activation = "dice",
        dropout: float = 0.0,
        joint: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(tasks, units, activation, dropout, **kwargs)
        self.joint = joint
        self.separate = self.new_experts(tasks)

    def build_bottom(self, shape: Shape) -> None:
        self.separate.build(shape)

    def bottom(self, inputs: Tensor, mask: Tensor | None, training: bool | None) -> list[Tensor]:
        return ops.unstack(self.separate(inputs, mask=mask, training=training), self.tasks, axis=2)

    def call(
        self, inputs: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Return logits `(B, C, tasks)`. The arguments are those of `MLPHead`."""
        logits = super().call(inputs, mask, training)
        if not self.joint:
            return logits
        a, b = logits[..., :1], logits[..., 1:]
        return ops.concatenate([a, joint_logits(a, b)], axis=-1)


def joint_logits(a: Tensor, b: Tensor) -> Tensor:
    """Return the logits of `σ(a)·σ(b)`, whose odds against are `e⁻ᵃ + e⁻ᵇ + e⁻ᵃ⁻ᵇ`."""
    return -ops.logsumexp(ops.stack([ops.zeros_like(b) - a, -b, -a - b]), axis=0)
