"""Trains in mixed precision or on several devices, and brings the result back to one."""

import functools
import io
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import keras
import numpy as np
from keras import distribution

from keras_interest._environment import set_memory_options
from keras_interest.errors import InputError, argument
from keras_interest.layers._table import TABLE_PATH
from keras_interest.settings.declarations import takes
from keras_interest.settings.sections import Hardware
from keras_interest.settings.types import Distribute

_SENT_AT_ONCE = 2**26


@takes(Hardware)
def hardware(**settings: Any) -> AbstractContextManager[None]:
    """Return a context in which to build and fit a model in mixed precision or on many devices.

    Args:
        **settings: `precision` and `distribute`.
    """
    return running_on(Hardware(**settings))


@contextmanager
def running_on(hardware: Hardware) -> Iterator[None]:
    """Do what `hardware` does, with its settings as a section."""
    set_memory_options()
    distribute = hardware.distribute
    policy = keras.config.dtype_policy()
    with spread_over(distribution.distribution() if distribute == "none" else _layout(distribute)):
        keras.config.set_dtype_policy(hardware.precision or policy)
        try:
            yield
        finally:
            keras.config.set_dtype_policy(policy)


def join_processes(distribute: Distribute) -> bool:
    """Meet any other processes that Keras's variables name. Says whether this is the first one."""
    set_memory_options()  # Meeting them starts the backend.
    if distribute == "none":
        return True
    if keras.config.backend() != "jax":
        raise InputError(
            "The setting distribute needs JAX. "
            f"Use {argument('--backend jax', 'KERAS_BACKEND=jax')}."
        )
    import jax

    if "KERAS_DISTRIBUTION_JOB_ADDRESSES" in os.environ and not jax.distributed.is_initialized():
        distribution.initialize()
    return is_first_process()


def is_only_process() -> bool:
    """Return whether no other process trains along with this one."""
    if keras.config.backend() != "jax":
        return True
    import jax

    return jax.process_count() == 1


def is_first_process() -> bool:
    """Return whether this process is the one that writes files."""
    if is_only_process():
        return True
    import jax

    return jax.process_index() == 0


def from_first_process(path: Path) -> BinaryIO | None:
    """Open the first process's file, if it has one. All call this, on any disk."""
    if is_only_process():
        return path.open("rb") if path.is_file() else None
    from jax.experimental.multihost_utils import broadcast_one_to_all

    content = path.read_bytes() if is_first_process() and path.is_file() else b""
    parts, last = broadcast_one_to_all(np.array(divmod(len(content), _SENT_AT_ONCE), np.int32))
    received = io.BytesIO()
    for size in filter(None, [_SENT_AT_ONCE] * int(parts) + [int(last)]):
        part = content[received.tell() : received.tell() + size] or bytes(size)
        received.write(broadcast_one_to_all(np.frombuffer(part, np.uint8)).astype(np.uint8))
    received.seek(0)
    return received if parts or last else None


class _ByRow(distribution.ModelParallel):
    """Divides a batch's rows among devices. Each gets all of the candidates that those share."""

    def get_data_layout(self, data_shape: Any) -> distribution.TensorLayout:
        if data_shape[0] == 1:
            return distribution.TensorLayout([None] * len(data_shape), self.device_mesh)
        return super().get_data_layout(data_shape)


def _layout(distribute: Distribute) -> distribution.ModelParallel:
    join_processes(distribute)
    found = distribution.list_devices()
    layouts = distribution.LayoutMap(distribution.DeviceMesh((len(found),), ["batch"], found))
    if distribute == "tables":
        layouts[TABLE_PATH] = ("batch", None)
    return _ByRow(layout_map=layouts, auto_shard_dataset=False)


@contextmanager
def spread_over(layout: Any) -> Iterator[None]:
    """Use this `keras.distribution` within a context, or with None one device."""
    earlier = distribution.distribution()
    distribution.set_distribution(layout)
    try:
        yield
    finally:
        distribution.set_distribution(earlier)


def on_host(variable: keras.Variable) -> np.ndarray:
    """Return a variable's whole value. Where other processes hold a part, all must call this."""
    if getattr(variable.value, "is_fully_addressable", True):
        return keras.ops.convert_to_numpy(variable)
    from jax.experimental import multihost_utils

    return multihost_utils.process_allgather(variable.value, tiled=True)


def global_generators() -> list[Any]:
    """Return the generators of PyTorch's dropout. On other backends, layers hold their own."""
    if keras.config.backend() != "torch":
        return []
    import torch

    return [torch.default_generator, *torch.cuda.default_generators[:1]]


def set_generators(states: list[list[int]]) -> None:
    """Give each of `global_generators` what its `get_state` returned."""
    for generator, state in zip(global_generators(), states, strict=False):
        generator.set_state(generator.get_state().new_tensor(state))


def copy_weights(source: keras.Model, target: keras.Model) -> keras.Model:
    """Give `target` the weights of a model like it, less a sharded table's spare rows."""
    for old, new in zip(source.weights, target.weights, strict=True):
        new.assign(on_host(old)[tuple(map(slice, new.shape))])
    return target


class OneDevice:
    """Shows a model that may be distributed as one that isn't, for as long as a context lasts."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model

    @functools.cached_property
    def _copy(self) -> keras.Model:
        return type(self._model).from_config(self._model.get_config())

    @contextmanager
    def model(self) -> Iterator[keras.Model]:
        """Yield the model itself, or a copy on one device with its present weights."""
        distributed = distribution.distribution() is not None
        with spread_over(None):
            yield copy_weights(self._model, self._copy) if distributed else self._model
