"""An inverted-file index of item vectors, which is searched with stock ops alone.

k-means divides the items into cells. A search orders the cells by their centroids' products with
the user's vector, and scores the first `budget` items of those cells that the request allows.
"""

from typing import NamedTuple

import numpy as np
from keras import ops
from scipy import sparse

from keras_interest.layers._common import Tensor, of_each_row
from keras_interest.layers._table import read_rows
from keras_interest.recommending.rules import marks

_ROUNDS, _SAMPLES_IN_A_CELL, _ROWS_AT_ONCE = 8, 32, 2048
# A search scores this many more items for each barred one among its first.
_WIDENING = 4


class ItemIndex(NamedTuple):
    """`N` items in `C` cells, and a last cell that is always searched last.

    Attributes:
        centroids: `(C, D)`.
        members: `(N,)`: the item indices, cell by cell.
        sizes: `(C + 1,)`: how many each cell has.
        budget: How many items a search scores, for a list of up to `depth`.
        depth: A longer list scores more items, in proportion.
    """

    centroids: Tensor
    members: Tensor
    sizes: Tensor
    budget: Tensor
    depth: Tensor


def clustered(vectors: np.ndarray, items: np.ndarray, last: np.ndarray) -> ItemIndex:
    """Index the `items` by their `vectors`, with `last` in the last cell. A search scores all."""
    random, count = np.random.default_rng(0), int(np.ceil(2 * np.sqrt(len(items))))
    sample = vectors[random.permutation(len(items))[: count * _SAMPLES_IN_A_CELL]]
    centroids = sample[:count]
    for _ in range(_ROUNDS):
        centroids, _ = _means(sample, _nearest(sample, centroids))
    cells = _nearest(vectors, centroids)
    centroids, sizes = _means(vectors, cells)
    members = np.r_[items[np.argsort(cells, kind="stable")], last].astype(np.int64)
    every = np.int64(len(members))
    return ItemIndex(centroids, members, np.r_[sizes, len(last)].astype(np.int64), every, every)


def _nearest(vectors: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Return each vector's cell. SciPy's `vq` would hold all their distances at once."""
    halves = np.sum(centroids**2, axis=1) / 2
    lifted = np.vstack([centroids.T, -halves])
    blocks = np.split(vectors, range(_ROWS_AT_ONCE, len(vectors), _ROWS_AT_ONCE))
    padded = (np.pad(x, [(0, 0), (0, 1)], constant_values=1) for x in blocks)
    return np.concatenate([np.argmax(x @ lifted, axis=1) for x in padded])


def _means(vectors: np.ndarray, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and the size of each cell that isn't empty."""
    sizes, places = np.bincount(cells), (cells, np.arange(len(cells)))
    sums = sparse.csr_array((np.ones(len(cells), np.float32), places)) @ vectors
    return (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32), sizes[sizes > 0]


def searched_before(index: ItemIndex, users: np.ndarray, items: np.ndarray) -> np.ndarray:
    """Return how many items each user's search meets before each of its `items` `(B, K)`."""
    order, ends = (ops.convert_to_numpy(x) for x in _route(index, users))
    places = np.zeros(index.members.max() + 1, np.int64)
    places[index.members] = np.arange(len(index.members))
    stored_ends = np.cumsum(index.sizes)
    cells = stored_ends.searchsorted(places[items], side="right")
    by_cell = np.take_along_axis(ends, np.argsort(order), axis=1)
    return np.take_along_axis(by_cell, cells, axis=1) - (stored_ends[cells] - places[items])


def searched(index: ItemIndex, users: Tensor, allowed: Tensor, count: Tensor) -> Tensor:
    """Return the items `(B, M)` to score for lists of `count`. Padding fills a row that has fewer.

    A search goes on past the items that aren't `allowed` `(B, ·)`, so it is exact where few pass.
    It also widens where the closest are barred, since the next best then lie in more cells.
    """
    total, budget, depth = (
        ops.cast(x, "int32") for x in (ops.sum(index.sizes), index.budget, index.depth)
    )
    scaled = ops.cast(budget, "float32") * ops.cast(count, "float32") / ops.cast(depth, "float32")
    budget = ops.minimum(ops.maximum(budget, ops.cast(scaled, "int32")), total)
    barred = total - ops.min(ops.sum(ops.cast(allowed, "int32"), axis=1))
    span = ops.minimum(budget + (1 + _WIDENING) * barred, total)

    order, ends = _route(index, users)
    shifts = ops.take(ops.cumsum(ops.cast(index.sizes, "int32"), axis=0), order, axis=0) - ends
    cells = ops.cumsum(marks(ends, span, ops.ones_like(ends)), axis=1)
    places = of_each_row(shifts, cells) + ops.arange(span, dtype="int32")
    items = ops.cast(read_rows(index.members, places), "int32")
    passes = of_each_row(allowed, items)
    passed = ops.cumsum(ops.cast(passes, "int32"), axis=1)
    widened = budget + _WIDENING * (budget - passed[:, budget - 1, None])
    width = ops.maximum(ops.max(ops.minimum(widened, passed[:, -1:])), count)
    return marks(ops.where(passes & (passed <= widened), passed - 1, -1), width, items)


def _route(index: ItemIndex, users: Tensor) -> tuple[Tensor, Tensor]:
    """Return each user's order of the cells, and how many items there are up to each one's end."""
    products = ops.matmul(users, ops.transpose(index.centroids))
    count = ops.shape(products)[1]
    order = ops.cast(ops.top_k(products, count)[1], "int32")
    order = ops.concatenate([order, 0 * order[:, :1] + count], axis=1)
    return order, ops.cumsum(ops.take(ops.cast(index.sizes, "int32"), order, axis=0), axis=1)
