"""Defines how a business rule is written, for Python, the command line and every export."""

from collections.abc import Mapping
from typing import Any

from keras_interest.errors import InputError
from keras_interest.schema.features import Vocabulary
from keras_interest.schema.normalisation import flat_list, is_list, normalised, text_of

# The last one is that of `at_most`, as in `brand:2`.
OPERATORS = Vocabulary(["=", "!=", "<", "<=", ">", ">=", ":"])
IS, IS_NOT, BELOW, UP_TO, ABOVE, FROM, AT_MOST = OPERATORS.encode(OPERATORS.values).tolist()

# For each argument, a pattern whose groups are a condition's column, operator and value.
FORMS = {"where": r"(?s)^([^=<>!]*)(!=|<=|>=|=|<|>)(.*)$", "at_most": r"(?s)^([^:]*)(:)(.*)$"}
NUMBER = r" *[-+]?([0-9]{1,20}(\.[0-9]{0,20})?|\.[0-9]{1,20})([eE][-+]?0?[0-9])? *"


def conditions_in(name: str, given: Any) -> list[str]:
    """Return the argument `where` or `at_most` as a list of conditions, from any of its forms.

    Examples:
        >>> conditions_in("where", {"genres": ["Drama", "Crime"]})
        ['genres=Drama', 'genres=Crime']
        >>> conditions_in("where", "price<30"), conditions_in("at_most", {"brand": 2})
        (['price<30'], ['brand:2'])
    """
    if given is None or isinstance(given, str):
        return [given] if given else []
    if not isinstance(given, Mapping):
        return list(filter(None, map(text_of, flat_list(name, given, ordered=False))))
    conditions = []
    for column, own in given.items():
        values = flat_list(f"{column} in {name}", own, ordered=False) if is_list(own) else [own]
        texts = [x if isinstance(x, str) else normalised(text_of(x)) for x in values]
        if not all(texts):
            raise InputError(f"{name} has an empty value for {column}. Give one that items have.")
        # An empty list of values matches no item.
        conditions += [f"{column}{'=' if name == 'where' else ':'}{x}" for x in texts or [""]]
    return conditions
