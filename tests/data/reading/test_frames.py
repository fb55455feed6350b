"""DataFrames and typed files give the same events as their text would."""

import json

import duckdb
import numpy as np
import pandas as pd
import pytest

from keras_interest import InputError
from keras_interest.data import read_events
from keras_interest.data.reading.requests import read_requests
from keras_interest.settings.sections import Reading

pytestmark = pytest.mark.once

EVENTS = [("a", "é1", 1_700_000_000), ("a", "é2", 1_700_003_600), ("b", "é1", 1_700_007_200)]
LOG = pd.DataFrame(EVENTS, columns=["user", "item", "time"]).astype({"time": "datetime64[s]"})
BYTES = LOG["item"].map(str.encode)


def events(log):
    return list(zip(log.user_ids[log.users], log.item_ids[log.items], log.times, strict=True))


def parquet(query, folder):
    duckdb.from_df(LOG).query("log", query).write_parquet(str(folder / "log.parquet"))
    return folder / "log.parquet"


FRAMES = {
    "times in the index": LOG.set_index("time"),
    "an index without a name": LOG.set_index("time").rename_axis(None),
    "ids in the index": LOG.set_index(["user", "item"]),
    "an index that is a column too": LOG.set_index("user", drop=False),
    "intervals": LOG.assign(band=pd.cut([1, 2, np.nan], 2)),
    "periods": LOG.assign(month=LOG["time"].dt.to_period("M").shift()),
    "sparse numbers": LOG.assign(price=pd.arrays.SparseArray([0, 2.5, 0])),
    "bytes": LOG.assign(item=BYTES),
    "categories of bytes": LOG.assign(item=BYTES.astype("category")),
    "unused bytes that aren't text": LOG.assign(picture=b"\xff\xd8"),
}


@pytest.mark.parametrize("name", FRAMES)
def test_every_form_of_a_frame_gives_the_same_events(name):
    assert events(read_events(FRAMES[name])) == EVENTS


def test_an_index_that_only_numbers_the_rows_is_no_column():
    assert read_events(LOG.iloc[[2, 0, 1]]).roles.columns == ["user", "item", "time"]


def test_a_table_that_is_indexed_by_its_ids():
    items = pd.DataFrame({"item": ["é2", "é1"], "band": pd.cut([1, 9], [0, 5, 10])})
    table = read_events(LOG, items.assign(picture=b"\xff\xd8").set_index("item")).item_table
    assert (table.ids.tolist(), table.roles.ignored) == (["é1", "é2"], {"picture": "empty"})
    (band,) = table.columns
    assert band.values[band.codes[:2]].tolist() == ["(5, 10]", "(0, 5]"]


@pytest.mark.parametrize(
    "columns",
    [
        "user, encode(item) AS item, time",
        "user, [encode(item)] AS items, time",
        """user, [{'item': encode(item), 'time': time, 'a"b': 1}] AS events""",
    ],
)
def test_binary_ids_in_parquet(tmp_path, columns):
    assert events(read_events(parquet(f"SELECT {columns} FROM log", tmp_path))) == EVENTS


def test_ids_whose_bytes_arent_text_are_refused(tmp_path):
    path = parquet("SELECT user, unhex('ff00') AS item FROM log", tmp_path)
    for source in (path, LOG.assign(item=[b"a", b"b", "é".encode("latin-1")])):
        with pytest.raises(InputError, match="bytes in 'item' aren't UTF-8"):
            read_events(source)


@pytest.mark.parametrize("keys", [40, 300])
def test_json_records_with_many_optional_keys(write, keys):
    rows = ({"user": n % 5, "item": n, f"extra{n % keys}": "x"} for n in range(600))
    log = read_events(write("\n".join(map(json.dumps, rows)), "log.jsonl"))
    assert (len(log.user_ids), len(log.roles.columns), log.dropped) == (5, keys + 2, {})
    assert np.array_equal(np.sort(log.item_ids.astype(int)), np.arange(600))


def test_reading_takes_no_more_memory_than_the_job_has(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "400")  # In megabytes.
    with read_requests(LOG, read_events(LOG).roles, Reading()) as rows:
        (limit,) = rows.table.one("any_value(current_setting('memory_limit'))")
    assert limit.endswith("MiB")
    assert 200 < float(limit.split()[0]) <= 400
