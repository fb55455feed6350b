"""Has XLA compile a model for a few shapes, and fits any request to those."""

from collections.abc import Callable

import keras
import tensorflow as tf

from keras_interest.schema.inputs import Axis, names_along
from keras_interest.schema.schema import Schema
from keras_interest.serving.graph.chunks import joined, swapped
from keras_interest.serving.graph.encoding import Tensors
from keras_interest.serving.graph.tracing import traced

# Rows and candidates. Events are padded to `max_history`.
SHAPES = ((16, 16), (1, 16), (1, 64), (1, 128), (1, 256), (1, 512))


def compiled(model: keras.Model, schema: Schema) -> Callable[[Tensors], list[tf.Tensor]]:
    """Return the model as `traced` does, but compiled by XLA once for each of `SHAPES`."""
    logits_of = traced(model, jit_compile=True)
    specs = [tf.TensorSpec(output.shape) for output in model.outputs]
    events, candidates = (names_along(axis, schema.inputs) for axis in (Axis.EVENT, Axis.CANDIDATE))

    def logits(inputs: Tensors) -> list[tf.Tensor]:
        rows, count = tf.unstack(tf.shape(inputs["candidates"]))
        height, width = _shape_for(rows, count)

        def of_block(these: slice, those: slice) -> list[tf.Tensor]:
            lengths = dict.fromkeys(events, schema.max_history) | dict.fromkeys(candidates, width)
            block = {
                n: inputs[n][these, those] if n in candidates else inputs[n][these]
                for n in model.input
            }
            return swapped(
                logits_of({n: _padded(x, height, lengths.get(n)) for n, x in block.items()})
            )

        def of_rows(these: slice) -> list[tf.Tensor]:
            return swapped(joined(lambda those: of_block(these, those), count, width, specs))

        return [x[:rows, :count] for x in joined(of_rows, rows, height, specs)]

    return logits


def _shape_for(rows: tf.Tensor, count: tf.Tensor) -> list[tf.Tensor]:
    """Pick the first shape that fits the candidates and is half full of rows, or else the last."""
    heights, widths = tf.unstack(tf.constant(SHAPES), axis=1)
    fits = (count <= widths) & (2 * rows >= heights)
    first = tf.reduce_min(tf.where(fits, tf.range(len(SHAPES)), len(SHAPES) - 1))
    return tf.unstack(tf.gather(SHAPES, first))


def _padded(x: tf.Tensor, *sizes: tf.Tensor | int | None) -> tf.Tensor:
    widths = [(0, size - tf.shape(x)[axis]) for axis, size in enumerate(sizes) if size is not None]
    return tf.pad(x, widths + [(0, 0)] * (x.shape.rank - len(widths)))
