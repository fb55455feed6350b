from typing import Any

from keras_interest.layers._common import Tensor, check_positive, serializable, unit_length
from keras_interest.layers.dot_head import DotHead


@serializable
class CosineHead(DotHead):
    """A `DotHead` on vectors of length 1, so that no item leads by its length alone.

        logit = cos(v + b, q) / τ

    Args:
        temperature: `τ`. A lower one spreads the logits further.

    Examples:
        >>> float(CosineHead(0.5)(np.array([[3.0, 0.0]]), np.array([[[7.0, 0.0]]]))[0, 0])
        2.0
    """

    def __init__(self, temperature: float = 0.1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_positive(temperature=temperature)
        self.temperature = temperature

    def request_side(self, request: Tensor) -> Tensor:
        return unit_length(super().request_side(request)) / self.temperature

    def item_side(self, candidates: Tensor) -> Tensor:
        return unit_length(candidates)
