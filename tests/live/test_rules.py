"""Business rules and `similar` give the same lists everywhere, and those that pandas would."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import keras_interest as ki
from keras_interest.data.catalogue import updated_catalogue
from keras_interest.recommending.rule_table import rule_table
from keras_interest.recommending.similarity import together_in
from keras_interest.recommending.vectors import item_vectors
from tests.helpers import assert_close
from tests.live.conftest import ITEMS, item_table, orders

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

TABLE = item_table().astype({"sku": str}).set_index("sku")
TAGS = TABLE["tags"].fillna("")
WHERE = {
    ("price<30",): TABLE["price"] < 30,
    ("price <= 9.49", "price>2.49"): TABLE["price"].between(3, 9.5),
    ("price>=1e2", "price>=20"): TABLE["price"] >= 100,
    ("tags!=Horror", "tags!=new"): ~TAGS.str.contains("Horror|new"),
    ("tags=gift", "tags=new", "brand != Acme"): TAGS.str.contains("gift|new")
    & (TABLE["brand"] != "Acme"),
    ("stock!=0", "stock<5", "stock!=77"): TABLE["stock"].between(1, 4),
    ("stock=7.0",): TABLE["stock"] == 7,
    ("price<0",): TABLE["price"] < 0,
}
CAPS = [{"brand": 1}, {"brand": 3}, {"tags": 2}, {"brand": 2, "tags": 3, "stock": 1}]


@pytest.fixture(scope="module")
def clients(store, saved_model, onnx_version):
    return [ki.serving.Client(v, histories=store.run) for v in (saved_model, onnx_version)]


def ask(store, clients, k=10, **rules):
    """Return the list that Python gives, having checked that all else gives the same."""
    time = int(store.log["time"].max())
    own = ki.training.recommend(store.run, user="3", k=k, time=time, **rules)
    items, scores = [each.item for each in own], [each.score for each in own]
    frame = store.run.recommend([5, 3], k=k, time=time, **rules).query("customer == 3")
    served = (client.recommend(user=3, k=k, time=time, **rules) for client in clients)
    for found in [[*zip(frame["sku"].astype(str), frame["score"], strict=True)], *served]:
        assert [item for item, _ in found] == items
        assert_close(np.array([score for _, score in found]), np.array(scores), 1e-4)
    assert scores == sorted(scores, reverse=True)
    return items


def fits(items, caps):
    counts = {c: TABLE.loc[items, c].dropna().astype(str).str.split("|").explode() for c in caps}
    return all((counts[column].value_counts() <= most).all() for column, most in caps.items())


@pytest.mark.parametrize("where", WHERE, ids=" ".join)
def test_conditions_leave_the_items_that_meet_them(store, clients, where):
    wanted = set(TABLE.index[WHERE[where]])
    assert set(ask(store, clients, k=ITEMS, where=where)) == wanted
    assert len(ask(store, clients, where=where)) == min(10, len(wanted))


@pytest.mark.parametrize("caps", CAPS, ids=str)
def test_a_capped_list_is_short_only_if_no_other_item_fits(store, clients, caps):
    items = ask(store, clients, at_most=caps)
    assert fits(items, caps)
    assert len(set(items)) == 10 or not any(
        fits([*items, x], caps) for x in {*TABLE.index} - {*items}
    )
    # A shortlist of the whole catalogue leaves no choice: it is the best that fit, in order.
    taken = []
    for item in ask(store, clients, k=ITEMS):
        taken += [item] * fits([*taken, item], caps)
    assert ask(store, clients, k=ITEMS, at_most=caps) == taken


def test_caps_fill_a_list_from_beyond_the_shortlist(store, clients):
    acme, others = [*TABLE.index[:120]], TABLE.index[120:]
    last = next(x for x in others if x not in ask(store, clients[:0], k=20, among=[*acme, x]))
    found = ask(store, clients, k=3, among=[*acme, last], at_most="brand:1")
    assert (len(found), last in found) == (2, True)
    assert ask(store, clients, at_most="brand:10") == ask(store, clients)


def test_rows_keep_their_own_rules(clients):
    requests = [
        {"user": 3, "k": 4, "time": 2e9, "at_most": ["brand:1"], "where": ["price>50"]},
        {"user": 4, "k": 30, "time": 2e9},
        {"user": 5, "k": 12, "time": 2e9, "at_most": ["tags:1"], "exclude": ["100"]},
    ]
    for client, signature in zip(clients, ("recommend_capped", "recommend"), strict=True):
        together = [reply["items"].tolist() for reply in client.call(requests, signature)]
        assert together == [[x for x, _ in client.recommend(**each)] for each in requests]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"where": "colour=red"}, "columns: brand, tags, price, stock"),
        ({"where": "title=red"}, "columns: brand"),
        ({"where": "cheap"}, "written as"),
        ({"where": "brand:2"}, "written as"),
        ({"where": "price<cheap"}, "with a number"),
        ({"where": "price<1e99"}, "with a number"),
        ({"where": "brand<3"}, "column of numbers"),
        ({"where": "price=9.49"}, "whole numbers"),
        ({"where": "tags!=Horor"}, "(?i)no item has"),
        ({"at_most": "price:2"}, "whole numbers"),
        ({"at_most": "brand:0"}, "1 or more"),
        ({"at_most": "brand:1.5"}, "1 or more"),
        ({"at_most": "brand=2"}, "written as"),
    ],
    ids=str,
)
def test_a_faulty_rule_is_refused_everywhere(store, clients, rules, message):
    with pytest.raises(ki.InputError, match=message):
        ki.training.recommend(store.run, user="3", **rules)
    for client in clients:
        with pytest.raises(ki.InputError, match=message):
            client.recommend(user="3", **rules)


def test_commands_and_bulk_jobs_take_the_same_rules(store, cli, tmp_path):
    rules = {"where": ["price>20", "tags!=Horror"], "at_most": ["brand:2"]}
    flags = "--where", "price>20", "--where", "tags!=Horror", "--at-most", "brand:2"
    expected = store.run.recommend(**rules)
    assert (
        cli("recommend", store.run.folder, "--all-users", "--out", tmp_path / "a.csv", *flags)[0]
        == 0
    )
    assert pd.read_csv(tmp_path / "a.csv")["item"].tolist() == expected["sku"].tolist()
    found = json.loads(cli("recommend", store.run.folder, "--user", 3, "--json", *flags)[1])
    assert [int(x["item"]) for x in found] == expected.query("customer == 3")["sku"].tolist()
    found = json.loads(cli("similar", store.run.folder, 103, "--json", *flags)[1])
    assert [int(x["item"]) for x in found] == store.run.similar([103], **rules)[
        "similar_sku"
    ].tolist()


def test_a_refresh_renews_the_columns_in_the_same_graph(store, saved_model, tmp_path):
    items = store.items.assign(stock=0, seller="them")
    items.loc[[3, 4], "stock"] = 500
    items.loc[len(items)] = [999, "red mug no 3", "Unheard Of", "gift", 5.0, 41, "us"]
    run = ki.training.refresh(store.run, orders(5, 260), tmp_path / "next", items=items)
    folder = tmp_path / "models" / "shop"
    shutil.copytree(saved_model, folder / "1")
    version = ki.serving.export(run, folder)
    assert (version / "saved_model.pb").read_bytes() == (
        saved_model / "saved_model.pb"
    ).read_bytes()
    client = ki.serving.Client(version)
    for where, wanted in {"stock>0": {"103", "104", "999"}, "brand=Unheard Of": {"999"}}.items():
        assert {item for item, _ in client.recommend([], where=where)} == wanted
        assert {each.item for each in ki.training.recommend(run, where=where)} == wanted

    more, items = {"rule_columns": "seller"}, items.astype({"stock": str})
    items.loc[[3, 5], "stock"] = ["0", "9"]
    with pytest.raises(ki.InputError, match="Give the item table too"):
        ki.training.refresh(run, orders(5, 265), tmp_path / "third", settings=more)
    run = ki.training.refresh(run, orders(5, 265), tmp_path / "third", items=items, settings=more)
    assert [each.item for each in ki.training.recommend(run, where="seller=us")] == ["999"]
    assert {x.item for x in ki.training.recommend(run, where="stock>0")} == {"104", "105", "999"}
    assert run.settings["rule_columns"] == ["stock", "seller"]


def test_a_continued_run_renews_the_earlier_columns_beside_a_new_one(store, tmp_path):
    items = store.items.assign(stock=0, seller="them")
    items.loc[3, "stock"] = 5
    settings = {"rule_columns": "seller"}
    run = ki.training.continue_run(
        store.run, orders(12, 260), tmp_path, items=items, settings=settings
    )
    assert [each.item for each in ki.training.recommend(run, where="stock>0")] == ["103"]
    assert run.settings["rule_columns"] == ["stock", "seller"]


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [(["0", "2", "gone"], [0, 2, np.nan]), (["2", "Acme", "Zenith"], [np.nan] * 3)],
)
def test_categories_can_be_compared_if_most_are_numbers(cells, numbers):
    feature = ki.Categorical("stock", ki.Vocabulary(["once held", *cells]))
    table = {"stock": feature.vocabulary.encode(cells)}
    schema = ki.Schema(ki.Vocabulary("abc"), item_features=[feature], item_table=table)
    np.testing.assert_array_equal(rule_table(schema)[1].numbers[2:, 2], numbers)


def test_a_newer_table_renews_a_hashed_column_without_the_runs_settings(store):
    log = ki.data.read_events(
        store.log, items=store.items, user_column="customer", rule_columns=["brand"]
    )
    schema = ki.data.split(log, hash_buckets={"brand": 4}).schema
    assert "brand" not in schema.item_filters
    schema = updated_catalogue(schema, store.items.assign(brand="Zenith"), "sku")
    feature, cells = schema.rule_columns["brand"]
    assert set(feature.vocabulary.decode(cells)) == {"Zenith"}


def test_evaluate_measures_what_rules_cost(store, cli):
    model, data = store.run.measured_model, store.run.data
    idle = ki.training.evaluate(model, data, where="stock<100", at_most="tags:10")
    assert idle["with_rules"]["ndcg@10"] == pytest.approx(idle["all_items"]["ndcg@10"])
    assert idle["with_rules"]["ndcg@10"] > 0 == idle["with_rules"]["barred_share"]

    status, out, _ = cli("evaluate", store.run.folder, "--where", "price>140", "--json")
    costly = json.loads(out)["with_rules"]
    assert (status, costly["samples"]) == (0, idle["all_items"]["samples"])
    assert costly["change"]["high"] < 0
    assert costly["hr@10"] <= 1 - costly["barred_share"] + 1e-6 < 0.3


def test_similar_adds_the_counts_to_the_cosine(store, clients):
    model, catalogue = store.run.model, store.run.latest_data.schema.items
    vectors = item_vectors(model, np.arange(catalogue.size, dtype=np.int32))[2:]
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    own, together = catalogue.encode("103"), together_in(model)
    expected = pd.Series(vectors @ vectors[own - 2], catalogue.values).drop("103")
    counts = zip(
        catalogue.decode(together.items[own].numpy()), together.values[own, :, 0], strict=True
    )
    for item, count in (pair for pair in counts if pair[0]):
        expected[item] += 2 * np.log1p(count)

    for rules, allowed in (
        ({}, TABLE.index),
        ({"where": "price>4"}, TABLE.index[TABLE["price"] > 4]),
    ):
        best = expected[expected.index.isin(allowed)].nlargest(5)
        lists = [[(x.item, x.score) for x in ki.training.similar(store.run, "103", k=5, **rules)]]
        for found in lists + [client.similar(103, 5, **rules) for client in clients]:
            assert [item for item, _ in found] == best.index.tolist()
            assert_close(np.array([score for _, score in found]), best.to_numpy(), 1e-4)
    assert abs(int(expected.idxmax()) - 103) <= 3
    for client in clients:
        assert client.similar("not listed yet") == []
        assert fits([item for item, _ in client.similar("103", at_most={"brand": 1})], {"brand": 1})
