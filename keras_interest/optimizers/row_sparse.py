"""Adam for tables of which a batch touches few rows."""

import functools
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_interest import _private
from keras_interest.layers._common import Tensor
from keras_interest.layers._table import read_rows
from keras_interest.optimizers.averaged_adam import AveragedAdam

# These change a step in ways that rows which sat it out can't make up for.
_DENSE_ONLY = (
    "amsgrad",
    "clipnorm",
    "clipvalue",
    "ema_overwrite_frequency",
    "gradient_accumulation_steps",
)


class Rows(NamedTuple):
    """A table's gradient: `values` `(N, D)` at `ids` `(N,)`. Only padding's id may repeat."""

    ids: Tensor
    values: Tensor


class _State(NamedTuple):
    """A table's variables. `done` is the step up to which each row has been updated."""

    weights: Tensor
    velocity: Tensor
    done: Tensor
    average: Tensor | None = None


def adam_in(optimizer: Any) -> keras.optimizers.Adam | None:
    """Return the Adam that this optimizer is or wraps, or None if `RowSparse` can't replace it."""
    adam = getattr(optimizer, "inner_optimizer", optimizer)
    kinds = keras.optimizers.Adam, keras.optimizers.AdamW, AveragedAdam
    # PyTorch's are subclasses, from Keras's own modules.
    stock = isinstance(adam, kinds[0]) and type(adam).__module__.startswith("keras.")
    usable = stock or type(adam) in kinds
    return adam if usable and not any(getattr(adam, name) for name in _DENSE_ONLY) else None


