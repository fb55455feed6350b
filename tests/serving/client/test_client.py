import base64
import re
import runpy
import shutil
import socket
import time
from datetime import datetime
from http.server import BaseHTTPRequestHandler

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.serving.client.transports import failure
from keras_interest.serving.graph.examples import serialize_examples
from tests.helpers import ROOT, SMALL, assert_close, model_inputs, randomise, with_other_scores

pytestmark = pytest.mark.once

TAGS = ki.MultiValued("tags", ki.Vocabulary("xy"), 2)
SCHEMA = ki.Schema(
    ki.Vocabulary([*range(1, 10), "新品"]),
    users=ki.Vocabulary([7]),
    user_features=[TAGS],
    context_features=[ki.Numeric("price")],
    event_features=[ki.Vector("image", 2)],
    history_labels=[ki.Numeric("click", 0.25)],
    item_features=[TAGS],
    item_table={"tags": TAGS.encode(["x", ""] * 5)},
    has_times=True,
)
NOW = 1_767_225_600
LONG = {
    "history": [1, "新品", np.int64(3)],
    "history_time": [NOW - 9000, datetime(2025, 12, 31, 23), np.datetime64("2026-01-01")],
    "history_image": [[1, 2], None, [0.5, -1]],
    "history_click": [True, None, 0],
    "candidates": [4, "new"],
    "time": NOW,
    "user": 7,
    "tags": ["x", "y"],
    "price": 2,
}
EMPTY = {"history": [], "candidates": np.array([5, 6, 7])}
BOTH = {
    "history": [["1", "新品", "3"], ["", "", ""]],
    "history_time": [[NOW - 9000, NOW - 3600, NOW], [0, 0, 0]],
    "history_image": [[[1, 2], [0, 0], [0.5, -1]], [[0, 0]] * 3],
    "history_click": [[1, 0.25, 0], [0, 0, 0]],
    "candidates": [["4", "new", ""], ["5", "6", "7"]],
    "time": [NOW, NOW],
    "user": ["7", ""],
    "tags": ["x|y", ""],
    "price": [2, 0],
}


@pytest.fixture(scope="module")
def model():
    model = ki.models.DIN(SCHEMA, **SMALL, user_id=True, position="time", shortlist=0)
    randomise(model, np.random.default_rng(0), 0.3)
    return model


@pytest.fixture(scope="module")
def roots(model, tmp_path_factory):
    roots = {batching: tmp_path_factory.mktemp("repository") for batching in (False, True)}
    for batching, root in roots.items():
        ki.serving.export(model, root / "my shop", batching=batching)
    return roots


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "batching"])
def addresses(request, roots):
    from tests.serving.model_server import serving

    with serving(roots[request.param], request.param) as addresses:
        yield addresses | {"local": roots[request.param]}


@pytest.fixture(scope="module", params=["local", "rest", "grpc"])
def client(request, addresses):
    with ki.serving.Client(addresses[request.param], "my shop", timeout=60) as client:
        yield client


def test_requests_are_padded_and_replies_trimmed(client, model):
    inputs = model_inputs(model, BOTH)
    scores, weights = np.array(model(inputs)), np.array(ki.models.attention_of(model)(inputs))
    long, empty = client.call([LONG, EMPTY], "explain")
    assert_close(long["scores"], scores[0, :2], 1e-4)
    assert_close(long["attention"], weights[0, :2], 1e-4)
    assert empty["attention"].shape == (3, 0)
    assert_close(client.score(**EMPTY), scores[1], 1e-4)
    assert_close(client.explain(**LONG)[1], weights[0, :2], 1e-4)
    assert client.score([], []).shape == (0,)


