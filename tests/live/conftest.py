"""One small shop with orders, its run, and both of its exports."""

import types

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from tests.helpers import skip_tracing

ITEMS = 150


def item_table():
    numbers = np.arange(ITEMS)
    return pd.DataFrame(
        {
            "sku": 100 + numbers,
            "title": [f"{['red', 'blue', 'green'][n % 3]} mug no {n}" for n in numbers],
            # One brand has more items than a shortlist.
            "brand": np.where(numbers < 120, "Acme", [f"b{n % 10}" for n in numbers]),
            "tags": [["gift|sale", "sale", "Horror|gift", None, "new"][n % 5] for n in numbers],
            "price": np.where(numbers % 7, 0.49 + numbers, np.nan),
            "stock": numbers * 7 % 40,
        }
    )


def orders(count=260, start=0):
    """Orders of three items that have neighbouring numbers, one every two hours."""
    random = np.random.default_rng(start)
    firsts = np.minimum(random.geometric(1 / 40, count) - 1, ITEMS - 8)
    log = pd.DataFrame(
        {
            "order_id": start + np.arange(count),
            "customer": random.integers(1, 31, count).astype("int32"),
            "channel": random.choice(["app", "web"], count),
            "sku": [100 + first + random.permutation(4)[:3] for first in firsts],
        }
    ).explode("sku", ignore_index=True)
    return log.astype({"sku": int}).assign(time=1_700_000_000 + 7200 * log["order_id"])


@pytest.fixture(scope="package")
def store(tmp_path_factory):
    """The shop's `log`, `items` and `run`."""
    log, items = orders(), item_table()
    users = pd.DataFrame({"customer": range(1, 31), "plan": ["free", "gold", None] * 10})
    settings = {"epochs": 1, "embedding_dim": 4, "head_units": "4", "attention_units": "4"}
    settings |= {"max_history": 4, "shortlist": 20, "initial_stddev": 0.3, "catch_up": False}
    settings |= {"item_features": "brand,tags,price", "rule_columns": "stock", "position": "time"}
    settings |= {"event_features": "channel", "user_column": "customer", "refresh_every": "7d"}
    with pytest.MonkeyPatch.context() as patch:
        skip_tracing(patch)
        out = tmp_path_factory.mktemp("store") / "run"
        run = ki.training.train(log, "din", out, items=items, users=users, settings=settings)
    return types.SimpleNamespace(log=log, items=items, run=run)


@pytest.fixture(scope="package")
def saved_model(store, tmp_path_factory):
    return ki.serving.export(store.run, tmp_path_factory.mktemp("saved") / "shop")


@pytest.fixture(scope="package")
def onnx_version(store, tmp_path_factory):
    return ki.serving.export(store.run, tmp_path_factory.mktemp("onnx") / "shop", format="onnx")
