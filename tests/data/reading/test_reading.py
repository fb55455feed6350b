import gzip
import io
import json
import re

import duckdb
import numpy as np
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
        ("mixed line ends.csv", CSV.replace("\n", "\r\n", 2)),
        ("ratings.dat", CSV.partition("\n")[2].replace(",", "::")),
        ("title.csv", "Shop export, November\n\n" + CSV),
        ("padded title.csv", "Shop export,,\nMade on,2023-11-15,\n,,\n" + CSV),
        ("excel.csv", "sep=;\n" + CSV.replace(",", ";")),
        ("empty rows.csv", CSV.replace("\n", "\n,,\n  \n")),
        ("no last line end.csv", CSV.strip()),
        ("unnamed.csv", CSV.replace("\n", ",x\n").replace(",x", ",", 1)),
        ("two indices.csv", FRAME.set_index([[0, 1, 2], [3, 4, 5]]).to_csv()),
        ("aligned.csv", CSV.replace(",新", ',   "新"')),
        ("index.csv", FRAME.to_csv()),
        ("array.json", FRAME.to_json(orient="records", indent=2)),
        ("spaces.csv", CSV.replace(",", ", ")),
        ("blank lines.csv", CSV.replace("\n", "\n\n")),
        ("headers.csv", CSV.replace("user_id,item_id,timestamp", "User ID,productId,TS")),
        ("headerless.csv", CSV.partition("\n")[2]),
        ("it's [a] *file*.csv", CSV),
        ("log.csv.gz", gzip.compress(CSV.encode(), mtime=0)),
        ("log.csv.gzip", gzip.compress(CSV.encode(), mtime=0)),
        ("spaces.txt", CSV.replace(",", " ")),
        ("aligned.txt", CSV.partition("\n")[2].replace(",", "   ").replace("\n", " \n")),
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
    content = (tmp_path / "log.parquet").read_bytes()
    named = {"a.parquet.gzip": content, "part-0": content, "a.parquet.gz": gzip.compress(content)}
    for name, saved in named.items():
        (tmp_path / name).write_bytes(saved)
        assert events(read_events(tmp_path / name)) == EVENTS


def test_integer_ids_that_became_floats_are_still_integers(write):
    frame = pd.DataFrame({"user": [1, 1, 2], "item": [10, None, 30]})
    for source in (frame, write(frame.to_csv(index=False))):
        log = read_events(source)
        assert list(log.item_ids) == ["10", "30"]
        assert log.dropped == {"missing item": 1}


def test_whole_floats_are_integers_beside_other_ids_but_not_beside_fractions(write):
    def ids(*cells):
        return set(read_events(write("user,item\n" + "".join(f"u,{c}\n" for c in cells))).item_ids)

    assert ids("7.0", "7", "-1", "-1.0", "new") == {"7", "-1", "new"}
    assert ids("250.0", "250", "250.1") == {"250.0", "250", "250.1"}


@pytest.mark.parametrize(
    "ids",
    [
        ["1.23457E+17", "5"],
        ["1.2345678901234568e+18"],
        ["12345678901234568.0"],
        [f"12345678901234{n}0000" for n in range(9)],
        np.array([2.0**53 + 2, 5]),
        np.array([2**24 + 2, 5], np.float32),
    ],
    ids=str,
)
def test_rounded_ids_are_refused(ids):
    with pytest.raises(InputError, match="ids in column 'item' were rounded"):
        read_events(pd.DataFrame({"user": "a", "item": ids}))
    assert len(read_events(pd.DataFrame({"user": "a", "item": ["1e+05", "12e34", 2**63]}))) == 3


