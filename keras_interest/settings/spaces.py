"""Describes search spaces as plain values, so that a builder needn't import a tuner."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclasses.dataclass(frozen=True)
class Range:
    """A range of numbers to search, sampled evenly or, with `log`, evenly in their logarithm."""

    low: float
    high: float
    log: bool = False


# For each setting, the values to try.
Space = Mapping[str, Sequence[Any] | Range]


def searches(**space: Sequence[Any] | Range) -> Callable[[Function], Function]:
    """Decorate a builder with the values of its settings that `tune` should try.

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
