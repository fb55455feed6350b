import gzip
import io
import json

import duckdb
import pandas as pd
import pytest

from keras_interest import InputError
from keras_interest.data import read_events

pytestmark = pytest.mark.once

CSV = "user_id,item_id,timestamp\nb,007,1700000300\na,7,1700000200\na,新,1700000100\n"
EVENTS = [("a", "新", 1700000100), ("a", "7", 1700000200), ("b", "007", 1700000300)]
FRAME = pd.read_csv(io.StringIO(CSV), dtype={"item_id": str})
JSON_LINES = FRAME.to_json(orient="records", lines=True)
MANY = "user,item,time\n" + "".join(f"u{n % 7},i{n % 11},{1700000000 + n}\n" for n in range(100))


def events(log):
    return list(zip(log.user_ids[log.users], log.item_ids[log.items], log.times, strict=True))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("log.csv", CSV),
        ("log.tsv", CSV.replace(",", "\t")),
        ("semicolons.csv", CSV.replace(",", ";")),
        ("windows.csv", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("spaces.csv", CSV.replace(",", ", ")),
        ("blank lines.csv", CSV.replace("\n", "\n\n")),
        ("headers.csv", CSV.replace("user_id,item_id,timestamp", "User ID,productId,TS")),
        ("headerless.csv", CSV.partition("\n")[2]),
        ("it's [a] *file*.csv", CSV),
        ("log.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("log.jsonl", JSON_LINES),
        ("log.jsonl.gz", gzip.compress(JSON_LINES.encode(), mtime=0)),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_every_form_of_a_file_gives_the_same_events(write, name, content):
    log = read_events(write(content, name))
    assert events(log) == EVENTS
    assert log.dropped == {}


def test_parquet_and_dataframes(tmp_path):
    frame = FRAME.assign(timestamp=pd.to_datetime(FRAME["timestamp"], unit="s"))
    duckdb.from_df(frame).write_parquet(str(tmp_path / "log.parquet"))
    assert events(read_events(frame)) == events(read_events(tmp_path / "log.parquet")) == EVENTS


def test_integer_ids_that_became_floats_are_still_integers(write):
    frame = pd.DataFrame({"user": [1, 1, 2], "item": [10, None, 30]})
    for source in (frame, write(frame.to_csv(index=False))):
        log = read_events(source)
        assert list(log.item_ids) == ["10", "30"]
        assert log.dropped == {"missing item": 1}


def test_a_spreadsheets_day_numbers_get_a_warning(write):
    assert "before 1974" in read_events(write("user,item,time\na,x,44980.3\n")).warnings[0]


def test_json_ids_of_mixed_types(write):
    rows = [{"user": 1, "item": "a"}, {"user": "1", "item": 5}]
    log = read_events(write("\n".join(map(json.dumps, rows)), "log.jsonl"))
    assert events(log) == [("1", "a", 0), ("1", "5", 1)]


@pytest.mark.parametrize(
    ("text", "time_format", "seconds"),
    [
        ("1700000000.25", None, 1700000000.25),
        ("1700000000250", None, 1700000000.25),
        ("1700000000250000", None, 1700000000.25),
        ("2023-11-14 22:13:20", None, 1700000000),
        ("2023-11-15T00:13:20+02:00", None, 1700000000),
        ("2023-11-14", None, 1699920000),
        ("14/11/2023 22:13", "%d/%m/%Y %H:%M", 1699999980),
        ("20231114", "%Y%m%d", 1699920000),
    ],
)
def test_times(write, text, time_format, seconds):
    log = read_events(write(f"user,item,time\na,x,{text}\n"), time_format=time_format)
    assert log.times.tolist() == [seconds]


def test_equal_times_and_logs_without_times_keep_file_order(write):
    for text in ("user,item,time\na,z,5\nb,q,5\na,x,5\na,y,5\n", "user,item\na,z\nb,q\na,x\na,y\n"):
        assert [item for _, item, _ in events(read_events(write(text)))] == ["z", "x", "y", "q"]


def test_json_values_stay_as_written(write):
    uuid = "9F8B3C1E-1111-4222-8333-ABCDEFABCDEF"
    path = write(json.dumps({"user": "a", "item": uuid, "date": "02-01-2024"}), "log.jsonl")
    assert events(read_events(path, time_format="%m-%d-%Y")) == [("a", uuid, 1706745600)]


@pytest.mark.parametrize("separator", ["::", " "])
def test_other_separators(write, separator):
    assert events(read_events(write(CSV.replace(",", separator)), separator=separator)) == EVENTS


def test_a_date_before_the_item_in_a_file_without_a_header(write):
    log = read_events(
        write("1,2014-04-07T10:51:09Z,214536502,0\n1,2014-04-07T10:54:09Z,214536500,0")
    )
    assert events(log) == [("1", "214536502", 1396867869), ("1", "214536500", 1396868049)]


def test_stray_quotes_that_swallow_rows_get_a_warning(write):
    path = write('user\titem\tquery\na\tx\t"red shoes\nb\ty\tsocks\nc\tz\ttv 32"\nd\tz\ttv\n')
    assert "quoted=false" in read_events(path).warnings[0]
    assert len(read_events(path, quoted=False)) == 4


def test_a_named_column_that_isnt_used_gets_a_warning(write):
    log = read_events(write("user,item,visit\na,x,1\n"), session_column="visit")
    assert "leave user_column empty" in log.warnings[0]


def test_placeholders_are_not_data(write):
    extra = (
        "NULL,i1,1700000000\n\\N,i1,1700000000\nu1,i1,9999-12-31 23:59:59.999999\nuser,item,time"
    )
    log = read_events(write(MANY + extra))
    assert log.dropped == {"repeated header": 1, "missing user": 2, "unreadable time": 1}


def test_summary(write):
    assert read_events(write(CSV)).summary() | {"source": ""} == {
        "source": "",
        "kind": "events",
        "events": 3,
        "users": 2,
        "items": 3,
        "first_time": "2023-11-14T22:15:00Z",
        "last_time": "2023-11-14T22:18:20Z",
        "columns": {"user_id": "user", "item_id": "item", "timestamp": "time"},
        "item_columns": {},
        "user_columns": {},
        "dropped": {},
        "warnings": [],
    }


def test_named_columns_may_be_any_text(write):
    path = write('"who""; DROP TABLE x; --",商品,user\na,x,1\nb,y,1\n')
    log = read_events(path, user_column='who"; DROP TABLE x; --', item_column="商品")
    assert events(log) == [("a", "x", 0), ("b", "y", 1)]
    assert log.roles["user"] == "ignored"


def test_says_which_of_two_columns_was_taken(write):
    log = read_events(write("user,sku,item_id\na,x,y\n"))
    assert log.roles == {"user": "user", "sku": "ignored", "item_id": "item"}
    assert "item_column" in log.warnings[0]


@pytest.mark.parametrize(
    ("header", "settings", "kind", "labels"),
    [
        ("user,item,rating", {}, "events", [True, True]),
        ("user,item,rating", {"like_threshold": 1}, "ratings", [True, False]),
        ("session,item,other", {}, "sessions", [True, True]),
        ("user,item,session", {}, "events", [True, True]),
        ("user,item,clicked", {}, "impressions", [True, False]),
        ("user,item,clicked", {"label_column": ""}, "events", [True, True]),
    ],
)
def test_kinds_of_log(write, header, settings, kind, labels):
    log = read_events(write(f"{header}\na,x,1\na,y,0\n"), **settings)
    assert (log.kind, log.labels.tolist()) == (kind, labels)


def test_dropped_rows_are_counted(write):
    log = read_events(write(MANY + ",i1,1700000000\nu1,,1700000000\nu1,i1,soon\nu1,i1,1,2,3\nu1"))
    assert len(log) == 100
    expected = {"missing user": 1, "missing item": 1, "unreadable time": 1, "malformed line": 2}
    assert log.dropped == expected


def test_minimum_counts_repeat_until_both_hold(write):
    # Dropping item z leaves user c with one event; dropping c leaves item w with one.
    path = write("user,item\na,x\na,y\nb,x\nb,y\nb,w\nc,w\nc,z\n")
    log = read_events(path, min_user_events=2, min_item_events=2)
    assert (list(log.user_ids), list(log.item_ids)) == (["a", "b"], ["x", "y"])
    assert log.dropped == {"item with under 2 events": 2, "user with under 2 events": 1}


@pytest.mark.parametrize(
    ("content", "settings", "message"),
    [
        ("", {}, "empty"),
        ("user,item\n", {}, "no rows"),
        ("user,thing\na,b\n", {}, "no item column among 'user', 'thing'.*item_column"),
        ("who,item\na,b\n", {}, "no user column.*user_column"),
        (CSV, {"time_column": "when"}, "no column 'when'.*'timestamp'"),
        (CSV, {"user_column": "item_id", "item_column": "item_id"}, "two roles"),
        ("user,item,time\na,x,01/02/03\nb,y,02/02/03\n", {}, "'01/02/03' in row 1.*time_format"),
        (
            "user,item,time\na,x,20231114\na,y,20231115\na,z,0\n",
            {},
            "without separators.*time_format",
        ),
        (CSV, {"time_format": "%Q"}, "time_format '%Q' is invalid"),
        ("user,item,label\na,x,1\nb,y,1\n", {}, "Every label.*is 1.*label_column"),
        ("user,item,label\na,x,buy\nb,y,view\n", {}, "labels.*'buy'.*label_column"),
        ("user,item,rating\na,x,3\n", {"like_threshold": 4}, "Lower the setting like_threshold"),
        (CSV, {"like_threshold": 4}, "rating_column"),
        (CSV, {"min_user_events": 9}, "Every row was dropped.*min_user_events"),
        (CSV, {"context_features": ["item_id"]}, "is the item"),
        (CSV, {"item_features": ["brand"]}, "needs a table of items"),
        (CSV, {"feature_kinds": {"brand": "numeric"}}, "'brand', which no table has"),
        (MANY.encode() + "u1,café,1700000000\n".encode("latin-1"), {}, "encoding"),
        (bytes(range(256)), {}, "can't be read|no item column|one column"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_names_the_file_the_cause_and_the_remedy(write, content, settings, message):
    path = write(content)
    with pytest.raises(InputError, match=message) as caught:
        read_events(path, **settings)
    assert str(caught.value).startswith(f"{path}: ")


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: There is no such file"):
        read_events(tmp_path / "absent.csv")


def test_another_encoding_is_a_setting(write):
    log = read_events(write("user,item\na,café\n".encode("latin-1")), encoding="latin-1")
    assert list(log.item_ids) == ["café"]