def test_small_times_count_steps(write):
    log = read_events(write("user,item,time\na,x,44980\na,y,7\n"))
    assert (log.times.tolist(), "before 1974" in log.warnings[0]) == ([7, 44980], True)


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
        ("2023-11-14 22", None, 1699999200),
        ("2023-11-15T00+02:00", None, 1699999200),
        ("11/14/2023 10 PM", None, 1699999200),
        ("1.700.000.000", None, 1700000000),
        ("1700000000,25", None, 1700000000.25),
        ("2023-11-14T22:13:20Z", None, 1700000000),
        ("2023-11-15 00:13:20 +0200", None, 1700000000),
        ("2023-11-14 22:13:20,25", None, 1700000000.25),
        ("2023/11/14 10:13:20 PM", None, 1700000000),
        ("14.11.2023 22:13:20", None, 1700000000),
        ("14.11.2023, 22:13", None, 1699999980),
        ("11/14/2023 10:13 PM", None, 1699999980),
        ("11/14/23 22:13", None, 1699999980),
        ("15/11/2023 00:13:20+02:00", None, 1700000000),
        ("14-Nov-2023", None, 1699920000),
        ("November 14, 2023 22:13:20 UTC", None, 1700000000),
        ("14/11/2023 22:13", "%d/%m/%Y %H:%M", 1699999980),
        ("20231114", "%Y%m%d", 1699920000),
        ("45244.925925926", None, 1700000000),
        ("20231114", None, 1699920000),
        ("2023111422", None, 1699999200),
        ("20231114221320", None, 1700000000),
    ],
)
def test_times(write, text, time_format, seconds):
    log = read_events(write(f"user;item;time\na;x;{text}\n"), time_format=time_format)
    assert log.times.tolist() == [seconds]


def test_one_date_settles_the_order_of_all(write):
    def first_day(*dates, **settings):
        text = "user,item,time\n" + "".join(f"u{n},x,{date}\n" for n, date in enumerate(dates))
        return read_events(write(text), **settings).times[0]

    second_of_january, first_of_february = 1704153600, 1706745600
    assert first_day("01/02/2024", "13/02/2024") == first_of_february
    assert first_day("01/02/2024", "02/13/2024") == second_of_january
    assert first_day("01/02/2024", day_first=True) == first_of_february
    assert first_day("1/2/24", day_first=False) == second_of_january
    assert first_day("02/02/2024") == first_of_february + 86_400


def test_separators_within_quotes_dont_count(write):
    path = write('user,item,"a;b|c"\n' + 'a,"x;""y""",";|\n;"\n' * 3)
    assert list(read_events(path).item_ids) == ['x;"y"']


@pytest.mark.parametrize("closed_later", ["", 'u\ti\t"tv"\n'])
def test_a_quote_that_is_never_closed_loses_no_rows(write, closed_later):
    rows = "u\ti\tsocks\n" * 25_000
    path = write(f'user\titem\tquery\n{rows}u\ti\t"best ever\n{rows}{closed_later}')
    with pytest.raises(InputError, match=r"line 25002.*quoted=false"):
        read_events(path)
    assert len(read_events(path, quoted=False)) == 50_001 + bool(closed_later)


@pytest.mark.parametrize(
    "rows",
    [
        ["1,2,"] * 3 + ["1,2,NA"] + ["1,2,3"] * 9,
        ["1,2,product", "1,3,page"],
        ["ann,tea,view", "bo,rice,buy"],
        ["user:1,item:2,3", "user:1,bundle:2,3"],
        ["1,2,3", "1,2,3", '1,"Hi,",3'],
    ],
)
def test_no_row_is_mistaken_for_something_else(write, rows):
    log = read_events(write("\n".join(rows)), column_names=["user", "item", "other"])
    assert (len(log), log.dropped) == (len(rows), {})


def test_a_list_of_ids_isnt_a_decimal(write):
    items = write('item,category_ids\n7,1\n007,"2,11"\n', "items.csv")
    assert "2,11" in read_events(write(CSV), items).item_table.columns[0].values


@pytest.mark.parametrize("time", ["31.04.2023 10:00:00", "2023-02-30", "2023-02-30T10:00:00+01:00"])
def test_a_day_that_doesnt_exist(write, time):
    assert read_events(write(f"{MANY}a,x,{time}\n")).dropped == {"unreadable time": 1}


@pytest.mark.parametrize("cells", ["2023-11-14,22:13:20", "11/14/2023,10:13:20 PM"])
def test_a_date_and_a_time_of_day_in_two_columns(write, cells):
    log = read_events(write(f"user,item,date,time\na,x,{cells}\n"))
    assert (log.times.tolist(), log.warnings) == ([1700000000], [])


