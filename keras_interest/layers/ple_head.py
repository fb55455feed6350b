from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_interest.layers._common import Layer, Shape, Tensor, check_positive, serializable
from keras_interest.layers._mlp_tail import Activation
from keras_interest.layers._task_head import Experts, Gate, TaskHead


@serializable
class PLEHead(TaskHead):
    """Progressive layered extraction: each level has experts for each task, and shared ones.

        x_k' = Σ_{i ∈ own_k, shared} softmax(W_k·x_k)_i·f_i
        x_s' = Σ_{i ∈ all} softmax(W_s·x_s)_i·f_i

    A task's experts read `x_k`, and the shared ones `x_s`. At the first level, each is the
    concatenation of the inputs, which are `(B, D)` or `(B, C, D)`. The last `x_k` goes to a tower.

    Args:
        tasks: Number of tasks.
        units: The dimension of an expert, and then the hidden ones of each tower.
        activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.
        dropout: Dropout rate after each hidden layer.
        experts: Number of experts that each task has at a level, and of shared ones there.
        levels: Number of levels.

    Examples:
        >>> user, candidates = np.ones((2, 4)), np.ones((2, 5, 8))
        >>> tuple(PLEHead(3)([user, candidates]).shape)
        (2, 5, 3)

    References:
        Tang et al., 2020: https://doi.org/10.1145/3383313.3412236
    """

    def __init__(
        self,
        tasks: int,
        units: Sequence[int] = (200, 80),
        activation: Activation = "dice",
        dropout: float = 0.0,
        experts: int = 2,
        levels: int = 2,
        **kwargs: Any,
    ) -> None:
        super().__init__(tasks, units, activation, dropout, **kwargs)
        check_positive(experts=experts, levels=levels)
        self.experts = experts
        self.levels = levels
        self.extractions = [
            _Level(
                [self.new_experts(experts) for _ in range(tasks + 1)],
                last=level == levels - 1,
                dtype=self.dtype_policy,
            )
            for level in range(levels)
        ]

    def build_bottom(self, shape: Shape) -> None:
        for level in self.extractions:
            level.build(shape)
            shape = (None, None, self.units[0])

    def bottom(self, inputs: Tensor, mask: Tensor | None, training: bool | None) -> list[Tensor]:
        states = [inputs] * (self.tasks + 1)
        for level in self.extractions:
            states = level.extract(states, mask, training)
        return states


class _Level(Layer):
    """Each task's experts and gate, and then the shared ones. The last has no shared gate."""

    def __init__(self, groups: list[Experts], last: bool, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.groups, size = groups, groups[0].count
        counts = [2 * size] * (len(groups) - 1) + ([] if last else [size * len(groups)])
        self.gates = [Gate(count, dtype=self.dtype_policy) for count in counts]

    def build(self, shape: Shape) -> None:
        for layer in (*self.groups, *self.gates):
            layer.build(shape)

    def extract(self, states: list[Tensor], mask: Tensor, training: bool | None) -> list[Tensor]:
        pairs = zip(self.groups, states, strict=True)
        *own, shared = (group(x, mask=mask, training=training) for group, x in pairs)
        choices = [*([experts, shared] for experts in own), [*own, shared]]
        mixes = zip(self.gates, states, choices, strict=False)
        return [gate(x, ops.concatenate(experts, axis=2)) for gate, x, experts in mixes]
