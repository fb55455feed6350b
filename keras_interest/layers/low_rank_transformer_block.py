from typing import Any

from keras_interest.layers._common import check_positive, serializable
from keras_interest.layers.transformer_block import TransformerBlock


@serializable
class LowRankTransformerBlock(TransformerBlock):
    """A `TransformerBlock` whose keys and values have `rank` channels, which all heads share.

        head_h = softmax(Q_h·Kᵀ/√r)·V, with Q_h, K and V each `(T, r)`

    Channels are projected, and not positions, so padding can't move anything. Each head still has
    `T²` scores: this saves arithmetic, and `WindowTransformerBlock` saves memory.

    Args:
        *args: Positional arguments of `TransformerBlock`.
        rank: `r`, the number of channels of the keys and of the values.
        **kwargs: Keyword arguments of `TransformerBlock`.

    Examples:
        >>> tuple(LowRankTransformerBlock(rank=4)(np.ones((2, 50, 64))).shape)
        (2, 50, 64)
    """

    def __init__(self, *args: Any, rank: int = 16, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        check_positive(rank=rank)
        self.rank = rank

    def _widths(self, width: int) -> tuple[int, int]:
        return self.rank, self.rank
