"""Jobs over all of a run's users or items, or over a file's rows, that write a table."""

import itertools
import os
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_interest.data.reading.files.sources import Source, files_of, is_on_disk
from keras_interest.data.reading.requests import Requests, read_requests
from keras_interest.data.splitting import SCORING_BUDGET, Split
from keras_interest.data.table_writing import (
    INTEGER,
    NUMBER,
    TEXT,
    VECTOR,
    check_cells,
    check_output,
    write_table,
)
from keras_interest.data.timeline import padded_width
from keras_interest.errors import InputError
from keras_interest.models import user_tower
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.scores import Blend, checked_blend
from keras_interest.models.transforms.towers import Tower
from keras_interest.progress import get_logger, progress, shows_progress
from keras_interest.recommending.filters import allowed_items
from keras_interest.recommending.queries import (
    Time,
    by_input_name,
    check_k,
    encode_query,
    logged_inputs,
    request_time,
)
from keras_interest.recommending.scoring import inputs_taken, served_outputs
from keras_interest.recommending.searching import Search
from keras_interest.recommending.vectors import item_vectors
from keras_interest.runs.run import Run
from keras_interest.schema.features import FIRST_ID, UNKNOWN
from keras_interest.schema.tasks import output_names

_logger = get_logger(__name__)

# Users are sorted by their history's length within a block, which saves padding.
_BLOCK = 8192
_VECTORS_AT_ONCE = 512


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
    where: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    verbose: bool = False,
    blend: Mapping[str, float] | None = None,
) -> Path:
    """Write what `recommend` gives each of the run's users: `user`, `item`, `rank` and `score`.

    `out` is a `.csv` or a `.parquet` file, which only `overwrite` replaces. CSV is refused if an id
    would be a formula in a spreadsheet. The other arguments are `recommend`'s, for every user.
    """
    check_k(k)
    check_output(Path(out), overwrite, [run.folder])
    data, time = run.latest_data, request_time(time)
    features = by_input_name(run, features)
    schema, timeline = data.schema, data.timeline
    allowed = allowed_items(schema, exclude, among, where)
    check_cells(Path(out), itertools.chain(schema.items.decode(allowed), timeline.user_ids))
    search = Search(run.model, schema, allowed, checked_blend(schema.tasks, blend))

    def rows() -> Iterator[tuple[Any, ...]]:
        for block, batches in _users(run, "Recommending", search.rows, time, features):
            found: dict[int, Any] = {}
            for users, inputs, seen in batches:
                found |= dict(zip(users, search.best(inputs, seen, k), strict=True))
            for user in block:
                items, scores = found[user]
                ranked = zip(schema.items.decode(items), _plain(scores), strict=True)
                for rank, (item, score) in enumerate(ranked, 1):
                    yield timeline.user_ids[user], item, rank, score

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
    tasks = run.latest_data.schema.tasks
    blend = checked_blend(tasks, blend)
    added = ["score", *(f"score_{name}" for name in output_names(tasks, bool(blend))[1:])]
    with read_requests(
        rows, run.column_roles["log"], run.later_reading(settings or {})
    ) as requests:
        cells = itertools.chain.from_iterable(requests.cells())
        check_cells(Path(out), itertools.chain(requests.table.columns, cells))
        scores = _scores(with_cached_items(run.model), run.latest_data, requests, blend)
        if skipped := np.count_nonzero(~requests.usable):
            _logger.warning(f"{skipped:,} rows lack an item or a readable time, and get no score.")
        names = list(requests.table.columns)
        # Names that differ only in case would clash too.
        while clashing := tuple({*map(str.lower, added)} & {*map(str.lower, names)}):
            names = [f"input_{name}" if name.lower().endswith(clashing) else name for name in names]
        blocks = (scores[start:][:_BLOCK].T for start in range(0, len(scores), _BLOCK))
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
        for start in range(0, len(items), 8 * _BLOCK):
            ids = items.values[start : start + 8 * _BLOCK]
            indices = np.arange(len(ids), dtype=np.int32) + FIRST_ID + start
            yield from zip(ids, item_vectors(run.model, indices), strict=True)
            show(start + len(ids))


def _user_vectors(run: Run) -> Iterator[tuple[str, np.ndarray]]:
    tower = user_tower(with_cached_items(run.model))
    for block, batches in _users(run, "Encoding users", _VECTORS_AT_ONCE, None, None):
        found: dict[int, Any] = {}
        for users, inputs, _ in batches:
            vectors = tower.predict_on_batch({name: inputs[name] for name in tower.input})
            found |= dict(zip(users, vectors, strict=True))
        yield from ((run.latest_data.timeline.user_ids[user], found[user]) for user in block)


