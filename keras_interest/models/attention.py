"""Shows a trained model's attention."""

import keras


def attention_of(model: keras.Model) -> keras.Model:
    """A model with the same inputs and weights, that returns attention `(B, C, T)`.

    It reads the last output of the layer named `"attention"`, which the builders provide.
    """
    for layer in model.layers:
        if layer.name == "attention":
            return keras.Model(model.input, keras.tree.flatten(layer.output)[-1])
    raise ValueError(f"The model {model.name!r} has no attention over the history.")