def test_a_dropped_row_is_found_by_its_own_file(write):
    files = [write(MANY + MANY, "a.csv"), write("user,item,time\na,x,1\n,x,2\n", "b.csv")]
    assert read_events(files).dropped.examples["missing user"].startswith(f"row 2 of {files[1]}")


def test_lists_in_braces_or_between_commas_are_lists(write):
    items = write('item,tags,genre\n7,"{a,b}","c, d"\n007,{a},c\n新,{},d\n', "items.csv")
    tags, genres = read_events(write(CSV), items).item_table.columns
    assert (set(tags.values), set(genres.values)) == ({"a|b", "a", ""}, {"c|d", "c", "d", ""})


def test_long_ids_stay_apart(write):
    ids = [str(2**70), str(2**70 + 1)]
    lines = "".join(f'{{"user": 1, "item": {id_}}}\n' for id_ in ids)
    for path in (write("user,item\n1,{}\n1,{}\n".format(*ids)), write(lines, "log.jsonl")):
        assert list(read_events(path).item_ids) == ids


@pytest.mark.parametrize("pair", ["1 0", "TRUE False", "Yes no", "1,0 0,0", "t f"])
def test_labels(write, pair):
    path = write("user;item;label\na;x;{}\na;y;{}\n".format(*pair.split()))
    assert read_events(path).labels.tolist() == [True, False]


@pytest.mark.parametrize(
    "prices",
    [
        "1234.5 0.25",
        "1234,5 0,25",
        "1.234,5 0,250",
        "1,234.5 0.25",
        "1,2345e3 0,25",
        "$1,234.50 $0.25",
        "1\xa0234,5\xa0€ 0,25\xa0€",
        "1'234.5 \uff10.25",
    ],
)
def test_decimal_commas(write, prices):
    items = write("item;price\nx;{}\ny;{}\n".format(*prices.split(" ")), "items.csv")
    log = read_events(write("user;item\na;x\na;y\n"), items)
    assert log.item_table.columns[0].values[:2].tolist() == [1234.5, 0.25]
    assert log.warnings == []


def test_a_comma_that_could_mark_decimals_or_thousands(write):
    def prices(*cells):
        items = write("item;price\n7;{}\n007;{}\n".format(*cells), "items.csv")
        table = read_events(write(CSV), items, feature_kinds={"price": "numeric"}).item_table
        return table.columns[0].values[:2].tolist()

    assert prices("1,234", "950") == [1234, 950]
    with pytest.raises(InputError, match="'1,234' could mark decimals or thousands"):
        prices("1,234", "2,500")


@pytest.mark.parametrize(
    "content",
    [
        "item,brand\n007,acme\n7,zenith\n新,acme\nTotal,3\n",
        "Catalogue;\r\n\r\nItem ID;Brand\r\n007; acme\r\n;\r\n7;zenith\r\n新;acme\r\n",
        "007::acme\n7::zenith\n新::acme\n",
        "新\tacme\n007\tacme\n7\tzenith\n",
    ],
)
def test_every_form_of_an_item_table_gives_the_same_features(write, content):
    table = read_events(write(CSV), write(content, "items.csv")).item_table
    brands = table.columns[0].take(table.rows_of(["007", "7", "新"]))
    assert brands.values[brands.codes].tolist() == ["acme", "zenith", "acme"]
    assert len(table.ids) == 3


def test_daily_files(tmp_path, write):
    days = tmp_path / "days"
    days.mkdir()
    write("user,item\na,first\n", "days/day-2.csv")
    write("Item;User;Extra\nsecond;a;1\n", "days/day-10.csv")
    write(gzip.compress(b"user,item\na,third\n"), "days/day-11.csv.gz")
    for name, content in {"day-12.csv": "", "day-13.csv": "user,item\n", "_SUCCESS": "1"}.items():
        write(content, f"days/{name}")
    for source in (days, days / "day-*", [days / "day-2.csv", days / "day-1*"]):
        assert [item for _, item, _ in events(read_events(source))] == ["first", "second", "third"]

    write("item,brand\nfirst,acme\n", "days/items.csv")
    with pytest.raises(InputError, match=r"items\.csv: It has no column 'user'.*`items=`"):
        read_events(days)


