from collections.abc import Sequence
from typing import Any

from keras_interest.layers._common import Shape, Tensor, serializable
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers._task_head import Gate, TaskHead


@serializable
class MMoEHead(TaskHead):
    """Multi-gate mixture of experts: each task mixes the same experts `f_i` in its own way.

        logit_k = tower_k(Σ_i softmax(W_k·x)_i·f_i(x))

    `x` is the concatenation of the inputs, each `(B, D)` or `(B, C, D)`.

    Args:
        tasks: Number of tasks.
        units: The dimension of an expert, and then the hidden ones of each tower.
        activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.
        dropout: Dropout rate after each hidden layer.
        experts: Number of experts, two or more.

    Examples:
        >>> user, candidates = np.ones((2, 4)), np.ones((2, 5, 8))
        >>> tuple(MMoEHead(3)([user, candidates]).shape)
        (2, 5, 3)

    References:
        Ma et al., 2018: https://doi.org/10.1145/3219819.3220007
    """

    def __init__(
        self,
        tasks: int,
        units: Sequence[int] = (200, 80),
        activation: Activation = "dice",
        dropout: float = 0.0,
        experts: int = 4,
        **kwargs: Any,
    ) -> None:
        super().__init__(tasks, units, activation, dropout, **kwargs)
        if experts < 2:
            raise ValueError(f"`experts` must be 2 or more. Received: experts={experts}")
        self.experts = experts
        self.shared = self.new_experts(experts)
        self.gates = [Gate(experts, dtype=self.dtype_policy) for _ in range(tasks)]

    def build_bottom(self, shape: Shape) -> None:
        for layer in (self.shared, *self.gates):
            layer.build(shape)

    def bottom(self, inputs: Tensor, mask: Tensor | None, training: bool | None) -> list[Tensor]:
        experts = self.shared(inputs, mask=mask, training=training)
        return [gate(inputs, experts) for gate in self.gates]
