"""Logs whose rows hold slates, sessions or histories give the same events as flat ones."""

import json
import re
from datetime import UTC, datetime

import duckdb
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import TEST, TRAIN
from keras_interest.data.reading.files import database
from keras_interest.data.reading.requests import read_requests
from keras_interest.settings.declarations import settings_of
from keras_interest.settings.resolving import resolve
from keras_interest.settings.sections import Reading
from tests.helpers import ROOT, impressions

pytestmark = pytest.mark.once

FLAT = impressions(60).eval("item_id = item_id + 100")
SLATES = FLAT.groupby(["impression_id", "user_id", "time", "device"], as_index=False).agg(list)
CLICKED = [np.compress(s.click, s.item_id).tolist() for s in SLATES.itertuples()]
PAST = {user: [140 + (3 * user + n) % 11 for n in range(user % 5)] for user in range(25)}
MANUAL = (ROOT / "docs" / "reference" / "files.md").read_text("utf-8")


def events(log):
    found = log.user_ids[log.users], log.item_ids[log.items], log.labels
    return sorted((int(u), int(i.strip("N")), int(y)) for u, i, y in zip(*found, strict=True))


def histories(log):
    """Each user's, as their last row gets it."""
    data = ki.data.split(log, split="leave-one-out")
    rows = np.flatnonzero(data.timeline.is_sample)
    found = data.timeline.inputs(data.schema, rows, 8)["history"]
    users = (int(data.timeline.user_ids[user]) for user in data.timeline.users_of(rows))
    ids = ([int(i.strip("N")) for i in data.schema.items.decode(row) if i] for row in found)
    return dict(zip(users, ids, strict=True))


def past(user, separator, prefix=""):
    return separator.join(f"{prefix}{item}" for item in PAST[user])


def mind():
    for s in SLATES.itertuples():
        at = datetime.fromtimestamp(s.time, UTC).strftime("%m/%d/%Y %I:%M:%S %p")
        shown = " ".join(f"N{item}-{y}" for item, y in zip(s.item_id, s.click, strict=True))
        yield f"{s.impression_id}\t{s.user_id}\t{at}\t{past(s.user_id, ' ', 'N')}\t{shown}"


def dien():
    for r in FLAT.itertuples():
        lists = past(r.user_id, "\x02"), past(r.user_id, "\x02", "Shelf ")
        yield "\t".join([str(r.click), str(r.user_id), str(r.item_id), "Shelf 1", *lists])


def with_history(header, template, separator):
    yield header
    for r in FLAT.itertuples():
        yield template.format(r=r, past=past(r.user_id, separator))


HISTORY_LAYOUTS = {
    "MIND": mind,
    "DIEN authors": dien,
    "FuxiCTR": lambda: with_history(
        "label,user_id,item_id,cate_id,item_history,cate_history",
        "{r.click},{r.user_id},{r.item_id},7,{past},{past}",
        "^",
    ),
    "RecBole, sequential": lambda: with_history(
        "user_id:token\titem_id_list:token_seq\titem_id:token\tlabel:float",
        "{r.user_id}\t{past}\t{r.item_id}\t{r.click}",
        " ",
    ),
}


def read(path, layout):
    (row,) = re.findall(rf"^\| {layout} \|.*", MANUAL, re.M)
    given = dict(re.findall(r"--set (\w+)=([^ `]+)", row))
    return ki.data.read_events(path, **resolve(settings_of(ki.data.read_events), given))


EXPECTED = sorted(zip(FLAT["user_id"], FLAT["item_id"], FLAT["click"], strict=True))


@pytest.mark.parametrize("layout", HISTORY_LAYOUTS)
def test_rows_with_a_ready_made_history(write, layout):
    log = read(write("\n".join(HISTORY_LAYOUTS[layout]())), layout)
    assert events(log) == EXPECTED
    assert log.summary()["items"] == FLAT["item_id"].nunique()
    assert histories(log) == {user: PAST[user] for user in set(FLAT["user_id"])}


@pytest.mark.parametrize("form", ["parquet", "csv", "jsonl", "numpy"])
def test_lists_of_shown_and_clicked_items(tmp_path, form):
    table = SLATES[["impression_id", "user_id", "time"]].assign(
        article_id=900, article_ids_inview=SLATES["item_id"], article_ids_clicked=CLICKED
    )
    path = tmp_path / f"behaviors.{form}"
    if form == "parquet":
        duckdb.from_df(table).write_parquet(str(path))
    elif form == "jsonl":
        table.to_json(path, orient="records", lines=True)
    else:
        table.map(np.array if form == "numpy" else lambda cell: cell).to_csv(path, index=False)
    log = read(path, "EB-NeRD")
    assert (events(log), len(set(log.impressions))) == (EXPECTED, len(SLATES))


