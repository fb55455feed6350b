"""The last layer of a `Recommender`, which joins its networks' logits and its signals."""

from collections.abc import Sequence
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
UNITS = 32


@serializable
class Mixer(MaskConsumingLayer):
    """Joins a ranker's logits with those of its retriever, and with the features of any signals.

        bare = w·ranker + (1 − w)·retriever
        logit = u·x + v·relu(W·x + b) + c, where x = [bare, ranker, retriever, signals' features]

    Without signals the logit is `bare`, and without a retriever `bare` is the ranker's logit.

    A `Recommender` makes its own mixer, which starts as the ranker alone. Gradients don't change
    it, since on training rows the ranker has seen the answers. `training.fit` fits it on the
    validation split.

    In training the layer returns the ranker's logits. It then adds a small loss by which the
    retriever learns to imitate them, whatever the model is compiled with.

    Args:
        mixes: With False, `bare` stays the ranker's logit, as a CTR model's probability must.
        features: The length of `x`, or 0 without signals.
        tasks: How many labels each get a logit. `x` then begins with that many of `bare`.

    Attributes:
        ranker_weight: The variable that holds `w`.
        network: The variables `u`, `W`, `b`, `v` and `c`, where there are signals.
    """

    def __init__(
        self, mixes: bool = True, features: int = 0, tasks: int = 1, **kwargs: Any
    ) -> None:
        # The hyphen keeps the name apart from any input's.
        super().__init__(**{"name": "score-mixer"} | kwargs | {"dtype": "float32"})
        self.mixes, self.features, self.tasks = mixes, features, tasks
        self.ranker_weight = self.add_weight((), "ones", trainable=False, name="ranker_weight")
        shapes = {"direct": (features, tasks), "hidden": (features, UNITS), "hidden_bias": (UNITS,)}
        shapes |= {"last": (UNITS, tasks), "offset": (tasks,)}
        self.network = [
            self.add_weight(shape, "zeros", trainable=False, name=name)
            for name, shape in (shapes.items() if features else ())
        ]
        if features:
            self.network[0].assign(ops.eye(features, tasks))
        self.built = True

    @property
    def weight(self) -> float:
        """The present value of `w`."""
        return round(float(ops.convert_to_numpy(self.ranker_weight)), 6)

    def call(
        self, ranker: Tensor, retriever: Tensor, candidates: Tensor, training: bool | None = None
    ) -> Tensor:
        """Return `bare`, from the two logits. The ids `candidates` `(B, C)` mark padding."""
        if training:
            main = ops.stop_gradient(ranker[..., 0] if len(ranker.shape) == 3 else ranker)
            real = ops.not_equal(candidates, PADDING)
            self.add_loss(_IMITATION * _divergence(main, retriever, real))
        if training or not self.mixes:
            return ranker
        return mixed(self.ranker_weight, ranker, retriever)

    def joined(self, x: Tensor) -> Tensor:
        """Return the logits `(B, C)`, or `(B, C, K)`, for the inputs `x` `(B, C, features)`."""
        logits = network_logits(self.network, x)
        return logits if self.tasks > 1 else logits[..., 0]

    def compute_output_spec(self, ranker: Tensor, *_: Any, **__: Any) -> Tensor:
        return keras.KerasTensor(ranker.shape, "float32")


def network_logits(weights: Sequence[Tensor], x: Tensor) -> Tensor:
    """Return the logits `(B, C, K)` of a `Mixer` whose `network` has these values."""
    direct, hidden, bias, last, offset = map(ops.convert_to_tensor, weights)
    flat = ops.reshape(x, (-1, x.shape[-1]))
    units = ops.relu(ops.matmul(flat, hidden) + bias)
    logits = ops.matmul(flat, direct) + ops.matmul(units, last) + offset
    return ops.reshape(logits, (*ops.shape(x)[:2], direct.shape[1]))


def mixed(weight: Tensor, ranker: Tensor, retriever: Tensor) -> Tensor:
    """Return a `Mixer`'s `bare` logits at this weight, for tensors or NumPy arrays."""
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
