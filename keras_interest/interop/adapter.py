"""Wraps a Keras 3 model in a `tf_keras` layer."""

from typing import Any

import keras

from keras_interest.interop._loading import tf, tf_keras


class TFRSLayer(tf_keras.layers.Layer):
    """Wraps a Keras 3 model or layer as a `tf_keras` layer, for a `tfrs.Model` or an index.

    The two share their weights, so TFRS trains the Keras 3 model itself. The model's own losses,
    such as DIEN's auxiliary one, are added. Inputs that the model doesn't take are ignored.

    Args:
        model: A tower, a ranker, or any other built Keras 3 model or layer.
    """

    def __init__(self, model: keras.Layer, **kwargs: Any) -> None:
        super().__init__(autocast=False, **kwargs)
        if not model.built:
            raise ValueError(f"`model` must be built, so call it once. Received: model={model}")
        # As an attribute, `tf_keras` would try to track it, and save variables that it can't load.
        self._model = lambda: model
        self._learned = [variable.value for variable in model.trainable_variables]
        self._state = [variable.value for variable in model.non_trainable_variables]

    @property
    def trainable_weights(self) -> list[tf.Variable]:
        return list(self._learned) if self.trainable else []

    @property
    def non_trainable_weights(self) -> list[tf.Variable]:
        return list(self._state) if self.trainable else [*self._learned, *self._state]

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        model = self._model()
        taken = model.input if isinstance(model, keras.Function) else None
        if isinstance(inputs, dict) and isinstance(taken, dict):
            inputs = {name: inputs[name] for name in taken}
        outputs = model(inputs, training=bool(training))
        for loss in model.losses:
            self.add_loss(loss)
        return outputs
