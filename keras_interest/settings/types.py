"""Defines the type annotations that the values of settings are checked against."""

import os
import re
from datetime import date, timedelta
from typing import Annotated, Literal

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import AfterValidator, BeforeValidator

from keras_interest.schema.normalisation import parse_time

MAX_HISTORY, MAX_CANDIDATES = 10_000, 20_000

HistoryLength = Annotated[int, Gt(0), Le(MAX_HISTORY)]
Candidates = Annotated[int, Gt(0), Lt(MAX_CANDIDATES)]
ShortlistSize = Annotated[int, Ge(0), Le(MAX_CANDIDATES)]
Buckets = Annotated[int, Gt(0), Le(2**30)]
PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
Seed = Annotated[int, Ge(0), Lt(2**31)]
NonNegativeFloat = Annotated[float, Ge(0)]
Rate = Annotated[float, Ge(0), Lt(1)]
Fraction = Annotated[float, Gt(0), Lt(0.5)]
Share = Annotated[float, Ge(0), Le(1)]
PositiveShare = Annotated[float, Gt(0), Le(1)]
SmallShare = Annotated[float, Ge(0), Le(0.5)]
Power = Annotated[float, Ge(-1), Le(1)]
Dimensions = Annotated[tuple[PositiveInt, ...], MinLen(1)]
# A path is stored as text, so that JSON can hold it.
File = Annotated[str | os.PathLike[str], AfterValidator(os.fspath)]


def _readable_time(given: object) -> str:
    parse_time(str(given))
    return str(given)


# A date, an ISO 8601 time or a Unix time. It is stored as the text that was given.
Moment = Annotated[str | int | date, BeforeValidator(_readable_time)]
# A date such as 2024-05-04.
Day = Annotated[str, BeforeValidator(lambda given: date.fromisoformat(str(given)).isoformat())]

_UNITS = {"s": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400}


def seconds_in(duration: str) -> int:
    """Return the seconds in a duration such as `900s`, `1h` or `7d`."""
    found = re.fullmatch(rf"(\d{{1,9}}(?:\.\d+)?) ?({'|'.join(_UNITS)})", duration)
    if not found or not 1 <= (seconds := round(float(found[1]) * _UNITS[found[2]])) < 2**31:
        raise ValueError("give a second or more, with its unit, as in 900s, 15min, 1h or 7d")
    return seconds


def _readable_duration(given: object) -> str:
    text = f"{given.total_seconds():.0f}s" if isinstance(given, timedelta) else str(given).strip()
    seconds_in(text)
    return text


# A length of time with its unit. It is stored as text.
Duration = Annotated[str, BeforeValidator(_readable_duration)]

SignalName = Literal["trend", "age", "covisitation", "together", "own", "text", "vectors", "rates"]
SplitKind = Literal["time", "leave-one-out"]
HistoryEvents = Literal["positives", "all"]
Kind = Literal["categorical", "multi-valued", "numeric", "vector", "text"]
TieOrder = Literal["file", "reversed", "random"]
Loss = Literal["softmax", "pairwise", "log"]
Precision = Literal["float32", "mixed_float16", "mixed_bfloat16"]
Distribute = Literal["none", "data", "tables"]
Objective = Literal[
    "all_items_ndcg@10",
    "all_items_hr@10",
    "all_items_mrr",
    "ndcg@10",
    "ndcg@5",
    "hr@10",
    "hr@5",
    "precision@10",
    "precision@5",
    "mrr",
    "auc",
    "gauc",
    "log_loss",
]
