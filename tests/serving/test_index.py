"""A large catalogue's approximate index: its search, its measured recall, and its exports."""

import numpy as np
import pandas as pd
import pytest
from keras import ops

import keras_interest as ki
from keras_interest.recommending.item_index import clustered, searched, searched_before
from keras_interest.serving import indexing
from tests.helpers import assert_close, to_numpy

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("undrawn")]

ITEMS, GROUPS = 6000, 30


@pytest.mark.parametrize("share", [1.0, 0.5, 0.01])
def test_a_search_takes_the_first_allowed_items_of_the_closest_cells(rng, share):
    vectors, users = (rng.normal(size=(n, 4)).astype("float32") for n in (400, 3))
    index = clustered(vectors, np.arange(2, 402), np.array([402, 403]))
    index = index._replace(budget=np.int64(30), depth=np.int64(10))
    allowed = rng.random((3, 404)) < share
    allowed[:, :2], allowed[0, 403] = False, True
    cells = np.split(index.members, np.cumsum(index.sizes)[:-1])
    for centroid, cell in zip(index.centroids, cells, strict=False):
        assert_close(centroid, vectors[cell - 2].mean(axis=0))

    tensors = type(index)(*map(ops.convert_to_tensor, index))
    for count, budget in [(5, 30), (20, 60)]:
        found = to_numpy(searched(tensors, users, ops.convert_to_tensor(allowed), count))
        for user, own, items in zip(users, allowed, found, strict=True):
            closest = [*np.argsort(-index.centroids @ user), -1]
            order = np.concatenate([cells[number] for number in closest])
            expected = order[own[order]][: budget + 4 * np.sum(~own[order[:budget]])]
            assert items.tolist() == [*expected, *[0] * (len(items) - len(expected))]
            assert searched_before(index, user[None], order[None]).tolist() == [[*range(402)]]


@pytest.fixture(scope="module")
def shop_of_groups(tmp_path_factory):
    """Each user stays within one group of items, so a trained model's vectors form clusters."""
    random, users = np.random.default_rng(0), np.arange(6000) // 10
    table = pd.DataFrame({"item_id": range(ITEMS), "price": random.integers(1, 500, ITEMS) + 0.5})
    table["group"] = [f"g{n % GROUPS}" for n in range(ITEMS)]
    chosen = GROUPS * random.integers(ITEMS // GROUPS, size=len(users)) + users % GROUPS
    times = 1_800_000_000 + random.integers(5 * 86_400, size=len(users))
    return pd.DataFrame({"user_id": users, "item_id": chosen, "timestamp": times}), table


@pytest.fixture(scope="module")
def run(shop_of_groups, tmp_path_factory):
    log, table = shop_of_groups
    settings = {"epochs": 2, "embedding_dim": 16, "learning_rate": 0.02, "max_history": 8}
    settings |= {"signals": ["trend"], "validation_samples": 100}
    folder = tmp_path_factory.mktemp("run")
    return ki.training.train(log, "stamp", folder, items=table, settings=settings)


@pytest.fixture(autouse=True)
def _large(monkeypatch):
    monkeypatch.setattr(indexing, "FEWEST_ITEMS", ITEMS)


@pytest.mark.parametrize("format", ["saved_model", "onnx"])
def test_an_indexed_export_finds_the_exact_lists_and_fills_them(run, tmp_path, format):
    version = ki.serving.export(run, tmp_path / "shop", format=format)
    facts = ki.serving.read_card(version)["index"]
    assert facts["used"]
    assert facts["recall"] >= 0.98
    assert facts["scored"] < ITEMS / 4
    # The first rule leaves fewer items than a search scores. The second bars the closest cells.
    rules = [{"where": "price<4"}, {"where": "group!=g1"}, {"at_most": {"group": 1}}, {}]
    with ki.serving.Client(version, histories=run) as client:
        for given in rules:
            for user in ("1", "31", "7"):
                served = client.recommend(user=user, k=20, **given)
                exact = ki.training.recommend(run, user=user, k=20, **given)
                assert len(served) == 20
                shared = {item for item, _ in served} & {each.item for each in exact}
                assert len(shared) >= (20 if given == rules[0] else 16), given


def test_search_stays_exact_when_asked_or_when_recall_is_too_low(run, tmp_path, monkeypatch):
    specs = []

    def stop(spec, _):
        specs.append(spec)
        raise InterruptedError

    monkeypatch.setattr("keras_interest.serving.exporting.write_and_check", stop)
    for most, exact in [(0.3, False), (0.3, True), (0.01, False)]:
        monkeypatch.setattr(indexing, "_MOST_SEARCHED", most)
        with pytest.raises(InterruptedError):
            ki.serving.export(run, tmp_path / "shop", exact=exact)
    assert [bool(spec.index) for spec in specs] == [True, False, False]


def test_a_refresh_renews_the_index_in_the_same_graph(run, shop_of_groups, tmp_path):
    log, table = shop_of_groups
    first = ki.serving.export(run, tmp_path / "shop")
    table = pd.concat([table, pd.DataFrame([{"item_id": ITEMS, "price": 0.25, "group": "g1"}])])
    later = log[:50].assign(timestamp=log.timestamp.max() + 60)
    fresh = ki.training.refresh(run, later, tmp_path / "fresh", items=table)
    second = ki.serving.export(fresh, tmp_path / "shop")
    assert len({(each / "saved_model.pb").read_bytes() for each in (first, second)}) == 1
    with ki.serving.Client(second, histories=fresh) as client:
        assert [item for item, _ in client.recommend(user="1", where="price<1")] == [str(ITEMS)]
