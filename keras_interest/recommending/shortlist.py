"""A first stage that is another run's: it retrieves a few hundred items for a model to rank."""

from keras_interest.errors import InputError
from keras_interest.settings.types import MAX_CANDIDATES

RETRIEVED = 300


def check_shortlist(size: int | None) -> None:
    """Raise unless a shortlist can have this many items."""
    if size is not None and not 1 <= size <= MAX_CANDIDATES:
        raise InputError(f"A shortlist has 1 to {MAX_CANDIDATES:,} items, not {size}.")
