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
    ("days", "moved", "by_days", "users", "dropped"),
    [
        (4, 1, 180, 50, 1),
        (4, 60, 30, 50, 60),
        (700, 20, 180, 1, 20),
        (4, 200, 180, 2, 200),
        (30, 60, 11, 50, 0),
        (60, 90, 21, 50, 0),  # A shop opens again.
        (4, 400, 180, 50, 0),
    ],
)
def test_only_stray_rows_after_a_long_gap_are_dropped(days, moved, by_days, users, dropped):
    numbers = np.arange(2000)
    rows = {"user": numbers % np.where(numbers < 2000 - moved, 50, users), "item": numbers % 97}
    log = ki.data.read_events(pd.DataFrame(rows | {"time": times(days, moved, by_days)}))
    assert (log.dropped.get("wrong clock", 0), len(log)) == (dropped, 2000 - dropped)


def test_a_log_ends_with_its_last_busy_day():
    usual = times(4, 0, 0)
    assert end_of(np.r_[usual, usual[::25] + 6 * DAY]) == end_of(usual) == usual[1979]
    assert end_of(np.r_[usual, usual[-200:] + 6 * DAY]) > START + 9 * DAY
