"""A client finds a user's history in a store: in a real Redis, or in the run itself."""

from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest
import redis

import keras_interest as ki
from keras_interest.schema.inputs import Axis, Outcomes
from keras_interest.serving.client.by_user import event_from
from tests.live.conftest import orders
from tests.live.servers import needs_redis, redis_server

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("untraced")]

LATER = 1_800_000_000


@pytest.fixture
def url(store, tmp_path):
    with redis_server(tmp_path) as (url, _):
        ki.serving.write_histories(store.run, url)
        yield url


@pytest.fixture(params=["run", pytest.param("redis", marks=needs_redis)])
def client(request, store, onnx_version):
    histories = request.getfixturevalue("url") if request.param == "redis" else store.run.folder
    return ki.serving.Client(onnx_version, histories=histories)


def test_a_recorded_event_changes_the_very_next_list(client, store):
    own = store.log.query("customer == 1")
    lists = [client.recommend(user=user, time=LATER) for user in (1, 2, "stranger")]
    assert lists[0] == client.recommend([], user="1.0", time=LATER) != lists[1]
    assert lists[2] == client.recommend([], time=LATER)
    expected = ki.training.recommend(store.run, user="1", time=LATER)
    assert [item for item, _ in lists[0]] == [each.item for each in expected]

    client.record(1, 140, time=LATER - 5, channel="web")
    client.record("1", "150", LATER - 60, history_channel="app")
    stored = client._store.read("1").events[:-2]
    assert sorted(event["history"] for event in stored) == sorted(own["sku"].astype(str))
    whole = {name: [event[name] for event in stored] for name in stored[0]}
    whole["history"] += ["150", "140"]
    whole["history_time"] += [LATER - 60, LATER - 5]
    whole["history_channel"] += ["app", "web"]
    expected = client.recommend(**whole, plan="free", time=LATER)
    assert client.recommend(user=1, time=LATER) == expected != lists[0]
    assert client.score(None, [expected[0][0]], user=1, time=LATER) == pytest.approx(
        expected[0][1], abs=1e-4
    )

    client.delete_user(1)
    assert client.recommend(user=1, time=LATER) == lists[2]


@pytest.mark.parametrize(
    ("arguments", "features", "message"),
    [
        ((None, "100"), {}, "Give a user's id"),
        ((1, ""), {}, "Give an item's id"),
        ((1, ["100", "101"]), {}, "item takes one value"),
        ((1, "100", "noon"), {}, "history_time can't take"),
        ((1, "100"), {"chanel": "web"}, "no feature 'chanel'. This model's are: channel"),
    ],
)
def test_a_faulty_event_is_not_stored(store, onnx_version, arguments, features, message):
    client = ki.serving.Client(onnx_version, histories=ki.serving.RunHistories(store.run))
    with pytest.raises(ki.InputError, match=message):
        client.record(*arguments, **features)
    assert not client._store._changed


def test_an_impression_is_stored_with_its_labels():
    schema = ki.Schema(ki.Vocabulary("ab"))
    fields = schema.inputs["history"].fields | {
        "history_click": Outcomes.along(Axis.EVENT, "float32")
    }
    assert event_from("a", 5, {"click": True}, fields) == {
        "history": "a",
        "history_time": 5,
        "history_click": 1,
    }
    assert event_from("a", 5, {"click": None}, fields)["history_click"] is None
    with pytest.raises(ki.InputError, match="Give click"):
        event_from("a", 5, {}, fields)


def test_a_user_without_a_store_is_never_passed_over_in_silence(onnx_version):
    client = ki.serving.Client(onnx_version)
    with pytest.raises(ki.InputError, match="no history store"):
        client.recommend(user="3")
    with pytest.warns(UserWarning, match="every such user gets the same"):
        client.recommend([], user="3")


@pytest.mark.parametrize("kind", ["run", pytest.param("redis", marks=needs_redis)])
def test_threads_lose_no_event_and_keep_to_the_bound(kind, store, request):
    histories = ki.serving.RunHistories(store.run, max_events=50)
    if kind == "redis":
        histories = ki.serving.RedisHistories(request.getfixturevalue("url"), prefix="bounded")
        ki.serving.write_histories(store.run, histories, max_events=50)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda n: histories.append("new", {"history": n}), range(50)))
    assert sorted(event["history"] for event in histories.read("new").events) == list(range(50))
    histories.append("new", {"history": "last"})
    assert [e["history"] for e in histories.read("new").events][49:] == ["last"]


