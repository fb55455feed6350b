"""A few rows from a clock that is ahead don't move the end of a log."""

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.clocks import DAY, end_of

pytestmark = pytest.mark.once

START = 1_704_067_200


def times(days, moved, by_days):
    seconds = START + np.arange(2000) * (days * DAY // 2000)
    seconds[len(seconds) - moved :] += by_days * DAY
    return seconds


@pytest.mark.parametrize(
    ("days", "moved", "by_days", "dropped"),
    [(4, 1, 180, 1), (4, 60, 30, 60), (700, 20, 180, 20), (30, 60, 11, 0), (4, 400, 180, 0)],
)
def test_only_a_few_rows_after_a_long_void_are_dropped(days, moved, by_days, dropped):
    rows = {"user": np.arange(2000) % 50, "item": np.arange(2000) % 97}
    log = ki.data.read_events(pd.DataFrame(rows | {"time": times(days, moved, by_days)}))
    assert (log.dropped.get("wrong clock", 0), len(log)) == (dropped, 2000 - dropped)


def test_a_log_ends_with_its_last_busy_day():
    usual = times(4, 0, 0)
    assert end_of(np.r_[usual, usual[::25] + 6 * DAY]) == end_of(usual) == usual[1979]
    assert end_of(np.r_[usual, usual[-200:] + 6 * DAY]) > START + 9 * DAY
