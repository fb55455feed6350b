"""Input past a limit is refused, and input within one is read, under a cap on memory."""

import gzip
import sys

import pytest

import keras_interest as ki
from tests.helpers import COMMAND, limited, run

pytestmark = [pytest.mark.once, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

LOG = "user,item\n" + "a,x\na,y\n" * 100
HEAVY_USER = """
import numpy as np, pandas as pd
import keras_interest as ki

events = np.arange(1_000_600)
frame = pd.DataFrame({"user": np.maximum((events - 999_997) // 3, 0), "item": events // 1.001})
data = ki.data.split(ki.data.read_events(frame), exclude_seen=True)
for batches in (data.train, data.train_sharing(1024), data.train_sharing(1024, True), data.test):
    inputs, _ = batches[0]
    assert inputs["history"].shape[1] == 50
"""


def inspect(*arguments):
    return run(*limited("RLIMIT_DATA", 1_000_000_000), COMMAND, "inspect", *arguments)


def test_a_line_without_end(tmp_path):
    with (tmp_path / "log.csv.gz").open("wb") as file:  # It unpacks to 4 GB.
        file.write(gzip.compress(LOG.encode()) + gzip.compress(b"x" * 10**7) * 400)
    assert "longer than the limit of 2,000,000 bytes" in inspect(file.name).stderr


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (lambda: "item,text\nx," + "é" * 1_100_000 + "\ny,z\n", "limit of 2,000,000 bytes"),
        (lambda: ("item" + ",c" * 5_000 + "\n") * 2, "5,001 columns, and the limit is 5,000"),
        (lambda: "item,tags\nx," + "a|" * 20_000 + "a\ny,b\n", "20,001 values, and the limit"),
        (lambda: "item,vector\nx," + "0.5 " * 20_001 + "\n", "20,001 values, and the limit"),
    ],
    ids=["line", "columns", "list", "vector"],
)
def test_a_table_past_a_limit(write, items, message):
    result = inspect(write(LOG), "--items", write(items(), "items.csv"))
    assert result.returncode == 1
    assert message in result.stderr


def test_a_json_record_past_the_limit(write):
    record = '{{"user": "a", "item": "{}"}}\n'
    path = write(record.format("x") * 50 + record.format("x" * 40_000_000), "log.jsonl")
    assert "16777216 bytes exceeded" in inspect(path).stderr


def test_a_table_at_the_limits(write):
    items = f"item,tags,text\nx,{'a|' * 19_999}a,{'word ' * 380_000}\ny,b,short\n"
    result = inspect(write(LOG), "--items", write(items, "items.csv"))
    assert "lists up to 20,000 values in a row. The first 64 are used" in result.stdout


@pytest.mark.parametrize("setting", [{"max_history": 10_001}, {"negatives": 20_000}])
def test_settings_past_a_limit_are_refused_before_any_reading(tmp_path, setting):
    with pytest.raises(ki.InputError, match=f"{next(iter(setting))} can't be .* less than"):
        ki.training.train("absent.csv", "din", tmp_path / "run", settings=setting)


def test_one_user_with_a_million_events_who_has_seen_every_item():
    result = run(*limited("RLIMIT_DATA", 2_500_000_000), sys.executable, "-c", HEAVY_USER)
    assert result.returncode == 0, result.stderr[-2000:]