def test_lists_of_equal_length_go_together():
    settings = {"label_column": "click,buy", "candidate_features": ["discount"]}
    settings |= {"context_features": ["device"], "position_column": "slot"}
    flat = ki.data.split(ki.data.read_events(FLAT, **settings))
    for table in (SLATES, SLATES.drop(columns=["slot", "impression_id"])):
        assert ki.data.split(ki.data.read_events(table, **settings)).timeline.equals(flat.timeline)


@pytest.mark.parametrize("column", ["click", "discount"])
def test_lists_of_unequal_length(column):
    table = SLATES.assign(**{column: [*SLATES[column][:7], [0, 1], *SLATES[column][8:]]})
    with pytest.raises(ki.InputError, match=f"row 8, the column '{column}' lists 2 .*'item_id' 4"):
        ki.data.read_events(table, label_column="click", candidate_features=["discount"])


@pytest.mark.parametrize("form", ["jsonl", "parquet"])
def test_nested_events(write, form):
    def event(session, n):
        kind = "orders" if n == 2 else "clicks"
        return {"aid": 7 * session + n, "ts": 1_700_000_000_000 + 10**4 * n, "type": kind, "a/'": 1}

    lines = (
        json.dumps({"session": s, "events": [event(s, n) for n in range(s)]}) for s in range(9)
    )
    path = write("\n".join(lines), "train.jsonl")
    if form == "parquet":
        duckdb.read_json(str(path)).write_parquet(str(path := path.with_suffix(".parquet")))
    log = read(path, "OTTO")
    assert (log.kind, len(log), log.dropped) == ("sessions", 36, {"empty list": 1})
    assert log.item_ids[log.items[-8:]].tolist() == [str(56 + n) for n in range(8)]
    assert ki.data.read_events(path, target_events=["orders"]).labels.sum() == 6


def test_a_users_items_beside_their_times():
    times = pd.to_datetime(["2024-01-03", "2024-01-01", "2024-01-02"]).to_pydatetime().tolist()
    table = pd.DataFrame({"user_id": [1, 2], "at": [times] * 2, "seen": [[5, 6, 7], [8, 9, 5]]})
    log = ki.data.read_events(table, item_column="seen")
    assert log.item_ids[log.items].tolist() == list("675958")


def test_a_message_names_the_files_own_row(write):
    lines = list(mind())
    lines[40] = lines[40].replace("-0", "-7")
    with pytest.raises(ki.InputError, match=r"'label' aren't binary.* row 41"):
        ki.data.read_events(write("\n".join(lines)))


def test_two_lists_that_could_be_the_items():
    table = SLATES[["user_id", "click"]].assign(shown=SLATES["item_id"], videos=SLATES["item_id"])
    with pytest.raises(ki.InputError, match=r"'shown', 'videos' hold lists.*item_column"):
        ki.data.read_events(table)


def test_each_row_has_its_own_ready_made_history_and_no_other():
    own = ["|".join(str(100 + (n + k) % 30) for k in range(n % 4)) for n in range(len(FLAT))]
    log = ki.data.read_events(
        FLAT.assign(before=own), label_column="click", history_column="before"
    )
    data = ki.data.split(log)
    assert not data.schema.has_ages
    assert [len(data.rows(part)) for part in (TRAIN, TEST)] == [192, 24]
    rows = np.flatnonzero(data.timeline.is_sample)
    found = data.timeline.inputs(data.schema, rows, 4)["history"]
    order = FLAT.astype({"user_id": str}).sort_values(["user_id", "time"], kind="stable").index
    assert ["|".join(filter(None, data.schema.items.decode(h))) for h in found] == [
        own[n] for n in order
    ]
    with pytest.raises(ki.InputError, match="ready-made histories have none"):
        ki.models.DSIN(data.schema)


def test_a_history_that_ends_with_the_answer():
    table = FLAT.assign(history=[f"{150 + item % 3}|152|{item}" for item in FLAT["item_id"]])
    with pytest.raises(ki.InputError, match="'history' ends with its row's own item"):
        ki.data.read_events(table, label_column="click", history_column="history")


