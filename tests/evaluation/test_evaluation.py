"""Evaluation, with a model whose scores are known: each item's score is its own id."""

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score

import keras_interest as ki
from tests.helpers import randomise

pytestmark = pytest.mark.usefixtures("untraced")


def scores_by_id(schema, sign=1):
    scores = sign * np.array([0, 0, *map(float, schema.items.values)])[:, None]
    inputs = {
        name: keras.Input((None,), dtype="int32", name=name) for name in ("history", "candidates")
    }
    table = keras.layers.Embedding(len(scores), 1, weights=[scores])
    return keras.Model(inputs, keras.ops.squeeze(table(inputs["candidates"]), -1))


def events(**histories):
    rows = [(user, item) for user, items in histories.items() for item in items]
    return ki.data.split(ki.data.read_events(pd.DataFrame(rows, columns=["user", "item"])))


class WithUnbuiltPart(keras.layers.Layer):
    """Keras takes a batch to build such a layer, before the pass that it was asked for."""

    def build(self, shape):
        self.part = keras.layers.Lambda(lambda x: x)

    def call(self, x):
        return self.part(x)

    def compute_output_shape(self, shape):
        return shape


def test_a_models_first_pass_gets_each_batch_once_and_in_order(shop, monkeypatch):
    monkeypatch.setattr("keras_interest.data.splitting.SCORING_BUDGET", 2000)
    data = ki.data.split(ki.data.read_events(*shop), max_history=4, split="leave-one-out")
    inputs = {n: keras.Input((None,), dtype="int32", name=n) for n in ("history", "candidates")}
    model = keras.Model(inputs, WithUnbuiltPart()(keras.ops.cast(inputs["candidates"], "float32")))
    expected = np.concatenate([x["candidates"] for x, _ in data.test])
    assert len(data.test) > 12
    np.testing.assert_array_equal(model.predict(data.test, verbose=0), expected)

    model.compile(loss=lambda labels, scores: keras.ops.mean(scores, axis=1))
    assert model.evaluate(data.test, verbose=0) == pytest.approx(expected.mean(), 1e-5)


def test_events_against_sampled_negatives_and_all_items():
    # a's test item 4 is behind 6 and 7 (5 is seen): rank 3 of 4. b's 5 is first, ahead of 1 and 2.
    data = events(a=[1, 5, 2, 4], b=[6, 7, 3, 4, 5], c=[3, 4])
    report = ki.training.evaluate(scores_by_id(data.schema), data, all_items=True)
    for results in (report, report["all_items"]):
        assert results["samples"] == 2
        assert results["mrr"] == pytest.approx((1 / 3 + 1) / 2)
        assert results["ndcg@10"] == pytest.approx((1 / 2 + 1) / 2)
        assert results["precision@5"] == pytest.approx(1 / 5)
    assert report["gauc"] == pytest.approx((4 * 1 / 3 + 2 * 1) / 6)
    assert "99 sampled negatives, or all there are" in report["protocols"]["hr@10"]
    assert (
        report["all_items"]["protocols"]["hr@10"] == "each event against all 6 items but those seen"
    )


@pytest.mark.once
def test_popularity_counts_training_events_and_ties_count_at_their_expected_value():
    # In training, item 1 has two events and the others one each. So a's 3 ties with 4, and
    # b's 2 trails 1 and ties with 5.
    data = events(a=[1, 2, 5, 3], b=[3, 4, 9, 2], c=[1, 5])
    report = ki.training.evaluate(scores_by_id(data.schema), data)
    assert report["popularity"]["mrr"] == pytest.approx((1.5 / 2 + 5 / 6 / 2) / 2)
    assert report["relaimpr"] is None


@pytest.mark.once
def test_an_unknown_item_is_never_found_among_all_items():
    data = events(a=[1, 2, 99], b=[3, 4], c=[5, 6])
    report = ki.training.evaluate(scores_by_id(data.schema, -1), data, all_items=True)
    assert report["unknown_items"] == 1
    assert report["mrr"] == pytest.approx(report["chance"]["mrr"])
    assert report["all_items"]["hr@10"] == report["all_items"]["popularity"]["hr@10"] == 0


@pytest.mark.once
def test_events_without_a_negative_give_no_figure(tmp_path):
    everything = {f"u{n}": np.roll([1, 2, 3, 4], n) for n in range(4)}
    data = events(**everything)
    with pytest.raises(ki.InputError, match="No test event has a negative"):
        ki.training.evaluate(scores_by_id(data.schema), data)
    rows = [(user, item) for user, items in everything.items() for item in items]
    with pytest.raises(ki.InputError, match="No test event has a negative"):
        ki.training.train(pd.DataFrame(rows, columns=["user", "item"]), "din", tmp_path / "run")
    data = events(**everything, other=[2, 3, 1])
    report = ki.training.evaluate(scores_by_id(data.schema), data)
    assert (report["samples"], report["mrr"], report["chance"]["mrr"]) == (1, 0.5, 0.75)


