"""The last layer of a `Recommender`, which joins its ranker's and its retriever's logits."""

from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import (
    PADDING,
    MaskConsumingLayer,
    Tensor,
    or_zero,
    pad,
    serializable,
)

# Adam moves the retriever's own weights as far whatever this is. At full weight, the loss would
# also pull the shared tables away from what the ranker needs.
_IMITATION = 1e-3


@serializable
class Mixer(MaskConsumingLayer):
    """Mixes a ranker's logits with those of the retriever that picks its candidates.

        logit = w·ranker + (1 − w)·retriever

    A `Recommender` makes its own. `w` starts at 1, and gradients don't change it: `training.fit`
    chooses it on the validation split, or you can `ranker_weight.assign` a value.

    In training the layer returns the ranker's logits. It then adds a small loss by which the
    retriever learns to imitate them, whatever the model is compiled with.

    Args:
        mixes: With False, the logits stay the ranker's, as a CTR model's probabilities must.

    Attributes:
        ranker_weight: The variable that holds `w`.
    """

    def __init__(self, mixes: bool = True, **kwargs: Any) -> None:
        # The hyphen keeps the name apart from any input's.
        super().__init__(**{"name": "score-mixer"} | kwargs | {"dtype": "float32"})
        self.mixes = mixes
        self.ranker_weight = self.add_weight((), "ones", trainable=False, name="ranker_weight")
        self.built = True

    @property
    def weight(self) -> float:
        """The present value of `w`."""
        return round(float(ops.convert_to_numpy(self.ranker_weight)), 6)

    def call(
        self, ranker: Tensor, retriever: Tensor, candidates: Tensor, training: bool | None = None
    ) -> Tensor:
        """Mix the logits `ranker` and `retriever`. The ids `candidates` `(B, C)` mark padding."""
        if training:
            main = ops.stop_gradient(ranker[..., 0] if len(ranker.shape) == 3 else ranker)
            real = ops.not_equal(candidates, PADDING)
            self.add_loss(_IMITATION * _divergence(main, retriever, real))
        if training or not self.mixes:
            return ranker
        return mixed(self.ranker_weight, ranker, retriever)

    def compute_output_spec(self, ranker: Tensor, *_: Any, **__: Any) -> Tensor:
        return keras.KerasTensor(ranker.shape, "float32")


def mixed(weight: Tensor, ranker: Tensor, retriever: Tensor) -> Tensor:
    """Return the logits that a `Mixer` gives with this weight, for tensors or NumPy arrays."""
    return weight * ranker + (1 - weight) * retriever


def _divergence(ranker: Tensor, retriever: Tensor, real: Tensor) -> Tensor:
    """Average the KL divergence of the rows' softmaxes. A lone candidate's rival has logit 0."""
    count = ops.sum(ops.cast(real, "float32"), axis=1, keepdims=True)
    real = ops.concatenate([ops.equal(count, 1), real], axis=1)
    theirs, ours = (
        ops.log_softmax(ops.where(real, pad(logits, [(0, 0), (1, 0)]), -1e30))
        for logits in (ranker, retriever)
    )
    total = ops.sum(or_zero(real, ops.exp(theirs) * (theirs - ours)))
    return total / ops.maximum(ops.sum(ops.minimum(count, 1)), 1)