def test_recommend(client):
    request = {name: value for name, value in LONG.items() if name != "candidates"}
    found = client.recommend(**request, k=50)
    items, scores = zip(*found, strict=True)
    assert sorted(items) == sorted(SCHEMA.items.values)
    assert_close(np.array(scores), -np.sort(-client.score(**request, candidates=items)), 1e-4)
    replies = client.call([request | {"k": 1}, request | {"k": 3}], "recommend")
    assert [reply["items"].tolist() for reply in replies] == [[items[0]], list(items[:3])]


def test_a_history_needs_its_outcomes_and_no_other_feature(client):
    with pytest.raises(ki.InputError, match="Give history_click"):
        client.call([LONG | {"history_click": None}])
    assert client.score(**LONG | {"history_image": None}).shape == (2,)


def test_where_refuses_an_unknown_value_unless_that_would_fail_a_batch(client):
    assert len(client.recommend([], where={"tags": " x"})) == 5
    assert (
        client.recommend([], where={"tags": "y"}) == client.recommend([], where={"tags": []}) == []
    )
    if "where_length" in client.inputs("recommend_filtered"):
        assert client.recommend([], where={"tags": "!x"}) == []
    else:
        with pytest.raises(ki.InputError, match="a value that no item has"):
            client.recommend([], where={"tags": ["x", "!x"]})


def test_only_a_full_queue_is_mended_by_a_longer_one():
    full = "The batch scheduling queue to which this task was submitted is full"
    cases = ("UNAVAILABLE", full), ("UNAVAILABLE", "no connection"), ("RESOURCE_EXHAUSTED", "late")
    advised = ["max_enqueued_batches" in str(failure(*case, "shop", None)) for case in cases]
    assert advised == [True, False, False]


def test_serialised_examples(client):
    fields = {name: field for name, field in client.inputs().items() if name in BOTH}
    tensors = {"examples": serialize_examples(BOTH, fields), "history_length": [3, 3]}
    tensors = {name: tensors[name] for name in client.inputs("score_examples")}
    scores = client.predict(tensors, "score_examples")["scores"]
    assert_close(scores[0, :2], client.score(**LONG), 1e-4)
    del fields["history_click"]
    with pytest.raises(ki.InputError, match="history_click must have 1 value for each event"):
        client.predict(tensors | {"examples": serialize_examples(BOTH, fields)}, "score_examples")


def test_the_graphs_refusal_arrives_as_one_sentence(client):
    tensors = {name: values for name, values in BOTH.items() if name != "candidates"}
    tensors |= {"k": [1, 1001], "history_length": [3, 3]}
    message = r"^k must be 1 to 1,000\. It is 1001\.$"
    with pytest.raises(ki.InputError, match=message):
        client.predict({name: tensors[name] for name in client.inputs("recommend")}, "recommend")
    with pytest.raises(ki.InputError, match=message):
        client.recommend([], k=1001)


