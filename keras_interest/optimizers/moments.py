"""Reads and restores Adam's state, so that training can continue, even with larger tables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import keras
import numpy as np

from keras_interest._private import step_counter_of, velocity_of
from keras_interest.optimizers.averaged_adam import AveragedAdam
from keras_interest.optimizers.row_sparse import RowSparse


class Moments(NamedTuple):
    """Adam's state: the steps taken, and the second moments of each trainable weight.

    The first moments aren't kept: they span ten steps, of weights that the average has replaced.
    """

    steps: int
    velocities: Sequence[np.ndarray]


def velocities_of(optimizer: Any, weights: Sequence[keras.Variable]) -> list[keras.Variable]:
    """Return the variable that holds each weight's second moments. The optimizer must be built."""
    adam, sparse = _adam_of(optimizer), isinstance(optimizer, RowSparse)
    return [
        optimizer.table_state(weight).velocity
        if sparse and optimizer.is_table(weight)
        else velocity_of(adam, weight)
        for weight in weights
    ]


def restore(optimizer: Any, weights: Sequence[keras.Variable], moments: Moments) -> None:
    """Load the moments into a new optimizer. New rows get zeros, and averaging restarts."""
    for variable, values in zip(velocities_of(optimizer, weights), moments.velocities, strict=True):
        lacking = [(0, size - had) for size, had in zip(variable.shape, values.shape, strict=True)]
        variable.assign(np.pad(values, lacking) if lacking else values)
    adam = _adam_of(optimizer)
    step_counter_of(adam).assign(moments.steps)
    if isinstance(adam, AveragedAdam):
        adam._first_step = moments.steps
    for table in filter(optimizer.is_table, weights) if isinstance(optimizer, RowSparse) else ():
        done = optimizer.table_state(table).done
        done.assign(np.full(done.shape, moments.steps))


def _adam_of(optimizer: Any) -> Any:
    optimizer = optimizer.dense if isinstance(optimizer, RowSparse) else optimizer
    return getattr(optimizer, "inner_optimizer", optimizer)