@pytest.mark.parametrize("last", ["u1,i1,17000", "u1,i", 'u1,"i', '"u1","i1",170000009'])
@pytest.mark.parametrize("name", ["log.csv", "log.csv.gz"])
def test_a_cut_off_last_line_is_dropped(write, last, name):
    content = (MANY + last).encode()
    log = read_events(write(gzip.compress(content) if name.endswith("gz") else content, name))
    reason = "unreadable time" if "17" in last else "malformed line"
    assert (len(log), log.dropped, log.warnings) == (100, {reason: 1}, [])


def test_a_whole_last_row_stays_though_its_id_is_short(write):
    rows = "".join(f"{n % 9},{1700000000 + n},{1000 + n}\n" for n in range(100))
    log = read_events(write(f"user,time,item\n{rows}1,1700000999,7"))
    assert (len(log), log.dropped) == (101, {})


def test_cut_off_json_and_gzip(write):
    assert read_events(write(JSON_LINES + '{"user_id": "a', "log.jsonl")).dropped == {
        "malformed line": 1
    }
    with pytest.raises(InputError, match="gzip file is damaged or cut off"):
        read_events(write(gzip.compress(MANY.encode())[:-30], "log.csv.gz"))


def test_equal_times_and_logs_without_times_keep_file_order(write):
    for text in ("user,item,time\na,z,5\nb,q,5\na,x,5\na,y,5\n", "user,item\na,z\nb,q\na,x\na,y\n"):
        assert [item for _, item, _ in events(read_events(write(text)))] == ["z", "x", "y", "q"]


def test_json_values_stay_as_written(write):
    uuid = "9F8B3C1E-1111-4222-8333-ABCDEFABCDEF"
    path = write(json.dumps({"user": "a", "item": uuid, "date": "02-01-2024"}), "log.jsonl")
    assert events(read_events(path, time_format="%m-%d-%Y")) == [("a", uuid, 1706745600)]


@pytest.mark.parametrize("separator", ["~~", " "])
def test_other_separators(write, separator):
    assert events(read_events(write(CSV.replace(",", separator)), separator=separator)) == EVENTS


def test_a_date_before_the_item_in_a_file_without_a_header(write):
    log = read_events(
        write("1,2014-04-07T10:51:09Z,214536502,0\n1,2014-04-07T10:54:09Z,214536500,0")
    )
    assert events(log) == [("1", "214536502", 1396867869), ("1", "214536500", 1396868049)]


@pytest.mark.parametrize("separator", ["\t", ",", ", ", ";"])
@pytest.mark.parametrize("between", [0, 1, 60])
def test_stray_quotes_that_swallow_rows_are_refused(write, separator, between):
    queries = ["tea", '"red shoes', *["blue socks"] * between, 'tv 32"', "tv"]
    rows = [f"2023-11-14 10:00:00,u{n},i{n},{query}" for n, query in enumerate(queries)]
    path = write("\n".join(["time,user,item,query", *rows]).replace(",", separator))
    with pytest.raises(InputError, match=r"line 3, .*quoted=false"):
        read_events(path)
    assert len(read_events(path, quoted=False)) == len(queries)
    assert len(read_events(path, quoted=True)) == 3


def test_prose_of_several_lines_is_one_cell(write):
    items = write('item,text\n7,"Soft, warm.\nIn red, or\nblue"\n007,"a\nb"\n新,c\n', "items.csv")
    assert len(read_events(write(CSV), items).item_table.ids) == 3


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
        "positives": {},
        "day_first": None,
        "request_gap": 1.0,
        "first_time": "2023-11-14T22:15:00Z",
        "last_time": "2023-11-14T22:18:20Z",
        "columns": {"user_id": "user", "item_id": "item", "timestamp": "time"},
        "item_columns": {},
        "user_columns": {},
        "dropped": {},
        "dropped_examples": {},
        "warnings": [],
    }