class RowSparse(keras.optimizers.Optimizer):
    """Wraps Adam, and updates only those rows of large tables that a batch looks up.

    A row that is touched at step `t`, after sitting out `n` steps, first makes up for them:

        v ← β₂ⁿ·v        w ← (1 − lr·λ)ⁿ·w

    Adam's momentum would spread a gradient's effect over later steps. Here it comes at once:

        v ← β₂·v + (1 − β₂)·g²        w ← (1 − lr·λ)·w − lr·√(1 − β₂ᵗ)·g / (√v + ε)

    So a row moves as far as under Adam, and needs no momentum. `g` is taken at the row as it was
    last written. The moving average of the weights catches up likewise. Loss scaling and the
    global norm's clipping cover all weights together.

    Args:
        optimizer: An Adam that `adam_in` accepts. It holds the settings, and updates other weights.
        tables: The weights that get sparse updates.
    """

    def __init__(self, optimizer: keras.optimizers.Optimizer, tables: Collection[Any]) -> None:
        super().__init__(learning_rate=0.0, name="row_sparse")
        self.dense = optimizer
        self._adam: Any = adam_in(optimizer)
        self._table_ids = frozenset(map(id, tables))

    def is_table(self, variable: keras.Variable) -> bool:
        """Return whether the variable gets sparse updates."""
        return id(variable) in self._table_ids

    def build(self, variables: Sequence[keras.Variable]) -> None:
        adam = self._adam
        dense = [v for v in variables if not self.is_table(v)]
        # An optimizer without weights would neither count steps nor adapt its loss scale.
        self._stand_in = None if dense else self.add_variable((1,), name="stand_in")
        self.dense.build(dense or [self._stand_in])
        self._states = {id(v): self._add_state(v) for v in variables if self.is_table(v)}
        super().build(variables)
        if adam.use_ema:
            others = iter(_private.averages_of(adam))
            averages = [
                self._states[id(v)].average if self.is_table(v) else next(others) for v in variables
            ]
            _private.set_averages(self, averages)

    def _add_state(self, table: keras.Variable) -> _State:
        like_table = functools.partial(self.add_variable_from_reference, table)
        done = self.add_variable(
            (table.shape[0], 1), dtype="int", layout=_private.layout_of(table), name="done"
        )
        average = like_table("average") if self._adam.use_ema else None
        return _State(table, like_table("velocity"), done, average)

    @property
    def variables(self) -> list[keras.Variable]:
        return [*(v for v in super().variables if not v.trainable), *self.dense.variables]

    def apply(self, grads: Sequence[Any], trainable_variables: Any = None) -> None:
        """Take a step. A table's gradient is `Rows`, or a tensor for all its rows."""
        variables = list(trainable_variables or _private.variables_updated_by(self))
        if not self.built:
            self.build(variables)
        tables, others = [], []
        for gradient, variable in zip(grads, variables, strict=True):
            if isinstance(gradient, Rows):
                tables.append((*gradient, variable))
                continue
            # Reshaping makes a tensor of TensorFlow's `IndexedSlices`.
            whole = None if gradient is None else ops.reshape(gradient, variable.shape)
            if not self.is_table(variable):
                others.append((whole, variable))
            elif whole is not None:
                tables.append((ops.arange(variable.shape[0]), whole, variable))

        if self._stand_in is not None:
            others.append((ops.zeros((1,)), self._stand_in))

        scale, clip = self.scale_loss(1.0), 1.0
        given = [*(values for _, values, _ in tables), *(g for g, _ in others if g is not None)]
        if (
            scaled := self._adam.global_clipnorm
            or self.dense is not self._adam
            or self._adam.loss_scale_factor
        ):
            norm = ops.sqrt(sum(ops.sum(ops.square(values / scale)) for values in given))
            # A norm that isn't finite makes every gradient NaN, and then all skip the step.
            clip = ops.minimum((self._adam.global_clipnorm or 1e30) / norm, 1.0) + (norm - norm)
        factor = clip / scale
        for ids, values, table in tables:
            self._step_rows(self._states[id(table)], ids, values * factor if scaled else values)
        self._step_others([None if g is None else g * clip for g, _ in others], others)

    def _step_others(self, gradients: list[Tensor], pairs: list[tuple[Any, Any]]) -> None:
        variables, state = [variable for _, variable in pairs], self.dense.variables
        if keras.config.backend() != "jax":
            self.dense.apply(gradients, variables)
            return
        new_variables, new_state = self.dense.stateless_apply(
            [v.value for v in state], gradients, [v.value for v in variables]
        )
        for variable, value in zip(variables + state, [*new_variables, *new_state], strict=True):
            variable.assign(value)

    def _step_rows(self, state: _State, ids: Tensor, gradient: Tensor) -> None:
        variables = [variable for variable in state if variable is not None]
        given = [gradient, *(read_rows(variable, ids) for variable in variables)]
        after = self._stepped(state.weights, *given)
        for variable, rows in zip(variables, after, strict=True):
            _write_rows(variable, ids, rows)

    def _stepped(self, table: keras.Variable, gradient: Tensor, *before: Tensor) -> list[Tensor]:
        adam = self._adam
        weights, velocity, done, average = self._caught_up(table, _State(*before))
        velocity = adam.beta_2 * velocity + (1 - adam.beta_2) * ops.square(gradient)
        rate = self.learning_rate * ops.sqrt(1 - adam.beta_2 ** ops.cast(done[:1] + 1, "float32"))
        step = rate * gradient / (ops.sqrt(velocity) + adam.epsilon)
        weights = self._decayed(table, weights, 1.0) - step
        after = [weights, velocity, done + 1, self._averaged(average, weights, done, done + 1)]
        if self.dense is adam:
            return after[: len(before)]
        finite = ops.all(ops.isfinite(gradient))  # Loss scaling overflows now and then, by design.
        return [ops.where(finite, new, old) for new, old in zip(after, before, strict=False)]

    def _caught_up(self, table: keras.Variable, rows: _State) -> _State:
        """Return the rows as they would be, had they taken every step so far."""
        done = ops.zeros_like(rows.done) + ops.cast(self.iterations, rows.done.dtype)
        missed = ops.cast(done - rows.done, "float32")
        weights = self._decayed(table, rows.weights, missed)
        average = self._averaged(rows.average, weights, rows.done, done)
        return _State(weights, rows.velocity * self._adam.beta_2**missed, done, average)

    def _decayed(self, table: keras.Variable, weights: Tensor, steps: Tensor) -> Tensor:
        adam = self._adam
        if not adam.weight_decay or _private.is_excluded_from_decay(adam, table):
            return weights
        return weights * ops.exp(steps * ops.log1p(-adam.weight_decay * self.learning_rate))

    def _averaged(self, average: Tensor, weights: Tensor, start: Tensor, end: Tensor) -> Tensor:
        """Return the moving average after steps `start` to `end`, with constant weights."""
        if average is None:
            return None
        start, end = ops.cast(start, "float32"), ops.cast(end, "float32")
        if isinstance(self._adam, AveragedAdam):
            kept = self._adam.share_kept(start, end)
        else:
            kept = ops.sign(start) * self._adam.ema_momentum ** (end - start)
        return weights + kept * (average - weights)

    def settle(self) -> None:
        """Give every row the decay and averaging that it has missed. This reads whole tables."""
        if not (self.built and (self._adam.weight_decay or self._adam.use_ema)):
            return
        for state in self._states.values():
            rows = _State(*(v if v is None else ops.stop_gradient(v.value) for v in state))
            for variable, value in zip(state, self._caught_up(state.weights, rows), strict=True):
                if variable is not None:
                    variable.assign(value)

    def finalize_variable_values(self, var_list: Sequence[keras.Variable]) -> None:
        self.settle()
        dense = [v for v in var_list if not self.is_table(v)]
        self.dense.finalize_variable_values(dense or [self._stand_in])
        for state in self._states.values() if self.use_ema else ():
            state.weights.assign(ops.copy(state.average))

    def table_state(self, table: keras.Variable) -> _State:
        """Return a table's weights, and the optimizer's variables for its rows."""
        return self._states[id(table)]

    def scale_loss(self, loss: Tensor) -> Tensor:
        return self.dense.scale_loss(loss)

    @property
    def iterations(self) -> keras.Variable:
        return self.dense.iterations

    @property
    def learning_rate(self) -> Any:
        return self.dense.learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: Any) -> None:
        self.dense.learning_rate = learning_rate


def _write_rows(table: keras.Variable, ids: Tensor, rows: Tensor) -> None:
    """Set `table[ids] = rows` in place. Where `ids` `(N,)` repeat, their rows must be equal."""
    backend = keras.config.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        table.value.scatter_update(tf.IndexedSlices(rows, ids))
    elif backend == "torch":
        table.value.data[ids] = rows
    else:
        table.assign(ops.scatter_update(table, ids[:, None], rows))