@pytest.mark.once
def test_an_impression_of_one_row_ranks_nothing():
    # At each time, two users click the lower of two items, and one clicks the only one.
    rows = [("a", 1, 1), ("a", 2, 0), ("b", 1, 1), ("b", 3, 0), ("c", 2, 1)]
    frame = pd.DataFrame(
        [(*row, time) for row in rows for time in range(20)],
        columns=["user", "item", "label", "time"],
    )
    data = ki.data.split(ki.data.read_events(frame))
    assert ki.training.evaluate(scores_by_id(data.schema), data)["mrr"] == 0.5


@pytest.mark.parametrize("grouped", [True, False])
@pytest.mark.every_case("jax", "torch")
def test_impressions(grouped, rng):
    sizes = rng.integers(2, 7, 100)
    impression = np.repeat(np.arange(100), sizes)
    frame = pd.DataFrame(
        {
            "user": impression % 3,
            "item": np.concatenate([rng.permutation(8)[:size] for size in sizes]),
            "time": impression if grouped else np.arange(len(impression)),
            "clicked": np.diff(impression, prepend=-1),
        }
    )
    data = ki.data.split(ki.data.read_events(frame))
    report = ki.training.evaluate(scores_by_id(data.schema), data)
    test = frame[-report["samples"] :]
    assert report["auc"] == pytest.approx(roc_auc_score(test["clicked"], test["item"]))
    probabilities = 1 / (1 + np.exp(-test["item"]))
    assert report["log_loss"] == pytest.approx(log_loss(test["clicked"], probabilities), rel=1e-4)
    if grouped:
        ranks = test.groupby("time")["item"].rank(ascending=False)[test["clicked"] == 1]
        assert "within each impression" in report["protocols"]["mrr"]
        assert report["mrr"] == pytest.approx((1 / ranks).mean())
    else:
        assert "shown alone" in report["protocols"]["mrr"]
        assert report["mrr"] is None


@pytest.mark.once
def test_a_sample_is_seeded_and_says_so():
    data = events(**{f"u{n}": [n, n + 1, n + 2] for n in range(40)})
    model = scores_by_id(data.schema)
    first, second = (
        ki.training.evaluate(model, data, "validation", samples=9, all_items=True) for _ in range(2)
    )
    assert first == second
    assert first["samples"] == 9
    assert first["all_items"]["protocols"]["mrr"].startswith("9 sampled events")


@pytest.mark.once
def test_slices_and_each_events_results():
    # Item 9 is the head. Test items: a's 9 is first; b's 1 trails 4, 5 and 8; c's 8 is first too.
    data = events(a=[1, 2, 9], b=[9, 2, 3, 1], c=[9, 4, 5, 3, 8], d=[9, 8], e=[9, 3], f=[2, 5])
    model = scores_by_id(data.schema)
    report, fourth = ki.training.evaluate(model, data, all_items=True), 1 / np.log2(5)
    for results in (report, report["all_items"]):
        found = {name: (s["samples"], s["ndcg@10"]) for name, s in results["slices"].items()}
        assert found["tail"] == pytest.approx((2, (fourth + 1) / 2))
        assert found["short"] == pytest.approx((2, (fourth + 1) / 2))
        assert (found["head"], found["long"]) == ((1, 1), (1, 1))
    assert report["slices"]["short"]["definition"] == "histories of up to 3 events"
    each = ki.training.event_results(model, data)
    assert (each["user"].tolist(), each["mrr"].tolist()) == (["a", "b", "c"], [1, 0.25, 1])


@pytest.mark.once
def test_coverage_counts_the_items_in_any_first_ten():
    # Each of two users has seen two of the highest items, so their first tens span twelve.
    data = events(a=[30, 29, 1], b=[28, 27, 1], **{f"u{n}": [n] for n in range(1, 31)})
    report = ki.training.evaluate(scores_by_id(data.schema), data, all_items=True)
    assert report["coverage@10"] == report["all_items"]["coverage@10"] == pytest.approx(12 / 30)
    assert report["slices"]["long"]["ndcg@10"] is None


@pytest.mark.once
def test_a_dot_head_ranks_all_items_as_any_other_head_would(shop, rng):
    data = ki.data.split(ki.data.read_events(shop[0]), max_history=4, exclude_seen=True)
    model = ki.models.STAMP(data.schema, embedding_dim=8)
    randomise(model, rng)
    wrapped = keras.Model(model.input, model.output * 1.0)
    fast, plain = (
        ki.training.evaluate(m, data, samples=16, all_items=True) for m in (model, wrapped)
    )
    for name in ("mrr", "hr@10", "coverage@10"):
        assert fast["all_items"][name] == pytest.approx(plain["all_items"][name])
