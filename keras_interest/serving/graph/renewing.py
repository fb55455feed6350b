"""Writes a version that has an earlier one's graph, with a newer catalogue and newer counts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import tensorflow as tf

from keras_interest.serving.versions import SAVED_MODEL

_CHECKPOINT = "variables/variables"


def renew(template: Path, variables: Sequence[tf.Variable], folder: Path) -> bool:
    """Copy the SavedModel `template` to `folder`, with these values for its listed variables.

    Returns:
        Whether they fit. If not, or if the template is damaged, nothing is written.
    """
    new = {f"variables/{n}/.ATTRIBUTES/VARIABLE_VALUE": x for n, x in enumerate(variables)}
    try:
        graph = (template / SAVED_MODEL).read_bytes()
        reader = tf.train.load_checkpoint(str(template / _CHECKPOINT))
        types = reader.get_variable_to_dtype_map()
        values = {name: tf.constant(reader.get_tensor(name), types[name]) for name in types}
    except (OSError, tf.errors.OpError):
        return False
    if new.keys() != {name for name in values if name.startswith("variables/")} or not all(
        x.dtype == types[name] and x.shape.is_compatible_with(values[name].shape)
        for name, x in new.items()
    ):
        return False
    values |= {name: x.value() for name, x in new.items()}
    (folder / _CHECKPOINT).parent.mkdir(parents=True)
    (folder / SAVED_MODEL).write_bytes(graph)
    with naming_the_disk(folder):
        tf.raw_ops.SaveV2(
            prefix=str(folder / _CHECKPOINT),
            tensor_names=list(values),
            shape_and_slices=[""] * len(values),
            tensors=list(values.values()),
        )
    return True


@contextmanager
def naming_the_disk(folder: Path) -> Iterator[None]:
    """Raise an `OSError` in place of the error by which TensorFlow reports a full disk."""
    try:
        yield
    except tf.errors.OpError as error:
        cause = error.message.rpartition("; ")[2].partition(" [")[0]
        raise OSError(None, cause, str(folder)) from error
