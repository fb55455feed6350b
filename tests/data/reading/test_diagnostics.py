"""Logs that can be read, but would spoil a model."""

import contextlib
import re

import numpy as np
import pandas as pd
import pytest

from keras_interest import InputError
from keras_interest.data import read_events

pytestmark = pytest.mark.once

ROWS = np.arange(1000)
RANDOM = np.random.default_rng(0)
LOG = pd.DataFrame(
    {
        "user": (ROWS % 200).astype(str),
        "item": RANDOM.integers(0, 40, 1000),
        "time": 1_700_000_000 + 60 * ROWS,
        "hour": RANDOM.integers(0, 24, 1000),
    }
)
CLICKED = RANDOM.random(1000) < 0.3


def changed(column, rows, value):
    return LOG.assign(**{column: LOG[column].mask(rows, value)})


@pytest.mark.parametrize("log", [LOG, LOG.assign(label=CLICKED)], ids=["events", "impressions"])
def test_a_sound_log_gets_no_warning(log):
    assert read_events(log, context_features=["hour"]).warnings == []


@pytest.mark.parametrize(
    ("log", "warning"),
    [
        (changed("user", ROWS % 10 > 0, None), "'user' is mostly empty: 900 of 1,000"),
        (changed("user", ROWS > 300, "guest"), "'guest', has 699 of the 1,000"),
        (changed("time", ROWS == 5, 946_684_800), "years from all others, such as 2000-01-01"),
        (LOG.assign(time=1_700_000_000, user=ROWS), "Every time .* is the same"),
    ],
)
def test_warnings(log, warning):
    (found,) = read_events(log).warnings
    assert re.search(warning, found)


@pytest.mark.parametrize(
    "values",
    [
        np.where(CLICKED, RANDOM.random(1000) * 90, np.nan),
        np.where(CLICKED, RANDOM.random(1000) * 90, 0),
        np.where(CLICKED, RANDOM.choice(["read", "shared"], 1000), "skipped"),
    ],
)
def test_a_feature_that_gives_the_label_away(values):
    log = LOG.assign(label=CLICKED, after=values, unique=[f"r{n}" for n in ROWS])
    with pytest.raises(InputError, match="'after' gives the label 'label' away"):
        read_events(log, context_features=["hour", "unique", "after"])
    assert read_events(log, context_features=["hour", "after"], known_features=["after"])


@pytest.mark.parametrize("setting", ["context_features", "candidate_features"])
@pytest.mark.parametrize(
    ("name", "values", "refused"),
    [
        ("flag", np.where(CLICKED, ROWS % 6 == 0, ROWS % 150 == 0), True),
        ("ms", np.exp(RANDOM.normal(8 + 2.2 * CLICKED)), True),
        ("is_hate", ROWS % 50 == 1, True),
        ("Play Time (ms)", RANDOM.random(1000), True),
        ("upstream_score", RANDOM.normal(1.2 * CLICKED), False),
        ("promoted", RANDOM.random(1000) < np.where(CLICKED, 0.3, 0.1), False),
        ("like_count", RANDOM.random(1000), False),
        ("is_following", ROWS % 50 == 1, False),
    ],
)
def test_an_outcome_is_no_feature_of_a_request(setting, name, values, refused):
    log = LOG.assign(label=CLICKED, **{name: values})
    with pytest.raises(InputError, match="is an outcome") if refused else contextlib.nullcontext():
        assert name in read_events(log, **{setting: [name]}).roles.kinds


def test_a_context_feature_that_gives_the_item_away():
    log = LOG.assign(category=LOG["item"] % 5)
    with pytest.raises(InputError, match="'category' has one value for each item"):
        read_events(log, context_features=["category"])
    assert read_events(log, event_features=["category"]).warnings == []


@pytest.mark.parametrize("placeholder", [0, -1, 86_400, 9_000_000_000])
def test_times_that_cant_be_true_are_dropped(placeholder):
    log = read_events(changed("time", ROWS < 3, placeholder))
    assert (log.dropped, log.times.min()) == ({"unreadable time": 3}, 1_700_000_180)
    assert not read_events(LOG.assign(time=ROWS)).dropped


def test_an_item_tables_faults_are_told_apart(write):
    items = write("item,brand\n1,a\n1,b\n,c\n2,a\n", "items.csv")
    missing, repeated, absent = read_events(LOG, items).warnings
    assert "1 rows were left out: missing id, such as row 3" in missing
    assert "1 rows were left out: repeated id, such as '1'" in repeated
    assert "38 of the log's 40 items" in absent
