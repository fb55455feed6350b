"""Fits what a user compiles with to a ranker.

Keras's stock losses and metrics expect probabilities, and a ranker returns logits. What a mere name
asks for is given in its form for logits. An object that was set up for probabilities is refused.
"""

from typing import Any

import keras

from keras_interest import losses, metrics
from keras_interest._private import takes_logits

_LOG_LOSS = {"binary_crossentropy", "binarycrossentropy", "bce"}
_SOFTMAX_LOSS = {"categorical_crossentropy", "categoricalcrossentropy"}
_ACCURACY = {"accuracy", "acc", "binary_accuracy", "binaryaccuracy"}
_COUNTING = {"Precision", "Recall", "TruePositives", "TrueNegatives"}
_COUNTING |= {"FalsePositives", "FalseNegatives"}


def gives_probabilities(model: keras.Model) -> bool:
    """Return whether a model of the user's own ends in a sigmoid or a softmax."""
    last = [op for op in model.operations if op.name in model.output_names]
    names = [getattr(getattr(op, "activation", type(op)), "__name__", "") for op in last]
    return any(name.lower() in ("sigmoid", "softmax") for name in names)


def loss_for_logits(loss: Any) -> Any:
    """Return the form of this loss that takes logits."""
    name = _name(loss)
    if name in _LOG_LOSS:
        return losses.LogLoss()
    if name in _SOFTMAX_LOSS:
        return losses.SampledSoftmax()
    _refuse_probabilities(keras.losses.get(loss) if name else loss)
    return loss


def metric_for_logits(metric: Any, loss: Any) -> Any:
    """Return the form of this metric that takes logits. Accuracy's depends on the loss."""
    name = _name(metric)
    if name == "auc":
        return metrics.AUC(name=metric)
    pointwise = isinstance(loss, losses.LogLoss | keras.losses.BinaryCrossentropy)
    if name in _ACCURACY and (pointwise or name.startswith("binary")):
        return keras.metrics.BinaryAccuracy(name, threshold=0.0)
    if name in ("accuracy", "acc"):  # Among a row's candidates, the best logit is the best.
        return metric
    _refuse_probabilities(keras.metrics.get(metric) if name else metric)
    return metric


def _name(given: Any) -> str:
    """Name a string or one of Keras's own functions in lower case, and anything else `""`."""
    if isinstance(given, str):
        return given.lower()
    is_stock = getattr(given, "__module__", "").startswith("keras.")
    return getattr(given, "__name__", "") if is_stock else ""


def _refuse_probabilities(given: Any) -> None:
    name = getattr(given, "__name__", type(given).__name__)
    if not getattr(given, "__module__", "").startswith("keras."):
        return
    config = given.get_config() if hasattr(given, "get_config") else {}
    from_logits = config.get("from_logits", takes_logits(given))
    if from_logits is False or (not config and "crossentropy" in name):
        remedy = "Use `keras_interest.losses.LogLoss()` or `keras_interest.metrics.AUC()`, or give "
        remedy += "it `from_logits=True`"
    elif config.get("threshold") == 0.5 or (name in _COUNTING and _at_one_half(config)):
        remedy = "Give it a threshold of 0, which stands for a probability of 0.5"
    else:
        return
    raise ValueError(f"`{name}` expects probabilities, and this model returns logits. {remedy}.")


def _at_one_half(config: dict[str, Any]) -> bool:
    return config.get("thresholds") is None and config.get("top_k") is None


def check_every_lookup(optimizer: Any) -> None:
    """Make loss scaling on TensorFlow see an overflow in any of an id's lookups.

    Keras tests only the last one, and would write the others' infinities into the table.
    """
    if keras.config.backend() == "tensorflow" and hasattr(optimizer, "check_finite"):
        check = optimizer.check_finite
        optimizer.check_finite = lambda grads: check([getattr(g, "values", g) for g in grads])