def test_named_columns_may_be_any_text(write):
    path = write('"who""; DROP TABLE x; --",商品,user\na,x,1\nb,y,1\n')
    log = read_events(path, user_column='who"; DROP TABLE x; --', item_column="商品")
    assert events(log) == [("a", "x", 0), ("b", "y", 1)]
    assert log.summary()["columns"]["user"] == "ignored"


def test_says_which_of_two_columns_was_taken(write):
    log = read_events(write("user,sku,item_id\na,x,y\n"))
    assert log.summary()["columns"] == {"user": "user", "sku": "ignored", "item_id": "item"}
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
    log = read_events(write(MANY + ",i1,1700000000\nu1,,1700000000\nu1,i1,soon\nu1,i1,1,2,3\n"))
    assert len(log) == 100
    examples = {
        "missing user": "row 101, with user ''",
        "missing item": "row 102, with user 'u1', item ''",
        "unreadable time": "time 'soon'",
        "malformed line": "line 105 of",
    }
    assert log.dropped == dict.fromkeys(examples, 1)
    for reason, example in examples.items():
        assert re.search(f"Dropped 1 row: {reason}, such as .*{example}", log.describe())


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
        ("user,item,time\na,x,01/02/03\nb,y,02/02/03\n", {}, "'01/02/03'.*day_first.*time_format"),
        ("user,item,time\na,x,01/02/2024\n", {}, "with the day or the month first.*day_first"),
        ("user,item,time\na,x,14/11/23\n", {}, "with the day or the year first"),
        ("user,item,time\na,x,soon\nb,y,later\n", {}, "'soon' in row 1.*time_format"),
        ("user,item,time\na,x,13/01/2024\na,x,01/13/2024\n", {}, "has the day first and"),
        (CSV, {"column_names": ["user", "item"]}, "3 columns.*column_names has 2"),
        (CSV, {"encoding": "klingon"}, "no encoding 'klingon'"),
        (CSV.encode("utf-16"), {}, "isn't utf-8 text.*utf-16"),
        (CSV, {"target_events": ["buy"]}, "needs a type column"),
        ("user,item,event\na,x,view\n", {"target_events": ["buy"]}, "type 'buy'.*among 'view'"),
        ("user,item,time\na,x,1.7E+09\na,y,1.7E+09\n", {}, "times .* were rounded"),
        ("user,item,label\na,x,4\na,y,2\n", {}, "rating_column, and give like_threshold"),
        ("user,item,when\na,x,Tuesday\n", {"time_format": "%A"}, "needs a time_column"),
        (CSV, {"time_format": "%Q"}, "time_format '%Q' is invalid"),
        ("user,item,label\na,x,1\nb,y,1\n", {}, "'label' lacks a class.*label_column"),
        ("user,item,label\na,x,buy\nb,y,view\n", {}, "labels.*'buy'.*label_column"),
        ("user,item,rating\na,x,3\n", {"like_threshold": 4}, "Lower the setting like_threshold"),
        (CSV, {"like_threshold": 4}, "rating_column"),
        (CSV, {"min_user_events": 9}, "Every row was dropped.*min_user_events"),
        (CSV, {"context_features": ["item_id"]}, "is the item"),
        (CSV, {"item_features": ["brand"]}, "needs a table of items"),
        (CSV, {"feature_kinds": {"brand": "numeric"}}, "'brand', which no table has"),
        (MANY.encode() + "u1,café,1700000000\n".encode("latin-1"), {}, "encoding"),
        (bytes(range(256)), {}, "isn't utf-8 text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_input_names_the_file_the_cause_and_the_remedy(write, content, settings, message):
    path = write(content)
    with pytest.raises(InputError, match=message) as caught:
        read_events(path, **settings)
    assert str(caught.value).startswith(f"{path}: ")


def test_text_isnt_taken_for_a_list_of_letters(write):
    with pytest.raises(InputError, match=r"such as \['buy', 'cart'\]"):
        read_events(write(CSV), target_events="buy,cart")


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: There is no such file"):
        read_events(tmp_path / "absent.csv")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "gb18030"])
def test_another_encoding_is_a_setting(write, encoding):
    log = read_events(write("user,item\na,café €\n".encode(encoding)), encoding=encoding)
    assert list(log.item_ids) == ["café €"]
