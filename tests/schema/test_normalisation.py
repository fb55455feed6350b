import numpy as np
import pandas as pd
import pytest

import keras_interest as ki

pytestmark = pytest.mark.once


def test_a_value_is_found_as_given_and_else_in_its_standard_spelling():
    vocabulary = ki.Vocabulary(["20", "7", "7.0", "true", "007", "-1"])
    given = [20, 20.0, np.float32(20), "20.00", " 20\xa0", b"20", "7.0", "7.00", True, "-1.0"]
    assert vocabulary.encode(given).tolist() == [2, 2, 2, 2, 2, 2, 4, 3, 5, 7]
    assert vocabulary.encode([None, np.nan, pd.NA, "20.5", "020"]).tolist() == [0, 0, 0, 1, 1]


@pytest.mark.parametrize(
    ("cell", "separator", "values"),
    [
        ("a|b", "|", ["a", "b"]),
        ("['a', 'b']", "|", ["a", "b"]),
        ("['a' 'b']", "|", ["a", "b"]),
        ('["c, d","it\'s"]', "|", ["c, d", "it's"]),
        (r"['it\'s', a]", "|", ["it's", "a"]),
        ("{a,b}", "|", ["a", "b"]),
        ("[1.0, a, NULL]", "|", ["1", "a"]),
        ("[]", "|", []),
        ("[new]", "|", ["[new]"]),
        ("[new]|a", "|", ["[new]", "a"]),
        ("a, b", ",", ["a", "b"]),
        ("a  b", " ", ["a", "b"]),
        ("a^b|1", "^", ["a", "b", "1"]),
    ],
)
def test_lists(cell, separator, values):
    vocabulary = ki.Vocabulary(["a", "b", "c, d", "it's", "1", "[new]"])
    indices = ki.MultiValued("tags", vocabulary, 3, separator).encode(cell)
    assert vocabulary.decode(indices[indices > 0]) == values
