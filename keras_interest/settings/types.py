"""Types of arguments. The command line checks settings against these annotations."""

import os
from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt, MinLen
from pydantic import AfterValidator

MAX_HISTORY, MAX_CANDIDATES = 10_000, 20_000

HistoryLength = Annotated[int, Gt(0), Le(MAX_HISTORY)]
Candidates = Annotated[int, Gt(0), Lt(MAX_CANDIDATES)]
PositiveInt = Annotated[int, Gt(0)]
NonNegativeInt = Annotated[int, Ge(0)]
PositiveFloat = Annotated[float, Gt(0)]
Seed = Annotated[int, Ge(0), Lt(2**31)]
NonNegativeFloat = Annotated[float, Ge(0)]
Rate = Annotated[float, Ge(0), Lt(1)]
Fraction = Annotated[float, Gt(0), Lt(0.5)]
Share = Annotated[float, Ge(0), Le(1)]
SmallShare = Annotated[float, Ge(0), Le(0.5)]
Power = Annotated[float, Ge(-1), Le(1)]
Widths = Annotated[tuple[PositiveInt, ...], MinLen(1)]
# As a setting it becomes text, which JSON can hold.
File = Annotated[str | os.PathLike[str], AfterValidator(os.fspath)]