@needs_redis
def test_a_later_fill_keeps_what_was_recorded_and_what_was_deleted(store, url, cli, tmp_path):
    histories, later = ki.serving.RedisHistories(url), orders(1, 260).assign(customer=1)
    before = len(histories.read("1").events)
    for row in later.itertuples():  # The client's clock is a little ahead of the log's.
        histories.append("1", {"history": str(row.sku), "history_time": row.time + 2})
    histories.append("1", {"history": "since", "history_time": LATER})
    histories.delete("2")
    later = pd.concat([later, orders(1, 261).assign(customer=2)])
    run = ki.training.refresh(store.run, later, tmp_path / "next")
    assert cli("histories", run.folder, url)[0] == 0
    events = histories.read("1").events
    assert (len(events), events[-1]["history"]) == (before + 4, "since")
    assert histories.read("2") == ([], {})
    assert not redis.Redis.from_url(url).keys("*:2")


@needs_redis
@pytest.mark.parametrize(
    ("recorded", "logged", "kept"),
    [
        ({1060: "b"}, {1000: "a"}, {1060: "b"}),  # The log is late.
        ({940: "b"}, {1000: "a"}, {940: "b"}),
        ({1002: "a", 1060: "a"}, {1000: "a"}, {1060: "a"}),
        ({1002: "a", 997: "b"}, {1000: "a", 999: "b"}, {}),  # The clocks differ.
        ({500: "a", 690: "a", 880: "a"}, {690: "a", 880: "a", 1000: "b"}, {}),
        ({1400: "a"}, {1000: "a"}, {1400: "a"}),
        ({100: "b"}, {1000: "a"}, {}),  # The log has corrected it.
    ],
)
def test_a_fill_neither_loses_nor_doubles_a_recent_event(tmp_path, recorded, logged, kept):
    def events(items):
        return [{"history": item, "history_time": time} for time, item in items.items()]

    with redis_server(tmp_path) as (url, _):
        histories = ki.serving.RedisHistories(url)
        histories.fill([], 10)
        for event in events(recorded):
            histories.append("u", event)
        for _ in range(2):
            histories.fill([("u", (events(logged), {}))], 10)
            assert histories.read("u").events == events(logged) + events(kept)


def test_a_request_for_an_earlier_time_reads_no_later_event(client, store):
    time = int(store.log.query("customer == 1")["time"].median())
    expected = store.run.recommend([1], time=time)["sku"].astype(str).tolist()
    assert [item for item, _ in client.recommend(user=1, time=time)] == expected


def test_histories_must_be_a_store_or_a_run(store, onnx_version):
    for wrong in (store.log, ["100"]):
        with pytest.raises(ki.InputError, match="from a run or its folder"):
            ki.serving.Client(onnx_version, histories=wrong)


@needs_redis
def test_a_store_that_is_empty_or_down_is_an_error(onnx_version, tmp_path):
    calls = (
        lambda: client.recommend(user=3),
        lambda: client.record(3, 100),
        lambda: client.delete_user(3),
    )
    with redis_server(tmp_path) as (url, process):
        client = ki.serving.Client(onnx_version, histories=url)
        for call in calls:
            with pytest.raises(ki.ServingError, match="has no histories"):
                call()
        process.terminate()
        process.wait()
    client = ki.serving.Client(onnx_version, histories=url.replace("//", "//:secret@"))
    for call in calls:
        with pytest.raises(ki.ServingError, match="history store at redis://127") as raised:
            call()
        assert "secret" not in str(raised.value)


def test_histories_go_to_parquet_for_another_store(store, cli, tmp_path):
    assert cli("histories", store.run.folder, tmp_path / "histories.parquet")[0] == 0
    found = pd.read_parquet(tmp_path / "histories.parquet")
    assert found.columns.tolist() == ["user", "history", "history_time", "history_channel", "plan"]
    expected = store.log[["customer", "sku", "time", "channel"]].astype(
        {"customer": str, "sku": str}
    )
    assert sorted(found.iloc[:, :4].to_numpy().tolist()) == sorted(expected.to_numpy().tolist())
    assert found.groupby("user")["history_time"].is_monotonic_increasing.all()
    assert set(found.query("user == '2'")["plan"]) == {"gold"}