def test_an_unreadable_example_isnt_quoted_to_its_batch(client):
    fields = {name: field for name, field in client.inputs().items() if name in BOTH}
    (whole,) = serialize_examples(
        {n: v[:1] for n, v in (BOTH | {"user": ["SECRET"]}).items()}, fields
    )
    # Cut off; no example at all; with a field that no example has; and an entry without a feature.
    for faulty in (whole[:-3], b"SECRET\xff", b"\n\x08\x12\x06SECRET", b"\n\n\n\x08\n\x06SECRET"):
        tensors = {"examples": [whole, faulty], "history_length": [3, 3]}
        with pytest.raises(ki.InputError) as caught:
            client.predict(
                {n: tensors[n] for n in client.inputs("score_examples")}, "score_examples"
            )
        assert "SECRET" not in f"{caught.value} {caught.value.__cause__} {caught.value.__context__}"


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_a_proxy_gets_no_history(addresses, way, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{proxy.getsockname()[1]}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert len(ki.serving.Client(addresses[way], "my shop", timeout=20).score(**EMPTY)) == 3


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_tls_to_a_plain_server(addresses, way):
    with pytest.raises(ki.ServingError, match="Check that the server speaks TLS"):
        ki.serving.Client(addresses[way].replace("://", "s://"), "my shop").score(**EMPTY)


@pytest.mark.parametrize("way", ["rest", "grpc", None])
def test_check_passes_a_sound_deployment(addresses, way):
    findings = ki.serving.check(addresses["local"] / "my shop", addresses.get(way))
    card = ki.serving.read_card(addresses["local"] / "my shop")
    assert [(f.signature, f.together) for f in findings if f.passed] == [
        (name, together)
        for name in (
            "serving_default",
            "explain",
            "recommend",
            "score_examples",
            "similar",
            "recommend_filtered",
            *(["recommend_capped"] if card["rule_columns"] else []),
            "similar_filtered",
        )
        for together in (False, True)
        if together or not name.startswith(("recommend", "similar"))
    ]


def test_only_versions_that_were_made_for_it_are_batched(roots, tmp_path):
    from tests.serving.model_server import serving

    root = shutil.copytree(roots[False], tmp_path / "root")
    shutil.copytree(roots[True] / "my shop" / "1", root / "my shop" / "2")
    config, compose = root / "models.config", root / "compose.yaml"
    policy = "model_version_policy { specific { versions: 1 versions: 2 } }"
    config.write_text(config.read_text().replace("  model_platform", f"{policy} model_platform"))
    assert [file.parent.name for file in root.glob("*/*/batching_params.pbtxt")] == ["2"]

    def passed():
        with serving(root, True) as addresses:
            found = (ki.serving.check(root / "my shop" / n, addresses["grpc"]) for n in "12")
            return [all(finding.passed for finding in findings) for findings in found]

    assert passed() == [True, True]
    compose.write_text(re.sub(".*per_model.*\n", "", compose.read_text()))
    assert passed() == [False, True]


def test_the_check_command_finds_other_weights(roots, tmp_path, cli):
    version = with_other_scores(roots[False] / "my shop" / "1", tmp_path / "shop" / "1")
    status, out, _ = cli("check", version)
    assert (status, "WRONG" in out) == (1, True)


@pytest.mark.parametrize(
    ("status", "remedy"),
    [(504, "--rest_api_timeout_in_ms"), (429, "overloaded"), (307, "a redirect")],
)
def test_statuses_get_a_remedy_and_a_password_stays_out_of_it(status, remedy):
    from tests.serving.model_server import Handler, http_server

    calls = []

    class Answers(Handler):
        def do_GET(self):
            calls.append(self.headers["Authorization"])
            self.send_response(status)
            self.send_header("Location", "/elsewhere")
            self.send_header("Content-Length", "0")
            self.end_headers()

    with http_server(Answers) as port, pytest.raises(ki.ServingError, match=remedy) as caught:
        ki.serving.Client(f"http://ann:se%2Fcr@t@127.0.0.1:{port}", "shop").score(**EMPTY)
    assert calls == [f"Basic {base64.b64encode(b'ann:se/cr@t').decode()}"]
    assert "cr@t" not in str(caught.value)
    for address in ("grpc://", "ftp://", "http://", ""):
        with pytest.raises(ki.InputError) as caught:
            ki.serving.Client(
                f"{address}ann:secret@127.0.0.1:{port}", "shop" * (address != "http://")
            )
        assert "secret" not in str(caught.value)


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_an_absent_model_or_version(addresses, way):
    for model, version in ("absent", None), ("my shop", 9):
        with pytest.raises(ki.ServingError, match="Check the model's name and version"):
            ki.serving.Client(addresses[way], model, version=version).score(**EMPTY)
    assert (
        len(ki.serving.Client(addresses[way], "my shop", version=1, timeout=60).score(**EMPTY)) == 3
    )


def test_the_load_tool(addresses, capsys):
    main = runpy.run_path(str(ROOT / "benchmarks" / "serving_load.py"))["main"]
    main([addresses["grpc"], "--model", "my shop", "--threads", "2", "--seconds", "0"])
    assert capsys.readouterr().out.endswith("requests a second (2 answered, 0 failed)\n")


@pytest.mark.parametrize("way", ["rest", "grpc"])
def test_a_client_follows_a_rollout_to_other_inputs(roots, tmp_path, way):
    from tests.serving.model_server import serving

    root = shutil.copytree(roots[False], tmp_path / "root")
    with serving(root, False) as addresses:
        client = ki.serving.Client(addresses[way], "my shop", timeout=60)
        before = client.score(**LONG)
        staged = shutil.copytree(roots[True] / "my shop" / "1", tmp_path / "staged")
        staged.rename(root / "my shop" / "2")
        for _ in range(600):  # A real server takes a while to notice.
            assert_close(client.score(**LONG), before)
            if "history_length" in client.inputs():
                break
            time.sleep(0.1)
        assert "history_length" in client.inputs()


@pytest.mark.parametrize("scheme", ["http", "grpc"])
def test_a_server_that_is_silent_or_absent(scheme):
    with socket.socket() as own:
        own.bind(("127.0.0.1", 0))
        address = f"{scheme}://127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(ki.ServingError, match="Check that the server runs"):
            ki.serving.Client(address, "shop").score(**EMPTY)
    with socket.create_server(("127.0.0.1", 0)) as own:
        address = f"{scheme}://127.0.0.1:{own.getsockname()[1]}"
        with pytest.raises(ki.ServingError, match=r"didn't answer within 0\.2 s"):
            ki.serving.Client(address, "shop", timeout=0.2).score(**EMPTY)


def test_a_server_that_isnt_tf_serving():
    from tests.serving.model_server import http_server

    with http_server(BaseHTTPRequestHandler) as port, pytest.raises(ki.ServingError) as error:
        ki.serving.Client(f"http://127.0.0.1:{port}", "shop").score(**EMPTY)
    assert "status 501, and not as TF Serving does" in str(error.value)


@pytest.fixture(scope="module")
def local(roots):
    return ki.serving.Client(roots[False] / "my shop")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"history": "123"}, "history must be a list"),
        ({"candidates": [[1, 2]]}, "flat list"),
        ({"history": {1, 2, 3}}, "history must be a list"),
        ({"user": [7, 8]}, "user takes one value"),
        ({"candidates": [1e17]}, "was rounded"),
        ({"candidates": None}, "needs 'candidates'"),
        ({"history_time": None}, "Give history_time"),
        ({"history_time": [1, 2]}, "3 events, and history_time 2 values"),
        ({"history_image": [1, 2, 3]}, "give 2 numbers"),
        ({"time": "noon"}, "give a number"),
        ({"price": "cheap"}, "price can't take 'cheap'"),
        ({"prize": 1}, "no input 'prize'. It takes: candidates, history, "),
    ],
)
def test_mistaken_requests(local, change, message):
    with pytest.raises(ki.InputError, match=message):
        local.call([LONG | change])


def test_whole_tensors_are_converted_or_refused(local):
    assert_close(local.predict(BOTH | {"user": [7, None]})["scores"], local.predict(BOTH)["scores"])
    for name, value in ("price", ["cheap", 1]), ("user", "7"), ("history", [["1"], []]):
        with pytest.raises(ki.InputError, match=f"{name} can't take"):
            local.predict(BOTH | {name: value})


def test_mistaken_addresses(roots, tmp_path):
    damaged = shutil.copytree(roots[False] / "my shop" / "1", tmp_path / "1")
    shutil.rmtree(damaged / "variables")
    (damaged / "saved_model.pb").write_text("cut off")
    for address, message in [
        ("localhost:8501", "such as http://localhost:8501"),
        ("ftp://localhost", "starts with http"),
        ("http://localhost:8501", "Give the model's name"),
        (damaged, "is damaged"),
    ]:
        with pytest.raises(ki.InputError, match=message):
            ki.serving.Client(address)
