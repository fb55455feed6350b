import duckdb
import numpy as np
import pandas as pd
import pytest

import keras_interest as ki

pytestmark = pytest.mark.once

N = np.arange(60)
LOG = pd.DataFrame({"user": N % 6, "item": N, "time": 1_700_000_000 + N})
ITEMS = pd.DataFrame(
    {
        "item_id": N,
        "title": [f"Thing number {n}" for n in N],
        "url": [f"example.org/{n}" for n in N],
        "brand": [f"Brand {n % 5}" for n in N],
        "category_id": N % 40,
        "zip": [f"0{n % 45}" for n in N],
        "year": 1950 + N,
        "price": ["n/a" if n == 1 else n / 2 for n in N],
        "genres": [["a", "b", "c"][: n % 4] for n in N],
        "image": [None if n == 1 else [n / 8, 0.5] for n in N.tolist()],
        "blank": None,
    }
).astype({"price": str})
ROLES = {
    "item_id": "item",
    "title": "free text",
    "url": "ignored (different in almost every row)",
    "brand": "categorical feature",
    "category_id": "categorical feature",
    "zip": "categorical feature",
    "year": "numeric feature",
    "price": "numeric feature",
    "genres": "multi-valued feature",
    "image": "vector feature",
    "blank": "ignored (empty)",
}


def save(frame, form, folder):
    path = folder / f"items.{form}"
    if form == "csv":
        frame.to_csv(path, index=False)
    elif form == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    elif form == "parquet":
        duckdb.from_df(frame).write_parquet(str(path))
    return frame if form == "frame" else path


@pytest.mark.parametrize("form", ["frame", "csv", "jsonl", "parquet"])
def test_kinds_and_values_are_the_same_in_every_format(form, tmp_path):
    log = ki.data.read_events(LOG, save(ITEMS, form, tmp_path))
    assert log.summary()["item_columns"] == ROLES
    assert log.titles()["7"] == "Thing number 7"

    schema = ki.data.split(log).schema
    features = {feature.name: feature for feature in schema.item_features}
    one, six = (
        {k: v[i - 2] for k, v in schema.item_table.items()} for i in schema.items.encode([1, 6])
    )
    assert features["brand"].vocabulary.decode([six["brand"]]) == ["Brand 1"]
    assert features["genres"].vocabulary.decode(six["genres"]) == ["a", "b", ""]
    assert (six["price"], six["image"].tolist()) == (3.0, [0.75, 0.5])
    assert (one["price"], one["image"].tolist()) == (features["price"].mean, [0, 0])
    assert features["price"].mean == pytest.approx(np.delete(N, 1).mean() / 2)


@pytest.mark.parametrize(
    ("cells", "role"),
    [
        (["[0.5, 1.5]", "[nan, 0.1]"], "vector feature"),
        (["[ 0.5  1.5\n -2. ]", "[1. 2. 3.]"], "vector feature"),
        (["7.5|8", "8|9.5|10"], "multi-valued feature"),
    ],
)
def test_lists_of_numbers(cells, role):
    log = ki.data.read_events(LOG, pd.DataFrame({"item": [0, 1], "x": cells}))
    assert log.summary()["item_columns"]["x"] == role


def test_pandas_row_numbers_are_neither_the_id_nor_a_feature(write):
    log = ki.data.read_events(LOG, write(pd.DataFrame({"key": N[::-1], "odd": N % 2}).to_csv()))
    roles = {"column0": "ignored", "key": "item", "odd": "categorical feature"}
    assert log.summary()["item_columns"] == roles


@pytest.mark.parametrize("index", ["", "Unnamed: 0", "index", "__index_level_0__", "row"])
def test_row_numbers_and_codes_in_a_wide_table(write, index):
    traits = {f"trait_{letter}": N % 2 for letter in "abcdefghij"}
    codes = {
        "department_no": 1000 + 37 * N % 45,
        "shelf": 5000 + 71 * (N % 35),
        "n_tags": N * N,
        "shop_visits": N * N,
        "price": 1000 + 100 * N,
    }
    table = pd.DataFrame({index: N, "item": N, **codes, **traits})
    table = pd.concat([table, table.assign(**{index: N + 60, "item": N + 60})])
    roles = ki.data.read_events(LOG, write(table.to_csv(index=False))).summary()["item_columns"]
    assert roles[index or "column0"].startswith("ignored")
    assert [roles[name].split()[0] for name in codes] == ["categorical"] * 2 + ["numeric"] * 3


