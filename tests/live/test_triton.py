"""A real Triton serves the repository as export writes it."""

import runpy
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import requests

import keras_interest as ki
from tests.helpers import ROOT, assert_close, with_other_scores
from tests.live.conftest import orders
from tests.live.servers import needs_redis, needs_triton, redis_server, triton_server, wait_until

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced", "undrawn")]

REQUEST = {"history": ["101", "105"], "history_time": [10, 20], "time": 30, "plan": "gold"}


@pytest.fixture(scope="module")
def root(onnx_version, tmp_path_factory):
    return shutil.copytree(onnx_version.parent.parent, tmp_path_factory.mktemp("triton") / "models")


@pytest.fixture(scope="module")
def addresses(root):
    with triton_server(root, root.parent) as (http, grpc):
        yield {"http": http, "grpc": grpc}


@pytest.fixture(params=["http", "grpc"])
def address(request, addresses):
    return addresses[request.param]


@needs_triton
def test_the_server_answers_as_the_files_do_here(address, root, cli, tmp_path):
    here, there = ki.serving.Client(root / "shop"), ki.serving.Client(address, "shop")
    for signature in ("serving_default", "recommend", "similar"):
        assert there.inputs(signature) == here.inputs(signature)
    scores = (client.score(candidates=["100", "新"], **REQUEST) for client in (there, here))
    assert_close(*scores)
    rules = {"where": "price<60", "at_most": {"tags": 2}}
    assert dict(there.recommend(**REQUEST, **rules)) == pytest.approx(
        dict(here.recommend(**REQUEST, **rules))
    )
    assert dict(there.similar("103", **rules)) == pytest.approx(dict(here.similar("103", **rules)))
    assert cli("check", root / "shop" / "1", "--server", address)[0] == 0
    other = with_other_scores(root / "shop" / "1", tmp_path / "shop" / "1")
    assert not all(finding.passed for finding in ki.serving.check(other, address))


@needs_triton
def test_the_cards_example_is_a_request_for_triton(addresses, root):
    example = ki.serving.read_card(root / "shop")["example_request"]
    reply = requests.post(f"{addresses['http']}/v2/models/shop/infer", json=example, timeout=30)
    assert [(x["name"], x["shape"]) for x in reply.json()["outputs"]] == [("scores", [1, 3])]


@needs_triton
def test_a_refusal_fails_only_its_own_request(address):
    client = ki.serving.Client(address, "shop")

    def ask(number):
        try:
            return len(client.recommend(**REQUEST, where="price<" + "x9"[number % 2] * 2))
        except ki.InputError as error:
            return str(error)

    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(ask, range(40)))
    assert replies == ["<, <=, > and >= compare a column of numbers with a number.", 10] * 20
    with pytest.raises(ki.ServingError, match="Check the model's name"):
        ki.serving.Client(address, "shoop").recommend([])


@needs_triton
@needs_redis
def test_the_example_swaps_versions_under_load_without_a_failed_request(
    store, addresses, root, tmp_path, monkeypatch
):

    def export(run, folder, export=ki.serving.export, **options):
        """The trained run has been converted already."""
        return export(run, folder, **options) if run.refreshed else ki.serving.roll_back(folder, 1)

    monkeypatch.setattr(ki.serving, "export", export)
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "trained").symlink_to(store.run.folder)
    orders(60, 260).to_csv(tmp_path / "later.csv", index=False)
    store.items.to_csv(tmp_path / "items.csv", index=False)
    done, main = threading.Event(), runpy.run_path(str(ROOT / "examples/live_shop.py"))["main"]

    replies = {address: [] for address in addresses.values()}

    def keep_asking(address):
        client = ki.serving.Client(address, "shop")
        while not done.wait(0.05):
            replies[address].append(
                (*client.recommend(**REQUEST), *client.score(candidates=["100"], **REQUEST))
            )

    files = ["unused.csv", tmp_path / "later.csv", tmp_path / "items.csv", "--customer", 3]
    places = ["--runs", tmp_path / "runs", "--models", root / "shop", "--server", addresses["grpc"]]
    with redis_server(tmp_path) as (url, _), ThreadPoolExecutor() as threads:
        load = [threads.submit(keep_asking, address) for address in addresses.values()]
        try:
            lists = main(list(map(str, [*files, *places, "--redis", url, "--where", "price<40"])))
            wait_until(lambda: all(each[-1] == each[0] for each in replies.values()))
        finally:
            done.set()
        assert [each.exception() for each in load] == [None, None]
    assert all(len(set(each)) > 1 for each in replies.values())
    first, bought, refreshed, back = (pd.Series(dict(each)) for each in lists.values())
    prices = store.items.set_index(store.items["sku"].astype(str))["price"]
    assert all(
        len(x) == 10 and (prices[x.index] < 40).all() for x in (first, bought, refreshed, back)
    )
    assert not first.equals(bought)
    assert not bought.round(2).equals(refreshed.round(2))


def test_a_rollback_publishes_an_earlier_version_again(onnx_version, saved_model, tmp_path, cli):
    for version, name in (onnx_version, "onnx_models"), (saved_model, "saved_models"):
        folder = tmp_path / name / "shop"
        with pytest.raises(ki.InputError, match="no earlier version"):
            ki.serving.roll_back(folder)
        for number in "123":
            shutil.copytree(version, folder / number)
        restored = [ki.serving.read_card(ki.serving.roll_back(folder))["restores"] for _ in "12"]
        assert restored == [2, 1]
        assert "no earlier version" in cli("rollback", folder)[2]
        assert cli("rollback", folder, "--to", 3)[1].strip() == str(folder / "6")
    assert sorted(x.name for x in (tmp_path / "onnx_models/shop.recommend").iterdir()) == [
        *"456",
        "config.pbtxt",
    ]


def test_a_users_own_lines_in_a_config_stay(onnx_version, tmp_path):
    root = shutil.copytree(onnx_version.parent.parent, tmp_path / "models")
    ours, theirs = root / "shop" / "config.pbtxt", root / "shop.similar" / "config.pbtxt"
    ours.write_text(edited := ours.read_text() + "instance_group { count: 2 }\n")
    theirs.write_text('backend: "mine"\n')
    ki.serving.roll_back(root / "shop", to=1)
    assert (ours.read_text(), theirs.read_text()) == (edited, 'backend: "mine"\n')
    assert "max_batch_size: 0" in edited
