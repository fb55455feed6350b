"""The table behind `IdEmbedding`, and the ways to read some of its rows and no others."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_interest._private import is_tracing_for_xla
from keras_interest.layers._common import Tensor, on_tensorflow

# Matches the path of every such table's weight, for a `keras.distribution.LayoutMap`.
TABLE_PATH = ".*id_table/embeddings"


class Table(keras.layers.Embedding):
    """An embedding whose lookups cost nothing for the rows that they don't read.

    It stays in full precision, since a mixed policy would cast all rows for each lookup. Where the
    distribution shards it, it has as many spare rows as even out the shards. They aren't saved.

    Attributes:
        tap: While it is set, each lookup returns `tap(ids, rows)`.
    """

    def __init__(self, rows: int, width: int, dtype: str) -> None:
        super().__init__(rows + -rows % _shards(), width, dtype=dtype, name="id_table")
        self.rows = rows
        self.tap: Callable[[Tensor, Tensor], Tensor] | None = None

    def call(self, ids: Tensor) -> Tensor:
        rows = read_rows(self.embeddings, ids)
        return rows if self.tap is None else self.tap(ids, rows)

    def quantize(self, mode: str | None = None, type_check: bool = True, **kwargs: Any) -> None:
        """Quantise as an `Embedding`. Keras's own check would skip this subclass."""
        super().quantize(mode, type_check=False, **kwargs)

    def save_own_variables(self, store: Any) -> None:
        if self.rows == self.input_dim:
            super().save_own_variables(store)
        else:
            store["0"] = ops.convert_to_numpy(self.embeddings)[: self.rows]

    def load_own_variables(self, store: Any) -> None:
        if self.rows == self.input_dim:
            super().load_own_variables(store)
        else:
            self.embeddings.assign(np.pad(store["0"], [(0, self.input_dim - self.rows), (0, 0)]))


def _shards() -> int:
    distribution = keras.distribution.distribution()
    layout = distribution and distribution.get_tensor_layout("id_table/embeddings")
    if not layout or layout.axes[0] is None:
        return 1
    mesh = distribution.device_mesh
    return mesh.shape[mesh.axis_names.index(layout.axes[0])]


def read_rows(table: Tensor, ids: Tensor) -> Tensor:
    """Return `table[ids]`, without copying the table."""
    # Once TensorFlow has written to a variable by row, `take` would first copy all of it. And a GPU
    # can gather int8 and int16 from a variable, but not from the tensor that `take` reads.
    held = table.value if isinstance(table, keras.Variable) else table
    return held.sparse_read(ids) if hasattr(held, "sparse_read") else ops.take(held, ids, axis=0)


def distinct(ids: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return the distinct values `(N,)` of ids below `most`, and each id's index among them."""
    flat = ops.reshape(ids, (-1,))
    if on_tensorflow(flat) and is_tracing_for_xla():
        from keras_interest.layers._fast.distinct_ids import distinct_by_sorting

        values, indices = distinct_by_sorting(flat, most)
        return values, ops.reshape(indices, ops.shape(ids))
    # JAX fixes every shape in advance, so there padding fills the longest list that could be.
    size = min(flat.shape[0], most) if keras.config.backend() == "jax" else None
    values, indices = ops.unique(flat, False, return_inverse=True, size=size, fill_value=size and 0)
    return values, ops.reshape(indices, ops.shape(ids))
