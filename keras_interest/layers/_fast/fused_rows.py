"""Has XLA fuse a function's passes over a large tensor, in a TensorFlow graph on a CPU.

`Dice` uses it in predictions. Compiling the whole model would mean compiling it again for each
length of history and number of candidates.
"""

from collections.abc import Callable

import tensorflow as tf

from keras_interest._private import is_tracing_for_xla

# Fewer numbers stay in a core's cache, and wouldn't repay the time to compile.
_WORTH_FUSING = 150_000
# A narrower tensor is seldom large, and not worth tracing twice.
_NARROWEST = 16


def fused_over_rows(function: Callable[[tf.Tensor], tf.Tensor], x: tf.Tensor) -> tf.Tensor:
    """Return `function(x)`, compiled by XLA if `x` is large.

    The function must keep the shape of `x` `(..., D)`, and treat each of its vectors on its own.
    """
    on_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    if x.shape[-1] < _NARROWEST or not (on_cpu and tf.inside_function()) or is_tracing_for_xla():
        return function(x)
    compiled = tf.function(function, jit_compile=True, autograph=False)
    if size := x.shape.num_elements():
        return compiled(x) if size >= _WORTH_FUSING else function(x)

    def on_padded_rows() -> tf.Tensor:
        rows = tf.reshape(x, [-1, x.shape[-1]])
        count = tf.shape(rows)[0]
        padded = tf.pad(rows, [(0, rounded_up(count) - count), (0, 0)])
        return tf.reshape(compiled(padded)[:count], tf.shape(x))

    y = tf.cond(tf.size(x) >= _WORTH_FUSING, on_padded_rows, lambda: function(x))
    return tf.ensure_shape(y, x.shape)


def rounded_up(count: tf.Tensor) -> tf.Tensor:
    """Round a count up to `2ⁿ` or `3·2ⁿ`, since XLA compiles once for each shape."""
    steps = tf.constant([2**power for power in range(29)])
    step = tf.reduce_max(tf.where(count >= 2 * steps, steps, 1))
    return count + -count % step
