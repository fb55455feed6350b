"""The training step that differentiates the rows which a batch looks up, and not their tables."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_interest.layers._common import Tensor
from keras_interest.layers._table import Table, distinct
from keras_interest.optimizers.row_sparse import Rows

# A lookup's table, by its place among them, its ids, and the rows that the model was given.
Lookup = tuple[int, Tensor, Tensor]


def is_replicated() -> bool:
    """Return whether TensorFlow's or PyTorch's data parallelism, which sums whole tables, is on."""
    backend = keras.config.backend()
    if backend == "tensorflow":
        import tensorflow as tf

        return tf.distribute.has_strategy()
    if backend == "torch":
        import torch.distributed

        return torch.distributed.is_initialized()
    return False


def sparse_step(model: keras.Model, tables: Sequence[Table], *arguments: Any) -> Any:
    """Do `model.train_step(*arguments)` for a model whose optimizer is a `RowSparse`.

    On TensorFlow, plain Adam takes this step too, without `tables`, for its dense gradients.
    """
    steps: dict[str, Any] = {"tensorflow": _on_tensorflow, "jax": _on_jax, "torch": _on_torch}
    return steps[keras.config.backend()](model, tables, *arguments)


def _on_tensorflow(model: keras.Model, tables: Sequence[Table], data: Any) -> dict[str, Tensor]:
    import tensorflow as tf

    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    with tf.GradientTape() as tape, _tapped(tables, lambda _, rows: rows) as lookups:
        logits = model(x, training=True)
        loss = model.compute_loss(x, y, logits, weights, training=True)
        scaled = model.optimizer.scale_loss(loss)
    others = [v for v in model.trainable_variables if not (tables and model.optimizer.is_table(v))]
    dense, by_lookup = tape.gradient(scaled, (others, [rows for _, _, rows in lookups]))
    if tables:
        model.optimizer.apply(
            _gradients(model, tables, dense, lookups, by_lookup), model.trainable_variables
        )
    else:
        # Where an id repeats, Keras would square each lookup's gradient, and not their sum.
        model.optimizer.apply([g if g is None else tf.convert_to_tensor(g) for g in dense], others)
    return _logs(model, loss, x, y, logits, weights)


def _on_torch(model: keras.Model, tables: Sequence[Table], data: Any) -> dict[str, Tensor]:
    import torch

    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    with _tapped(tables, lambda _, rows: rows.detach().requires_grad_()) as lookups:
        logits = model(x, training=True)
    loss = model.compute_loss(x, y, logits, weights, training=True)
    others = [v.value for v in model.trainable_variables if not model.optimizer.is_table(v)]
    sources = others + [rows for _, _, rows in lookups]
    found = torch.autograd.grad(model.optimizer.scale_loss(loss), sources, allow_unused=True)
    with torch.no_grad():
        gradients = _gradients(model, tables, found[: len(others)], lookups, found[len(others) :])
        model.optimizer.apply(gradients, model.trainable_variables)
        return _logs(model, loss, x, y, logits, weights)


def _on_jax(model: keras.Model, tables: Sequence[Table], state: Any, data: Any) -> Any:
    """JAX differentiates only arguments. So zeros, one array for each lookup, are added to rows."""
    import jax

    trainable, fixed, slots, metrics = state
    x, y, weights = keras.utils.unpack_x_y_sample_weight(data)
    by_row = [model.optimizer.is_table(v) for v in model.trainable_variables]
    others = [value for value, is_table in zip(trainable, by_row, strict=True) if not is_table]
    order: list[int] = []

    def loss_at(others: list[Tensor], zeros: list[Tensor] | None) -> tuple[Tensor, Any]:
        rest = iter(others)
        values = [
            v if is_table else next(rest) for v, is_table in zip(trainable, by_row, strict=True)
        ]
        with _tapped(tables, lambda n, rows: rows + zeros[n] if zeros else rows) as lookups:
            scaled, results = model.compute_loss_and_updates(
                values, fixed, metrics, x, y, weights, training=True, optimizer_variables=slots
            )
        order[:] = [table for table, _, _ in lookups]
        return scaled, (results, [ids for _, ids, _ in lookups], [rows for _, _, rows in lookups])

    _, (_, _, shapes) = jax.eval_shape(loss_at, others, None)
    zeros = [ops.zeros(rows.shape, rows.dtype) for rows in shapes]
    (dense, by_lookup), (results, ids, _) = jax.grad(loss_at, (0, 1), has_aux=True)(others, zeros)
    loss, logits, fixed, metrics = results
    gradients = _gradients(
        model, tables, dense, list(zip(order, ids, zeros, strict=True)), by_lookup
    )
    trainable, slots = model.optimizer.stateless_apply(slots, gradients, trainable)
    with keras.StatelessScope(list(zip(model.metrics_variables, metrics, strict=True))) as scope:
        logs = _logs(model, loss, x, y, logits, weights)
    return logs, (
        trainable,
        fixed,
        slots,
        list(map(scope.get_current_value, model.metrics_variables)),
    )


@contextmanager
def _tapped(
    tables: Sequence[Table], watched: Callable[[int, Tensor], Tensor]
) -> Iterator[list[Lookup]]:
    """Record the tables' lookups. The model gets `watched(n, rows)` from the `n`th one."""
    lookups: list[Lookup] = []

    def tap(table: int, ids: Tensor, rows: Tensor) -> Tensor:
        lookups.append((table, ids, watched(len(lookups), rows)))
        return lookups[-1][2]

    for number, table in enumerate(tables):
        table.tap = functools.partial(tap, number)
    try:
        yield lookups
    finally:
        for table in tables:
            table.tap = None


def _gradients(
    model: keras.Model,
    tables: Sequence[Table],
    dense: Sequence[Tensor],
    lookups: Sequence[Lookup],
    by_lookup: Sequence[Tensor],
) -> list[Tensor | Rows | None]:
    """Return a gradient for each trainable variable. A table's sums its lookups' by id."""
    by_table = {}
    for number, table in enumerate(tables):
        found = [
            (ops.reshape(ids, (-1,)), ops.reshape(gradient, (-1, table.output_dim)))
            for (source, ids, _), gradient in zip(lookups, by_lookup, strict=True)
            if source == number and gradient is not None
        ]
        if found:
            ids, values = map(ops.concatenate, zip(*found, strict=True))
            ids, indices = distinct(ids, table.input_dim)
            by_table[id(table.embeddings)] = Rows(
                ids, ops.segment_sum(values, indices, ops.shape(ids)[0])
            )
    rest = iter(dense)
    return [
        by_table.get(id(v)) if model.optimizer.is_table(v) else next(rest)
        for v in model.trainable_variables
    ]


def _logs(model: keras.Model, loss: Tensor, x: Any, *results: Tensor) -> dict[str, Tensor]:
    (tracker,) = (metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(loss, sample_weight=ops.shape(keras.tree.flatten(x)[0])[0])
    return model.compute_metrics(x, *results)