def _users(
    run: Run, doing: str, size: int, time: int | None, features: Mapping[str, Any] | None
) -> Iterator[tuple[np.ndarray, Iterator[Any]]]:
    """Yield blocks of the run's users, each with its batches of users, inputs and seen items."""
    data, total = run.latest_data, len(run.latest_data.timeline.user_ids)
    shared = encode_query(run, None, None, None, time, features).inputs

    def batches(block: np.ndarray) -> Iterator[Any]:
        times = None if time is None else np.full(len(block), time)
        starts, ends = data.timeline.spans_until(data.schema, block, times)
        for number, rows in enumerate(_by_length(ends - starts, size)):
            own = logged_inputs(data, block[rows], starts[rows], ends[rows], time)
            inputs = {name: np.repeat(value, len(rows), axis=0) for name, value in shared.items()}
            inputs |= {name: value for name, value in own.items() if name not in (features or ())}
            events = (data.timeline.history_rows[starts[row] : ends[row]] for row in rows)
            yield block[rows], inputs, [data.timeline.items[each] for each in events]
            show(block[0] + number * size + len(rows))

    with progress.bar(doing, total) as show:
        for start in range(0, total, _BLOCK):
            block = np.arange(start, min(start + _BLOCK, total))
            yield block, batches(block)


def _scores(model: keras.Model, data: Split, requests: Requests, blend: Blend | None) -> np.ndarray:
    """Score the rows, with a column for each of `output_names`. An unusable row gets NaN."""
    schema, timeline = data.schema, data.timeline
    (user_ids, user_codes), (item_ids, item_codes) = requests.users, requests.items
    # A stranger stands as one more user, who has no events and no profile.
    numbers = {id_: number for number, id_ in enumerate(timeline.user_ids)}
    users = np.array([numbers.get(id_, len(numbers)) for id_ in user_ids], np.int32)[user_codes]
    items = schema.items.encode(item_ids)[item_codes]
    timeline, ready = timeline.with_stranger(schema), None
    if requests.histories:
        ids, ready = requests.histories
        events = np.r_[schema.items.encode(ids)[ready.items], np.int32(UNKNOWN)]
        places = np.arange(len(events))
        timeline = timeline.changed(items=events, history_rows=places, seconds=places)
    data = Split(schema, timeline, data.settings)
    _logger.info(
        f"{len(items):,} rows: {np.mean(users == len(numbers)):.1%} of unknown users, and "
        f"{np.mean(items == UNKNOWN):.1%} of unknown items."
    )
    pairs = zip(schema.context_features, requests.contexts, strict=True)
    features = {feature.name: column.encode(feature) for feature, column in pairs}
    own = zip(schema.candidate_inputs.items(), requests.candidates, strict=True)
    features |= {name: column.encode(feature)[:, None] for (name, feature), column in own}
    outputs, usable = output_names(schema.tasks, bool(blend)), np.flatnonzero(requests.usable)
    scores = np.full((len(items), len(outputs)), np.nan, np.float32)
    size = int(np.clip(SCORING_BUDGET // schema.max_history, 1, 1024))
    with progress.bar("Scoring", len(usable)) as show:
        for start in range(0, len(usable), 8 * _BLOCK):
            block = usable[start : start + 8 * _BLOCK]
            times = None if requests.seconds is None else requests.seconds[block]
            if ready:
                starts, ends = (ready.offsets[ready.codes[block] + n] for n in (0, 1))
            else:
                until = None if times is None else times - 1
                starts, ends = timeline.spans_until(schema, users[block], until)
            for some in _by_length(padded_width(schema, ends - starts), size):
                rows, now = block[some], None if times is None else times[some]
                inputs = logged_inputs(data, users[rows], starts[some], ends[some], now)
                inputs |= {"candidates": items[rows, None]}
                inputs |= {name: values[rows] for name, values in features.items()}
                logits = model.predict_on_batch(inputs_taken(model, inputs))
                found = served_outputs(schema, logits, blend)
                scores[rows] = np.hstack([found[name] for name in outputs])
            show(start + len(block))
    return scores


def _by_length(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(np.argsort(lengths, kind="stable"), range(size, len(lengths), size))


def _plain(values: np.ndarray) -> list[float | None]:
    """Convert to Python's numbers, as short as float32 allows. NaN becomes None."""
    return [
        None if text == "nan" else float(text) for text in values.astype(np.float32).astype(str)
    ]
