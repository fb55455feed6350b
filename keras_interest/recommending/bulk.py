"""Jobs over all of a run's users or items, or over a file's rows, that write a table."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.requests import read_requests
from keras_interest.data.table_writing import (
    INTEGER,
    NUMBER,
    TEXT,
    VECTOR,
    check_cells,
    check_output,
    write_table,
)
from keras_interest.errors import InputError
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.scores import checked_blend
from keras_interest.models.transforms.towers import Tower
from keras_interest.progress import progress, shows_progress
from keras_interest.recommending.batched import (
    BLOCK,
    beside,
    lists_for,
    scores_for,
    user_vectors,
)
from keras_interest.recommending.filters import AtMost, Filters, Where
from keras_interest.recommending.queries import (
    Time,
    check_k,
)
from keras_interest.recommending.vectors import item_vectors
from keras_interest.runs.run import Run
from keras_interest.schema.features import FIRST_ID


@shows_progress
def recommend_all(
    run: Run,
    out: str | os.PathLike[str],
    *,
    k: int = 10,
    time: Time | None = None,
    features: Mapping[str, Any] | None = None,
    exclude: Collection[str] | None = None,
    among: Collection[str] | None = None,
    where: Where = None,
    overwrite: bool = False,
    verbose: bool = False,
    blend: Mapping[str, float] | None = None,
    at_most: AtMost = None,
) -> Path:
    """Write what `recommend` gives each of the run's users: `user`, `item`, `rank` and `score`.

    `out` is a `.csv` or a `.parquet` file, which only `overwrite` replaces. CSV is refused if an id
    would be a formula in a spreadsheet. The other arguments are `recommend`'s, for every user.
    """
    check_k(k)
    check_output(Path(out), overwrite, [run.folder])
    schema, ids = run.latest_data.schema, run.latest_data.timeline.user_ids
    filters = Filters(schema, exclude, among, where, at_most)
    check_cells(Path(out), itertools.chain(schema.items.decode(filters.items), ids))
    lists = lists_for(run, np.arange(len(ids)), k, filters, time, features, blend)

    def rows() -> Iterator[tuple[Any, ...]]:
        for user, (items, scores) in zip(ids, lists, strict=True):
            ranked = zip(schema.items.decode(items), _plain(scores), strict=True)
            yield from ((user, item, rank, score) for rank, (item, score) in enumerate(ranked, 1))

    write_table(Path(out), {"user": TEXT, "item": TEXT, "rank": INTEGER, "score": NUMBER}, rows())
    return Path(out)


@shows_progress
def predict(
    run: Run,
    rows: Source,
    out: str | os.PathLike[str],
    *,
    settings: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    blend: Mapping[str, float] | None = None,
) -> Path:
    """Write the rows again, in their order, with the `score` of each one's item for its user.

    A history holds the user's events in the run: all of them, or those before the row's time.
    Several labels each get a column too, such as `score_is_click`.

    Args:
        run: A trained run.
        rows: A table with the log's user and item columns, any context and candidate features, any
            ready-made history, and perhaps times.
        out: A `.csv` or a `.parquet` file.
        settings: Changes to the run's settings of reading, such as `separator`.
        overwrite: Whether `out` may be replaced.
        verbose: Whether to show progress, and count the unknown users and items.
        blend: As for `recommend`. It adds the column `score_blend`.
    """
    check_output(Path(out), overwrite, [run.folder, *(files_of(rows) if is_on_disk(rows) else ())])
    blend = checked_blend(run.latest_data.schema.tasks, blend)
    with read_requests(
        rows, run.column_roles["log"], run.later_reading(settings or {})
    ) as requests:
        cells = itertools.chain.from_iterable(requests.cells())
        check_cells(Path(out), itertools.chain(requests.table.columns, cells))
        added = scores_for(run, requests, blend)
        names, scores = beside(requests.table.columns, added), np.column_stack([*added.values()])
        blocks = (scores[start:][:BLOCK].T for start in range(0, len(scores), BLOCK))
        values = (row for block in blocks for row in zip(*map(_plain, block), strict=True))
        scored = ((*cells, *own) for cells, own in zip(requests.cells(), values, strict=True))
        write_table(Path(out), dict.fromkeys(names, TEXT) | dict.fromkeys(added, NUMBER), scored)
    return Path(out)


@shows_progress
def write_embeddings(
    run: Run,
    out: str | os.PathLike[str],
    *,
    tower: Tower = "item",
    overwrite: bool = False,
    verbose: bool = False,
) -> Path:
    """Write each item's vector, or each user's.

    Parquet gets the columns `item` or `user`, and `vector`; CSV gets `v0`, `v1` and so on.

    Args:
        run: A trained run.
        out: A `.csv` or a `.parquet` file.
        tower: `"item"`: the item tower's vectors, or in a model without towers the item encoder's.
            `"user"`: the user tower's, after each user's latest event.
        overwrite: Whether `out` may be replaced.
        verbose: Whether to show progress.
    """
    if tower not in ("user", "item"):
        raise InputError(f"tower must be user or item, not {tower!r}.")
    check_output(Path(out), overwrite, [run.folder])
    data = run.latest_data
    check_cells(Path(out), data.schema.items.values if tower == "item" else data.timeline.user_ids)
    pairs = _item_vectors(run) if tower == "item" else _user_vectors(run)
    if Path(out).suffix.lower() == ".parquet":
        write_table(Path(out), {tower: TEXT, "vector": VECTOR}, ((i, _plain(v)) for i, v in pairs))
        return Path(out)
    dimension = item_vectors(run.model, np.array([FIRST_ID], np.int32)).shape[1]
    columns = {tower: TEXT} | {f"v{n}": NUMBER for n in range(dimension)}
    write_table(Path(out), columns, ((id_, *_plain(vector)) for id_, vector in pairs))
    return Path(out)


def _item_vectors(run: Run) -> Iterator[tuple[str, np.ndarray]]:
    items = run.latest_data.schema.items
    with progress.bar("Encoding items", len(items)) as show:
        for start in range(0, len(items), 8 * BLOCK):
            ids = items.values[start : start + 8 * BLOCK]
            indices = np.arange(len(ids), dtype=np.int32) + FIRST_ID + start
            yield from zip(ids, item_vectors(run.model, indices), strict=True)
            show(start + len(ids))


def _user_vectors(run: Run) -> Iterator[tuple[str, np.ndarray]]:
    ids = run.latest_data.timeline.user_ids
    found = user_vectors(run, with_cached_items(run.model), np.arange(len(ids)))
    return zip(ids, found, strict=True)


def _plain(values: np.ndarray) -> list[float | None]:
    """Convert to Python's numbers, as short as float32 allows. NaN becomes None."""
    return [
        None if text == "nan" else float(text) for text in values.astype(np.float32).astype(str)
    ]
