"""Turns requests as people write them into a signature's padded tensors, and trims the reply."""

import math
import numbers
import time
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import numpy as np

from keras_interest.errors import InputError
from keras_interest.schema.conditions import FORMS, conditions_in
from keras_interest.schema.inputs import (
    AGE,
    HISTORY_LENGTH,
    IDS,
    Axis,
    Field,
    Fields,
    K,
    Outcomes,
    length_of,
    names_along,
)
from keras_interest.schema.normalisation import (
    flat_list,
    is_list,
    normalised,
    one_value,
    text_of,
    unix_seconds,
)
from keras_interest.serving.client.transports import Arrays
from keras_interest.serving.fields import MAX_FILTER, MAX_K, MISSING

Request = Mapping[str, Any]

# Every model accepts these, even if it ignores them, so callers survive a change of model.
_OPTIONAL = {"user", *AGE.fields}
# Stands for an id or a category that is unknown. It holds nothing that could separate values.
NO_VALUE = "aValueThatNoLogHas"


def pad(requests: Sequence[Request], fields: Fields) -> Arrays:
    """Return the signature's input tensors, with one padded row for each request."""
    if not fields.keys() & {"history", *K}:
        raise InputError("An item tower takes no user's request. Give its `items` to `predict`.")
    rows = [_row(request, fields) for request in requests]
    tensors = {}
    for name, field in fields.items():
        if field.axis is Axis.REQUEST:
            tensors[name] = np.stack([row[name] for row in rows])
            continue
        # A server that batches can't pad a tensor that is empty.
        width = max(1, *(len(row[name]) for row in rows))
        tensors[name] = _missing(field, len(rows), width)
        for padded, row in zip(tensors[name], rows, strict=True):
            padded[: len(row[name])] = row[name]
    return tensors


def whole_tensor(name: str, given: Any, field: Field) -> np.ndarray:
    """Convert an input that the caller has padded to the field's type. Bytes stay as they are."""
    try:
        array = np.array(given, object if field.dtype == "string" else field.dtype)
        if array.ndim != len(field.shape):
            raise ValueError(f"it must have shape {field.shape}, not {array.shape}")
        if field.dtype == "int64":
            array = unix_seconds(given)
        if field.dtype == "string":
            array = np.frompyfunc(lambda x: x if isinstance(x, bytes) else as_text(x), 1, 1)(array)
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} can't take {given!r:.80}: {error}.") from error
    return array


def trim(reply: Arrays, requests: Sequence[Request]) -> list[Arrays]:
    """Split the reply into one part for each request, and cut off the padding."""
    parts = []
    for number, request in enumerate(requests):
        row = {name: values[number] for name, values in reply.items()}
        if "vectors" not in row:
            count = (row["items"] != "").sum() if "items" in row else len(request["candidates"])
            row = {name: values[:count] for name, values in row.items()}
        if "attention" in row:
            row["attention"] = row["attention"][:, : len(request["history"])]
        parts.append(row)
    return parts


