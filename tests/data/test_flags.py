"""A newer table may spell a flag as 1/0 where the first had True/False, or the reverse."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.catalogue import updated_catalogue
from keras_interest.data.schema_growing import grown

pytestmark = pytest.mark.once

LOG = pd.DataFrame({"user": np.arange(40) % 5, "item": np.arange(40) % 4, "time": np.arange(40)})


def table(flags, kind):
    return pd.DataFrame({"item": range(4), "in_stock": np.array(flags, kind)})


@pytest.mark.parametrize(
    ("first", "newer", "expected"),
    [(bool, int, ["false", "true", "true", "true"]), (int, bool, ["0", "1", "1", "1"])],
)
def test_flags_keep_their_meaning(first, newer, expected):
    schema = ki.data.split(ki.data.read_events(LOG, table([1, 0, 1, 0], first))).schema
    items = table([0, 1, 1, 1], newer)
    log = ki.data.read_events(LOG, items)
    for later in (grown(schema, log, np.arange(len(log))), updated_catalogue(schema, items)):
        (feature,) = later.item_features
        assert len(feature.vocabulary) == 2
        found = feature.vocabulary.decode(later.item_table["in_stock"])
        assert [found[later.items.values.index(item)] for item in "0123"] == expected
