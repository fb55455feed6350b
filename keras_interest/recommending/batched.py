"""Ranks for many users, or scores many rows, in batches. Bulk jobs and DataFrames share this."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_interest.data.reading.requests import Requests
from keras_interest.data.splitting import SCORING_BUDGET, Split
from keras_interest.data.timeline import padded_width
from keras_interest.models import user_tower
from keras_interest.models.composed.tracing import predicted
from keras_interest.models.transforms.freezing import with_cached_items
from keras_interest.models.transforms.scores import Blend, checked_blend
from keras_interest.progress import get_logger, progress
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.queries import (
    Time,
    by_input_name,
    encode_query,
    logged_inputs,
    request_time,
)
from keras_interest.recommending.scoring import inputs_taken, served_outputs
from keras_interest.recommending.searching import Inputs, Search
from keras_interest.runs.run import Run
from keras_interest.schema.features import UNKNOWN
from keras_interest.schema.normalisation import normalised, text_of
from keras_interest.schema.tasks import output_names

_logger = get_logger(__name__)

# Users are sorted by their history's length within a block, which saves padding.
BLOCK = 8192
_VECTORS_AT_ONCE = 512


def numbers_of(run: Run, ids: Iterable[Any]) -> np.ndarray:
    """Return each user's number in the run's timeline. All strangers share the next number."""
    known = run.latest_data.timeline.user_ids
    numbers, texts = {id_: number for number, id_ in enumerate(known)}, map(text_of, ids)
    found = (numbers[t] if t in numbers else numbers.get(normalised(t), len(known)) for t in texts)
    return np.fromiter(found, np.int64)


def lists_for(
    run: Run,
    users: np.ndarray,
    k: int,
    filters: Filters,
    time: Time | None,
    features: Mapping[str, Any] | None,
    blend: Mapping[str, float] | None,
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the best items and their scores for each of these users' numbers, in their order."""
    schema = run.latest_data.schema
    search = Search(run.model, schema, filters.items, checked_blend(schema.tasks, blend))

    def best(inputs: Inputs, seen: list[np.ndarray]) -> Sequence[Any]:
        return search.best(inputs, seen, k, filters)

    given = request_time(time), by_input_name(run, features)
    return for_each_user(best, run, users, "Recommending", search.rows, *given)


def user_vectors(run: Run, model: keras.Model, users: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the vector that the model's user tower gives each user, after their latest event."""
    tower = user_tower(model)

    def vectors(inputs: Inputs, _: object) -> Any:
        return predicted(tower, {name: inputs[name] for name in tower.input})

    return for_each_user(vectors, run, users, "Encoding users", _VECTORS_AT_ONCE)


def for_each_user(
    function: Callable[[Inputs, list[np.ndarray]], Sequence[Any]],
    run: Run,
    users: np.ndarray,
    doing: str,
    size: int,
    time: int | None = None,
    features: Mapping[str, Any] | None = None,
) -> Iterator[Any]:
    """Call the function on batches of the users' inputs and seen items. Yield each one's row."""
    data = run.latest_data
    timeline = data.timeline.with_stranger(data.schema)
    data = dataclasses.replace(data, timeline=timeline)
    shared = encode_query(run, None, None, None, time, features).inputs
    with progress.bar(doing, len(users)) as show:
        for start in range(0, len(users), BLOCK):
            block, found = users[start : start + BLOCK], dict[int, Any]()
            times = None if time is None else np.full(len(block), time)
            starts, ends = timeline.spans_until(data.schema, block, times)
            for rows in _by_length(ends - starts, size):
                own = logged_inputs(data, block[rows], starts[rows], ends[rows], time)
                inputs = {name: np.repeat(x, len(rows), axis=0) for name, x in shared.items()}
                inputs |= {name: x for name, x in own.items() if name not in (features or ())}
                seen = [timeline.items[timeline.history_rows[starts[n] : ends[n]]] for n in rows]
                found |= dict(zip(rows, function(inputs, seen), strict=True))
                show(start + len(found))
            yield from (found[row] for row in range(len(block)))


def scores_for(run: Run, requests: Requests, blend: Blend | None) -> dict[str, np.ndarray]:
    """Return the rows' `score`, and any other outputs, by column. An unusable row gets NaN."""
    model, data = with_cached_items(run.model), run.latest_data
    schema, timeline = data.schema, data.timeline
    (user_ids, user_codes), (item_ids, item_codes) = requests.users, requests.items
    users, stranger = numbers_of(run, user_ids)[user_codes], len(timeline.user_ids)
    items = schema.items.encode(item_ids)[item_codes]
    timeline, ready = timeline.with_stranger(schema), None
    if requests.histories:
        ids, ready = requests.histories
        events = np.r_[schema.items.encode(ids)[ready.items], np.int32(UNKNOWN)]
        places = np.arange(len(events))
        timeline = timeline.changed(items=events, history_rows=places, seconds=places)
    data = Split(schema, timeline, data.settings)
    _logger.info(
        f"{len(items):,} rows: {np.mean(users == stranger):.1%} of unknown users, and "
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
        for start in range(0, len(usable), 8 * BLOCK):
            block = usable[start : start + 8 * BLOCK]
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
                logits = predicted(model, inputs_taken(model, inputs))
                found = served_outputs(schema, logits, blend)
                scores[rows] = np.hstack([found[name] for name in outputs])
            show(start + len(block))
    if skipped := np.count_nonzero(~requests.usable):
        _logger.warning(f"{skipped:,} rows lack an item or a readable time, and get no score.")
    return dict(zip(["score", *(f"score_{name}" for name in outputs[1:])], scores.T, strict=True))


def beside(names: Sequence[Any], added: Iterable[str]) -> list[Any]:
    """Return a table's column names, with `input_` before those that clash with the `added`."""
    # Names that differ only in case would clash too.
    taken = set(map(str.lower, added))
    while clashing := tuple(taken & {str(name).lower() for name in names}):
        names = [
            f"input_{name}" if str(name).lower().endswith(clashing) else name for name in names
        ]
    return list(names)


def _by_length(lengths: np.ndarray, size: int) -> list[np.ndarray]:
    return np.split(np.argsort(lengths, kind="stable"), range(size, len(lengths), size))
