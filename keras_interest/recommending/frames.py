"""Answers a `Run`'s `recommend`, `predict` and `similar` with DataFrames."""

import importlib.util
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import narwhals as nw
import numpy as np

from keras_interest.data.reading.requests import read_requests
from keras_interest.errors import InputError
from keras_interest.models.transforms.scores import checked_blend
from keras_interest.progress import get_logger
from keras_interest.recommending.batched import beside, lists_for, numbers_of, scores_for
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.queries import Time, catalogued, check_k
from keras_interest.recommending.similarity import most_similar
from keras_interest.runs.run import Run
from keras_interest.schema.features import FIRST_ID
from keras_interest.schema.normalisation import flat_list, normalised, text_of

_logger = get_logger(__name__)

_LIBRARIES = ("pandas", "polars")
_WHOLE = {"TINYINT": "8", "SMALLINT": "16", "INTEGER": "32", "BIGINT": "64"}
_TYPES = {name: f"int{bits}" for name, bits in _WHOLE.items()} | {"DOUBLE": "float64"}
_TYPES |= {f"U{name}": f"uint{bits}" for name, bits in _WHOLE.items()}


def recommend(
    run: Run,
    users: Any,
    k: int,
    rules: Mapping[str, Any],
    time: Time | None,
    features: Mapping[str, Any] | None,
    blend: Mapping[str, float] | None,
    library: str | None,
) -> Any:
    """Do the work of `Run.recommend`."""
    check_k(k)
    roles, known = run.column_roles["log"], run.latest_data.timeline.user_ids
    library, ids = (
        _library(run, library, users),
        known if users is None else _distinct("users", users),
    )
    numbers = numbers_of(run, ids)
    if len(strangers := np.flatnonzero(numbers == len(known))):
        _logger.warning(
            f"{len(strangers):,} of the users, such as {ids[strangers[0]]!r}, aren't in the run. "
            "They get a new visitor's list."
        )
    lists = lists_for(
        run, numbers, k, Filters(run.latest_data.schema, **rules), time, features, blend
    )
    ids = [known[n] if n < len(known) else id_ for n, id_ in zip(numbers, ids, strict=True)]
    owners = _typed(run, roles.actor, ids, known)
    return _frame(
        run, {roles.column_of[roles.actor]: owners}, roles.column_of["item"], lists, library
    )


def similar(run: Run, items: Any, k: int, rules: Mapping[str, Any], library: str | None) -> Any:
    """Do the work of `Run.similar`."""
    check_k(k)
    schema, column = run.latest_data.schema, run.column_roles["log"].column_of["item"]
    library = _library(run, library, items)
    indices = schema.listed if items is None else catalogued(run, _distinct("items", items))
    lists = most_similar(run.model, schema, indices, k, Filters(schema, **rules))
    owners = _typed(run, "item", schema.items.decode(indices), schema.items.values)
    return _frame(run, {column: owners}, f"similar_{column}", lists, library)


def predict(
    run: Run, rows: Any, settings: Mapping[str, Any] | None, blend: Mapping[str, float] | None
) -> Any:
    """Do the work of `Run.predict`."""
    frame = nw.from_native(rows, eager_only=True, pass_through=True)
    if not isinstance(frame, nw.DataFrame):
        raise InputError(
            f"Give a pandas or Polars DataFrame, not {rows!r:.80}. For a file, use "
            "`keras_interest.training.predict`."
        )
    blend, reading = checked_blend(run.latest_data.schema.tasks, blend), settings or {}
    with read_requests(rows, run.column_roles["log"], run.later_reading(reading)) as requests:
        added = scores_for(run, requests, blend)
    if len(added["score"]) != len(frame):
        raise InputError("Give one row for each user and item, without lists of items in a cell.")
    frame = frame.rename(dict(zip(frame.columns, beside(frame.columns, added), strict=True)))
    scores = (nw.new_series(n, x, backend=frame.implementation) for n, x in added.items())
    return frame.with_columns(*scores).to_native()


def _distinct(name: str, ids: Any) -> list[str]:
    texts = [normalised(text_of(id_)) for id_ in flat_list(name, ids, False)]
    if missing := texts.count(""):
        _logger.warning(f"{missing:,} of the {name} have no id, and are left out.")
    return list(dict.fromkeys(filter(None, texts)))


def _library(run: Run, library: str | None, given: Any) -> Any:
    """Choose the library: as asked; or that of the argument, of the log, or of this program."""
    if library not in (None, *_LIBRARIES):
        raise InputError(f"library must be pandas or polars, not {library!r}.")
    own = type(given).__module__.partition(".")[0], run.column_roles["log"].library
    choices = [library] if library else [*own, *filter(sys.modules.get, _LIBRARIES), *_LIBRARIES]
    for name in choices:
        if name in _LIBRARIES and importlib.util.find_spec(name):
            return name
    raise InputError(f"This returns a DataFrame. Run: pip install {library or 'pandas'}")


def _typed(run: Run, role: str, ids: Sequence[str], every: Sequence[str]) -> np.ndarray:
    """Return ids in the type that the log had. In a text file, that depends on `every` id."""
    declared = run.column_roles["log"].id_types.get(role)
    dtype = _TYPES.get(declared or "BIGINT")
    checked = ids if declared else [*ids, *every]
    if dtype and all(re.fullmatch("0|-?[1-9][0-9]{0,19}", id_) for id_ in checked):
        try:
            return np.array(list(map(int, checked)), dtype)[: len(ids)]
        except OverflowError:
            pass
    return np.array(ids, object)


def _frame(
    run: Run,
    owners: Mapping[str, np.ndarray],
    column: str,
    lists: Iterable[tuple[np.ndarray, np.ndarray]],
    library: Any,
) -> Any:
    """Return a row for each item on each owner's list, with its `rank` and `score`."""
    items, scores = zip(*lists, (np.zeros(0, int), np.zeros(0)), strict=True)
    lengths, catalogue = list(map(len, items[:-1])), run.latest_data.schema.items
    ids = _typed(run, "item", catalogue.values, catalogue.values)
    columns = {name: np.repeat(values, lengths) for name, values in owners.items()} | {
        column: ids[np.concatenate(items) - FIRST_ID],
        "rank": np.concatenate([np.arange(1, len(each) + 1) for each in items]),
        "score": np.concatenate(scores, dtype=np.float32),
    }
    texts = [name for name, values in columns.items() if values.dtype == object]
    columns |= {name: columns[name].tolist() for name in texts}
    frame = nw.from_dict(columns, backend=library)
    return frame.with_columns(nw.col(name).cast(nw.String) for name in texts).to_native()
