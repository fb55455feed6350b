"""Search spaces as plain values, so that a builder can state its own without a tuner."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Range:
    """Any number from `low` to `high`, evenly, or with `log` evenly in its logarithm."""

    low: float
    high: float
    log: bool = False


# For each setting, the values to try.
Space = Mapping[str, Sequence[Any] | Range]


def searches(**space: Sequence[Any] | Range) -> Callable[[Function], Function]:
    """A decorator that tells a search which values of the function's settings to try.

    Examples:
        >>> @searches(units=[32, 64], dropout=Range(0.0, 0.5))
        ... def build(schema, *, units: int = 32, dropout: float = 0.1): ...
        >>> build.search_space["units"]
        [32, 64]
    """

    def decorate(function: Function) -> Function:
        function.search_space = space  # type: ignore[attr-defined]
        return function

    return decorate