def joined(lists, form="|".join):
    return [form(list(map(str, values))) for values in lists]


@pytest.mark.parametrize("size", [2, 4])
@pytest.mark.parametrize(
    "form",
    [
        "|".join,
        " ".join,
        lambda values: f"({', '.join(values)})",
        lambda values: f"[{', '.join(f'np.int64({value})' for value in values)}]",
    ],
)
@pytest.mark.parametrize("names", [("item_id", "clicks"), ("skus", "y"), ("item_seq", "label_seq")])
def test_slates_of_one_size_in_which_no_item_recurs(names, form, size):
    items = 10**6 + np.arange(60 * size).reshape(60, size)
    clicks = np.random.default_rng(0).integers(0, 2, items.shape)
    lists = dict(zip(names, (joined(items, form), joined(clicks, form)), strict=True))
    log = ki.data.read_events(pd.DataFrame({"user_id": 1, **lists}))
    assert events(log) == [(1, *pair) for pair in zip(items.flat, clicks.flat, strict=True)]
    assert len(set(log.impressions)) == 60


def test_long_arrays_that_numpy_wraps_over_lines(tmp_path):
    table = pd.DataFrame(
        {"user_id": range(9), "items": list(10**6 + np.arange(1800).reshape(9, -1))}
    )
    table.to_csv(tmp_path / "log.csv", index=False)
    assert len(ki.data.read_events(tmp_path / "log.csv").item_ids) == 1800


def test_a_few_later_rows_are_read_as_the_first_log_was(write):
    first = SLATES[["user_id", "time"]].assign(
        shown=joined(SLATES["item_id"]), y=joined(SLATES["click"])
    )
    uses = ki.data.read_events(first).roles
    later = pd.DataFrame({"user_id": [1, 2], "shown": ["7|8", "9|6"]})
    with read_requests(later, uses, Reading()) as rows:
        assert rows.items[0][rows.items[1]].tolist() == list("7896")


def test_records_of_one_slate_are_an_impression():
    shown = [
        json.dumps([{"item_id": i, "click": y} for i, y in zip(s.item_id, s.click, strict=True)])
        for s in SLATES.itertuples()
    ]
    log = ki.data.read_events(SLATES[["user_id"]].assign(shown=shown), position_column="slot")
    assert (events(log), len(set(log.impressions))) == (EXPECTED, len(SLATES))
    assert log.positions[:5].tolist() == [1, 2, 3, 4, 1]


def test_tags_dont_become_the_items():
    tags = joined(
        np.random.default_rng(n).choice(list("abcde"), 1 + n % 3) for n in range(len(FLAT))
    )
    table = FLAT[["user_id", "item_id", "time", "click"]].assign(genres=tags)
    with pytest.raises(ki.InputError, match="no item column"):
        ki.data.read_events(table.rename(columns={"item_id": "creative"}))
    for column in ("clicked_genres", "labels", "user_history"):
        log = ki.data.read_events(table.rename(columns={"click": "y"}).assign(**{column: tags}))
        assert (events(log), log.histories) == (EXPECTED, None)


@pytest.mark.parametrize(
    ("columns", "settings", "message"),
    [
        ({"click_position": 2}, {}, "'click_position' seems to say which"),
        (
            {"click": SLATES["click"], "price": "[9.5]"},
            {"candidate_features": ["price"]},
            "'price' lists 1 values",
        ),
    ],
)
def test_what_a_slate_lacks_is_asked_for(columns, settings, message):
    with pytest.raises(ki.InputError, match=message):
        ki.data.read_events(SLATES[["user_id", "item_id"]].assign(**columns), **settings)


def test_padding_is_no_item():
    padded = [[*PAST[user], *[0] * 6][:6] for user in FLAT["user_id"]]
    log = ki.data.read_events(
        FLAT.assign(hist_item_id=padded), label_column="click", history_column="hist_item_id"
    )
    assert histories(log) == {user: PAST[user] for user in set(FLAT["user_id"])}


def test_long_lists_get_more_memory_than_other_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(database, "_MEGABYTES", 200)
    monkeypatch.setattr(database, "_MEGABYTES_A_THREAD", 0)
    rows = (f"u{n},i{n % 9},{n % 2},h{n}{'|a' * 5000}\n" for n in range(2048))
    (tmp_path / "log.csv").write_text("user,item,label,history\n" + "".join(rows))
    log = ki.data.read_events(tmp_path / "log.csv", history_column="history")
    assert len(log) == 2048
