"""The field's well-known files, generated in their layouts, with the manual's flags."""

import json
import re
from datetime import UTC, datetime

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TEST, TRAIN
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.resolving import resolve
from tests.helpers import ROOT

pytestmark = pytest.mark.once

START = 1_511_568_000  # A midnight.
# Forty users, each with six events on one day. The file isn't in order of time.
EVENTS = [
    {"u": u + 1, "i": 100 + (7 * u + 3 * n) % 50, "t": START + 86_400 * u + 60 * n, "n": n}
    for u in range(40)
    for n in (3, 0, 5, 1, 4, 2)
]
ITEMS = [{"i": i, "g": ("Comedy", "Drama", "War")[i % 3]} for i in range(100, 150)]


def lines(template, rows=EVENTS, header=None):
    def more(t=0, n=0, **_):
        moment = datetime.fromtimestamp(t, UTC)
        kinds = {"taobao": ("pv", "buy")[n % 2], "rocket": ("view", "transaction")[n % 2]}
        return {"at": moment, "ms": 1000 * t, "since": 1000 * (t % 86_400), **kinds}

    body = (template.format(**row, **more(**row)) for row in rows)
    return "\n".join([*([header] if header else []), *body]) + "\n"


def json_lines(**fields):
    rows = ({name: value(event) for name, value in fields.items()} for event in EVENTS)
    return "".join(json.dumps(row) + "\n" for row in rows)


LAYOUTS = {
    "MovieLens 100K": (
        ("u.data", lines("{u}\t{i}\t4\t{t}")),
        lines("{i}|Misérables {i}, Les (1995)|01-Jan-1995||http://x/M?{i}|0|1", ITEMS),
    ),
    "MovieLens 1M": (
        ("ratings.dat", lines("{u}::{i}::4::{t}")),
        lines("{i}::Misérables {i}, Les (1995)::{g}|Musical", ITEMS),
    ),
    "MovieLens latest": (
        ("ratings.csv", lines("{u},{i},4.5,{t}", header="userId,movieId,rating,timestamp")),
        lines('{i},"Film {i}, The (1995)",{g}|Musical', ITEMS, "movieId,title,genres"),
    ),
    "Amazon 2014, CSV": (("ratings_Books.csv", lines("{u},{i},5.0,{t}")), None),
    "Amazon 2018, CSV": (("Books.csv", lines("{i},{u},5.0,{t}")), None),
    "Amazon 2014 and 2018, JSON Lines": (
        (
            "reviews_Books.json",
            json_lines(
                reviewerID=lambda e: str(e["u"]),
                asin=lambda e: str(e["i"]),
                helpful=lambda _: [0, 1],
                overall=lambda _: 5.0,
                unixReviewTime=lambda e: e["t"],
                reviewTime=lambda _: "11 25, 2017",
            ),
        ),
        None,
    ),
    "Amazon 2023": (
        (
            "Books.jsonl",
            json_lines(
                rating=lambda _: 5.0,
                images=lambda _: [{"url": "x"}],
                asin=lambda e: f"B{e['i']}{e['n']}",
                parent_asin=lambda e: str(e["i"]),
                user_id=lambda e: str(e["u"]),
                timestamp=lambda e: 1000 * e["t"],
            ),
        ),
        None,
    ),
    "Taobao user behaviour": (("UserBehavior.csv", lines("{u},{i},77,{taobao},{t}")), None),
    "Retailrocket": (
        (
            "events.csv",
            lines(
                "{ms},{u},{rocket},{i},", header="timestamp,visitorid,event,itemid,transactionid"
            ),
        ),
        None,
    ),
    "Yoochoose": (("yoochoose-clicks.dat", lines("{u},{at:%Y-%m-%dT%H:%M:%S}.000Z,{i},S")), None),
    "Diginetica": (
        (
            "train-item-views.csv",
            lines(
                "{u};NA;{i};{since};{at:%Y-%m-%d}",
                header="sessionId;userId;itemId;timeframe;eventdate",
            ),
        ),
        lines("{i};{g}", ITEMS, "itemId;categoryId"),
    ),
    "RecBole": (
        (
            "ml.inter",
            lines(
                "{u}\t{i}\t4\t{t}",
                header="user_id:token\titem_id:token\trating:float\ttimestamp:float",
            ),
        ),
        lines(
            "{i}\tFilm {i}\t1995\t{g} Musical",
            ITEMS,
            "item_id:token\tmovie_title:token_seq\trelease_year:token\tclass:token_seq",
        ),
    ),
}
MANUAL = (ROOT / "docs" / "reference" / "files.md").read_text("utf-8")


def read(write, layout):
    (name, events), items = LAYOUTS[layout]
    (row,) = re.findall(rf"^\| {layout} \|.*", MANUAL, re.M)
    given = dict(re.findall(r"--set (\w+)=([^ `]+)", row))
    items = items and write(items.encode(given.get("encoding", "utf-8")), "items")
    settings = resolve(settings_of(ki.data.read_events), given)
    return ki.data.read_events(write(events, name), items, **settings)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_events(write, layout):
    log = read(write, layout)
    found = zip(log.user_ids[log.users], log.times, log.item_ids[log.items], strict=True)
    assert list(found) == sorted((str(e["u"]), e["t"], str(e["i"])) for e in EVENTS)
    assert log.kind == ("sessions" if layout in ("Yoochoose", "Diginetica") else "events")
    assert log.dropped == {}
    assert len(ki.data.split(log).test)


@pytest.mark.parametrize("layout", ["MovieLens 1M", "MovieLens latest", "RecBole"])
def test_genres_and_titles(write, layout):
    log = read(write, layout)
    genres = ki.data.split(log).schema.item_features[-1]
    assert genres.vocabulary.values == ("Comedy", "Drama", "Musical", "War")
    assert "100" in log.titles()["100"]


@pytest.mark.parametrize(
    ("layout", "column", "other"),
    [("Taobao user behaviour", "behavior", "pv"), ("Retailrocket", "event", "view")],
)
def test_types_pick_the_targets_and_histories_keep_every_event(write, layout, column, other):
    data = ki.data.split(read(write, layout), split="leave-one-out")
    assert np.array_equal(data.rows(TRAIN), 6 * np.arange(40) + 1)
    assert np.array_equal(data.rows(TEST), 6 * np.arange(40) + 5)
    (feature,) = data.schema.event_features
    types = data.test[0][0][f"history_{column}"][0, :5]
    assert (types == feature.encode([other])).tolist() == [True, False, True, False, True]


def test_sessions_with_types_predict_only_the_targets(write):
    path = write(lines("{u},{i},{taobao},{t}", header="session,item,action,time"))
    data = ki.data.split(ki.data.read_events(path, target_events=["BUY"]))
    assert np.array_equal(np.flatnonzero(data.timeline.is_sample), np.arange(1, 240, 2))