def test_a_table_with_two_columns_that_could_be_its_ids_is_refused():
    with pytest.raises(ki.InputError, match="'id', 'film' could each be the item"):
        ki.data.read_events(LOG, pd.DataFrame({"id": N, "film": N[::-1]}))


@pytest.mark.parametrize("outlier", [9_999_999_999, -1e30])
def test_an_outlier_doesnt_flatten_the_other_numbers(outlier):
    items = pd.DataFrame({"item": N, "price": np.r_[outlier, N[1:] + 0.5]})
    (price,) = ki.data.split(ki.data.read_events(LOG, items)).schema.item_features
    assert (price.mean, price.scale) == pytest.approx((30.5, N[1:].std()))


@pytest.mark.parametrize(
    "values",
    [
        [f"u{n % 170}@example.org" for n in range(200)],
        [f"token{n // 2}" for n in range(200)],
        [f"token{n}" if n < 20 else "none" for n in range(200)],
        [f"a{n}|b{n}" for n in range(200)],
        [f"Firstname Lastname{n}" for n in range(200)],
        [4915100000000 + 7919 * n for n in range(200)],
    ],
    ids=["email", "household", "sparse", "list", "name", "phone"],
)
def test_a_column_that_nearly_identifies_a_user_is_used_only_when_named(values):
    users = pd.DataFrame({"user": range(200), "contact": values, "tier": np.arange(200) % 3})

    def used(**settings):
        log = ki.data.read_events(LOG, users=users, text=True, **settings)
        return [column.name for column in log.user_table.columns]

    assert (used(), used(user_features=["contact"])) == (["tier"], ["contact"])


def test_a_feature_may_be_named_as_a_layer_is():
    log = ki.data.read_events(LOG, users=pd.DataFrame({"user": [0], "items": 3, "head": "x"}))
    assert {"items", "head"} < set(ki.models.DIN(ki.data.split(log).schema).input)


def test_the_user_chooses_columns_and_kinds():
    log = ki.data.read_events(
        LOG, ITEMS, item_features=["Year"], feature_kinds={"year": "categorical"}
    )
    assert [(f.name, f.kind) for f in ki.data.split(log).schema.item_features] == [
        ("year", "categorical")
    ]


def test_absent_and_repeated_items_are_reported():
    log = ki.data.read_events(LOG, pd.concat([ITEMS[1:], ITEMS[5:6].assign(brand="Other")]))
    assert "1 rows" in log.warnings[0]
    assert "1 of the log's 60 items, such as '0'" in log.warnings[1]
    schema = ki.data.split(log).schema
    brands = schema.item_table["brand"][schema.items.encode([0, 5]) - 2]
    assert schema.item_features[0].vocabulary.decode(brands) == ["", "Brand 0"]


@pytest.mark.parametrize(
    ("items", "settings", "message"),
    [
        (ITEMS.assign(item_id=N + 100), {}, "none of the log's items"),
        (ITEMS.assign(image=[[0.5] * (8 + n % 2) for n in N]), {}, "from 8 to 9 numbers"),
        (ITEMS, {"feature_kinds": {"brand": "numeric"}}, "holds no numbers"),
    ],
)
def test_bad_item_tables(items, settings, message):
    with pytest.raises(ki.InputError, match=message):
        ki.data.read_events(LOG, items, **settings)


def test_profile_context_and_event_features_reach_the_batches():
    log = LOG.assign(**{"Device Type": np.where(N < 48, "web", "app"), "dwell": N + 0.5, "leak": N})
    users = pd.DataFrame({"user": [5, 4, 99], "k": ["x", "y", "z"]})
    data = ki.data.split(
        ki.data.read_events(
            log, users=users, context_features=["device type"], event_features=["dwell"]
        ),
        max_history=2,
    )
    assert list(data.schema.feature_inputs) == ["k_feature", "Device_Type", "history_dwell"]
    inputs, _ = data.test[0]
    assert inputs["history_dwell"][0].tolist() == [42.5, 48.5]
    assert inputs["history_age"][0].tolist() == [12, 6]
    assert inputs["k_feature"].tolist() == [0, 0, 0, 0, 3, 2]
    # Only the training part, the first 48 events, shapes vocabularies and scales.
    assert inputs["Device_Type"].tolist() == [1] * 6
    assert data.schema.event_features[0].mean == 24
    assert data.schema.user_features[0].vocabulary.values == ("x", "y")