def _row(request: Request, fields: Fields) -> Arrays:
    """Check one request, and return its value of every input, with defaults for those it omits."""
    filters = names_along(Axis.FILTER, fields)
    known = fields.keys() - {*HISTORY_LENGTH, *map(length_of, filters)}
    if unknown := request.keys() - known - _OPTIONAL:
        raise InputError(
            f"The model has no input {min(unknown)!r}. It takes: {', '.join(sorted(known))}."
        )
    given = {name: value for name, value in request.items() if value is not None}
    if absent := known & {*IDS.values(), *K, *names_along(Axis.CANDIDATE, fields)} - given.keys():
        raise InputError(f"The request needs {min(absent)!r}.")
    given |= {n: _listed(n, given[n]) for n in given.keys() & IDS.values()}
    given |= {n: one_value(n, given[n]) for n in given.keys() & {"user"}}
    given |= {name: _filter(name, given.get(name)) for name in filters}
    given |= {length_of(name): len(given[name]) for name in filters}
    given = {"time": time.time(), "history_length": len(given.get("history", ()))} | given
    row = {name: _values(name, given[name], fields[name]) for name in fields if name in given}
    lengths = {axis: len(row[ids]) for axis, ids in IDS.items() if ids in row}
    if lengths.get(Axis.EVENT) and "history_time" in fields.keys() - given.keys():
        raise InputError("This model uses the time of each event. Give history_time.")
    absent = {name for name in fields.keys() - given.keys() if isinstance(fields[name], Outcomes)}
    if lengths.get(Axis.EVENT) and absent:
        raise InputError(
            f"This model uses the outcome of each event. Give {' and '.join(sorted(absent))}, with "
            "1, 0, or None where it is unknown."
        )

    for name, field in fields.items():
        shape = [lengths[field.axis]] if field.axis in lengths else []
        if name not in row:
            row[name] = _missing(field, *shape)
        elif shape and [len(row[name])] != shape:
            whole = "The history has" if field.axis is Axis.EVENT else "The request has"
            raise InputError(
                f"{whole} {shape[0]} {field.axis}s, and {name} {len(row[name])} values. "
                "Give one for each."
            )
    # On a server that batches, the graph's refusal would fail other callers' requests too.
    if "k" in row and not 1 <= given["k"] <= MAX_K:
        raise InputError(f"k must be 1 to {MAX_K:,}. It is {given['k']}.")
    return row


def as_stored(name: str, given: Any, field: Field) -> Any:
    """Return one event's value of a field, checked and in a type that JSON can hold."""
    (value,) = _values(name, [given], field)
    is_missing = field.dtype == "float32" and not np.isfinite(value).all()
    return None if is_missing else np.asarray(value).tolist()


def _listed(name: str, given: Any, ordered: bool = True) -> list[Any]:
    """Return `given` as a flat list. Iterators are refused, since a request may be read twice."""
    if not is_list(given):
        raise InputError(f"{name} must be a list, not {given!r:.80}.")
    return flat_list(name, given, ordered)


def _filter(name: str, given: Any) -> Any:
    """Return a filter as a list of strings, which is how the graph takes it."""
    if given is None:
        return []
    given = conditions_in(name, given) if name in FORMS else _listed(name, given, ordered=False)
    if len(given) > MAX_FILTER:
        raise InputError(f"{name} takes at most {MAX_FILTER:,} entries. It has {len(given):,}.")
    # The graph takes an empty list for no filter, but an empty `among` must match nothing.
    return [NO_VALUE] if name == "among" and not any(map(as_text, given)) else given


def _values(name: str, given: Any, field: Field) -> np.ndarray:
    listed = field.axis is not Axis.REQUEST
    if listed and not is_list(given):
        raise InputError(f"{name} must be a list, not {given!r:.80}.")
    values = list(given) if listed else [given]
    result = _missing(field, len(values))
    convert = {"string": as_text, "float32": _floats}.get(field.dtype, _integer)
    for index, value in enumerate(values):
        try:
            result[index] = convert(value, field.value_shape)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{name} can't take {value!r:.80}: {error}.") from error
    return result if listed else result.reshape(field.value_shape)


def _missing(field: Field, *shape: int) -> np.ndarray:
    dtype = object if field.dtype == "string" else field.dtype
    return np.full(shape + field.value_shape, MISSING[field.dtype], dtype)


def as_text(value: Any, shape: tuple[int, ...] = ()) -> str:
    """Return an id or a category as a request carries it."""
    if isinstance(value, float | np.floating) and abs(value) > 2 ** np.finfo(type(value)).nmant * 2:
        raise TypeError("a float this large was rounded, so give it as a string or an integer")
    is_typed = isinstance(value, bool | np.bool_ | float | np.floating)
    return normalised(text_of(value)) if is_typed else text_of(value)


def _floats(value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value, np.float32)
    if value is not None and array.shape != shape:
        raise ValueError(f"give {shape[0]} numbers" if shape else "give one number")
    return array


def _integer(value: Any, shape: tuple[int, ...]) -> int:
    if not isinstance(value, numbers.Real | date | np.datetime64):
        raise TypeError("give a number")
    whole: Any = math.floor(value) if isinstance(value, numbers.Real) else value
    return int(unix_seconds(whole))
