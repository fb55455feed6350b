"""Has XLA fuse passes over large tensors, in a TensorFlow graph that otherwise runs op by op.

On a CPU that beats compiling a whole step, whose matrix products and scatters XLA makes slower.
"""

from collections.abc import Callable, Sequence

import tensorflow as tf

from keras_interest.layers._tensorflow_xla import is_compiling

# Fewer numbers stay in a core's cache, and wouldn't repay the time to compile.
WORTH_FUSING = 150_000
# XLA compiles once for each shape, so a number of rows that varies is rounded up to this many
# binary digits. With more, a short run would spend longer compiling than it saves.
_DIGITS = 2
# A narrower tensor is seldom large, and not worth tracing twice.
_NARROWEST = 16

Tensors = Sequence[tf.Tensor]


def can_fuse() -> bool:
    """Whether a graph is being traced for a CPU, and not for XLA."""
    on_cpu = all(device.device_type == "CPU" for device in tf.config.get_visible_devices())
    return tf.inside_function() and on_cpu and not is_compiling()


def compiled(function: Callable[..., object]) -> Callable[..., Tensors]:
    """The function, as XLA runs it."""
    return tf.function(function, jit_compile=True, autograph=False)


def rounded_up(count: tf.Tensor, digits: int = _DIGITS) -> tf.Tensor:
    """To a number that has only zeros after so many binary digits."""
    steps = tf.constant([2**power for power in range(31 - digits)])
    step = tf.reduce_max(tf.where(count >= steps * 2 ** (digits - 1), steps, 1))
    return count + -count % step


def filled_up(ids: tf.Tensor) -> tf.Tensor:
    """With as many zeros after them as spare `fused` the padding of their rows."""
    return tf.pad(ids, [(0, rounded_up(tf.size(ids)) - tf.size(ids))]) if can_fuse() else ids


def fused(function: Callable[..., Tensors], by_row: Tensors, *others: tf.Tensor) -> Tensors:
    """`function(*by_row, *others)`, compiled where the first tensor is large.

    Where their shape isn't known, the tensors `by_row` may get more rows of zeros, which the
    results' rows then have too.
    """
    return in_stages(lambda stage, *given: stage(function)(*given), by_row, *others)


def in_stages(function: Callable[..., Tensors], by_row: Tensors, *others: tf.Tensor) -> Tensors:
    """As `fused`, for a function whose first argument compiles each of its stages.

    Within one stage, XLA stores every term that two sums share.
    """

    def plainly() -> Tensors:
        return function(lambda stage: stage, *by_row, *others)

    def on_padded() -> Tensors:
        count = tf.shape(by_row[0])[0]
        padded = (tf.pad(x, [(0, rounded_up(count) - count), (0, 0)]) for x in by_row)
        return function(compiled, *padded, *others)

    if by_row[0].shape[1] < _NARROWEST or not can_fuse():
        return plainly()
    if size := by_row[0].shape.num_elements():
        return function(compiled, *by_row, *others) if size >= WORTH_FUSING else plainly()
    return tf.cond(tf.size(by_row[0]) >= WORTH_FUSING, on_padded, plainly)
