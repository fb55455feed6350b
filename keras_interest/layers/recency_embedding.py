from typing import Any

from keras import ops

from keras_interest.layers._common import (
    Layer,
    Shape,
    Tensor,
    check_positive,
    check_rank,
    later_events,
    resolve_mask,
    serializable,
)


@serializable
class RecencyEmbedding(Layer):
    """Adds to each event a learned vector for the number of real events that follow it.

        y_t = e_t + P[min(Σ_{s > t} m_s, max_positions − 1)]

    Counting back from the latest event means that padding can't move a position.

    Args:
        max_positions: Rows of `P`. Older events share the last one.

    Examples:
        >>> tuple(RecencyEmbedding(50)(np.ones((2, 7, 8))).shape)
        (2, 7, 8)
    """

    def __init__(self, max_positions: int = 50, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(max_positions=max_positions)
        self.max_positions = max_positions
        self.supports_masking = True

    def build(self, history_shape: Shape) -> None:
        check_rank("history", history_shape, "(B, T, D)")
        shape = (self.max_positions, history_shape[-1])
        self.embeddings = self.add_weight(shape, "random_uniform", name="embeddings")

    def call(
        self, history: Tensor, mask: Tensor | None = None, training: bool | None = None
    ) -> Tensor:
        """Map `history` `(B, T, D)`, with `mask` `(B, T)`, to the same shape.

        `training` has no effect.
        """
        positions = ops.minimum(later_events(resolve_mask(history, mask)), self.max_positions - 1)
        return history + ops.take(self.embeddings, positions, axis=0)

    def compute_output_shape(self, history_shape: Shape) -> Shape:
        return history_shape
