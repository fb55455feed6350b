"""Types of numeric arguments. The command line checks settings against these annotations."""

from typing import Annotated

from annotated_types import Ge, Gt, Le, Lt, MinLen

PositiveInt = Annotated[int, Gt(0)]
PositiveFloat = Annotated[float, Gt(0)]
Seed = Annotated[int, Ge(0), Lt(2**31)]
NonNegativeFloat = Annotated[float, Ge(0)]
Rate = Annotated[float, Ge(0), Lt(1)]
Fraction = Annotated[float, Gt(0), Lt(0.5)]
Share = Annotated[float, Ge(0), Le(1)]
Power = Annotated[float, Ge(-1), Le(1)]
Widths = Annotated[tuple[PositiveInt, ...], MinLen(1)]
