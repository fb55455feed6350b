from keras_interest.layers._common import Shape, Tensor, serializable
from keras_interest.layers._task_head import TaskHead


@serializable
class SharedBottomHead(TaskHead):
    """Scores each candidate for several tasks, with one layer `f` that all of them share.

        logit_k = tower_k(f(x))

    `x` is the concatenation of the inputs, each `(B, D)` or `(B, C, D)`.

    Args:
        tasks: Number of tasks.
        units: The dimension of the shared layer, and then the hidden ones of each tower.
        activation: `"dice"`, `"prelu"`, `"relu"`, `"sigmoid"` or `"swish"`.
        dropout: Dropout rate after each hidden layer.

    Examples:
        >>> user, candidates = np.ones((2, 4)), np.ones((2, 5, 8))
        >>> tuple(SharedBottomHead(3)([user, candidates]).shape)
        (2, 5, 3)
    """

    def build_bottom(self, shape: Shape) -> None:
        self.shared = self.new_experts(1)
        self.shared.build(shape)

    def bottom(self, inputs: Tensor, mask: Tensor | None, training: bool | None) -> list[Tensor]:
        return [self.shared(inputs, mask=mask, training=training)[:, :, 0]] * self.tasks
