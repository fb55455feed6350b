"""Ranking against all items, the mix that is chosen there, and `recommend` in two stages."""

import keras
import numpy as np
import pytest

import keras_interest as ki
from keras_interest.data.partitioning import VALIDATION
from keras_interest.evaluation.baselines import popularity_scores
from keras_interest.recommending.filters import Filters
from keras_interest.recommending.searching import Search
from tests.helpers import SMALL, assert_close, randomise, to_numpy

pytestmark = [pytest.mark.once, pytest.mark.usefixtures("undrawn")]

SETTINGS = {"embedding_dim": 16, "head_units": (12,), "max_history": 4, "shortlist": 25}
SETTINGS |= {"split": "leave-one-out", "exclude_seen": True, "learning_rate": 0.01}


@pytest.fixture(scope="module")
def run(shop, tmp_path_factory):
    settings = SETTINGS | {"epochs": 2, "batch_size": 64, "validation_samples": 50}
    settings |= {"signals": "none"}
    return ki.training.train(shop[0], "pooling", tmp_path_factory.mktemp("run"), settings=settings)


@pytest.fixture
def halved(run):
    """The run's model, in which both parts count."""
    weight = run.model.mixer.ranker_weight
    chosen = float(weight)
    weight.assign(0.5)
    yield run.model
    weight.assign(chosen)


def in_order(run, rows):
    """For each event, its unseen items in the order of the two stages, and in the first's."""
    timeline, items = run.data.timeline, np.arange(2, run.data.schema.items.size, dtype="int32")
    inputs = {"history": timeline.inputs(run.data.schema, rows, 4)["history"]}
    inputs["candidates"] = np.tile(items, (len(rows), 1))
    scores = (to_numpy(model(inputs)) for model in (run.model, run.model.retriever))
    for seen, fine, rough in zip(timeline.has_seen(rows, items[None]), *scores, strict=True):
        first = [column for column in np.argsort(-rough) if not seen[column]]
        yield items[sorted(first[:25], key=lambda c: -fine[c]) + first[25:]], items[first]


def test_training_selects_and_reports_on_all_items(run):
    history, report = run.metrics["history"], run.metrics["validation"]["all_items"]
    assert history["objective"] == "all_items_ndcg@10"
    assert {"val_all_items_ndcg@10", "val_ndcg@10", "val_gauc"} <= history["epochs"][0].keys()
    assert history["ranker_weight"] == pytest.approx(float(run.model.mixer.ranker_weight))
    assert report["ndcg@10"] >= report["shortlist"]["ndcg@10"] > 1.5 * report["chance"]["ndcg@10"]
    assert run.metrics["test"]["ndcg@10"] > run.metrics["test"]["all_items"]["ndcg@10"]


def test_no_other_weight_validates_better(run, halved):
    for weight in (0.0, 0.5, 1.0):
        halved.mixer.ranker_weight.assign(weight)
        report = ki.training.evaluate(halved, run.data, "validation")["all_items"]
        assert report["ndcg@10"] <= run.metrics["validation"]["all_items"]["ndcg@10"] + 1e-9


def test_the_ranker_alone_is_reported_beside_the_whole(run, halved):
    report = ki.training.evaluate(halved, run.data, "validation")
    alone = ki.training.evaluate(halved.ranker, run.data, "validation", all_items=False)
    halved.mixer.ranker_weight.assign(1.0)
    unmixed = ki.training.evaluate(halved, run.data, "validation")["all_items"]
    for name in ("ndcg@10", "gauc", "log_loss"):
        assert report["ranker"][name] == pytest.approx(alone[name], 1e-5)
        assert report["ranker"][name] != report[name]
    assert report["all_items"]["ranker"]["mrr"] == unmixed["mrr"] != report["all_items"]["mrr"]


def test_the_metrics_are_those_of_sorting_everything(run, halved):
    rows, counts = run.data.rows(VALIDATION), popularity_scores(run.data)
    report = ki.training.evaluate(halved, run.data, "validation")["all_items"]
    reciprocals, first = [], set()
    for target, (both, alone) in zip(
        run.data.timeline.items[rows], in_order(run, rows), strict=True
    ):
        first.update(both[:10])
        if target not in both:
            reciprocals.append([0] * 4)
            continue
        ahead, tied = np.sum(counts[both] > counts[target]), np.sum(counts[both] == counts[target])
        spans = [[1 + list(each).index(target)] for each in (both, alone)]
        spans += [range(ahead + 1, ahead + tied + 1), range(1, len(both) + 1)]
        reciprocals.append([np.mean(1 / np.array(span)) for span in spans])
    found = [report["mrr"], *(report[n]["mrr"] for n in ("shortlist", "popularity", "chance"))]
    np.testing.assert_allclose(found, np.mean(reciprocals, axis=0), 1e-4)
    assert found[0] != found[1]
    assert report["coverage@10"] == len(first) / len(run.data.schema.items)


def test_python_and_the_export_recommend_what_is_measured(run, halved, tmp_path):
    timeline, catalogue, rows = run.data.timeline, run.data.schema.items, run.data.rows(VALIDATION)
    version = ki.serving.export(halved, tmp_path / "shop")
    assert ki.serving.read_card(version)["shortlist"] == 25
    client = ki.serving.Client(version)
    for row, (expected, _) in zip(rows[:5], in_order(run, rows[:5]), strict=True):
        history = catalogue.decode(timeline.items[timeline.offsets[timeline.users_of(row)] : row])
        ours = ki.training.recommend(run, history, k=25)
        assert [each.item for each in ours] == catalogue.decode(expected[:25])
        served = client.recommend(history=history, k=25)
        assert [item for item, _ in served] == catalogue.decode(expected[:25])
        np.testing.assert_allclose([s for _, s in served], [e.score for e in ours], atol=1e-4)
    assert len(client.recommend(history=history, k=60)) == 60


def test_a_ranker_that_must_score_a_large_catalogue_selects_on_sampled_negatives(tmp_path):
    data = ki.data.split(
        ki.data.read_events(*ki.data.write_shop(tmp_path, 12, 2100)), max_history=2
    )
    model = ki.models.Pooling(data.schema, embedding_dim=4, head_units=(4,), shortlist=0)
    assert ki.training.fit(model, data, epochs=1)["objective"] == "ndcg@10"
    assert "all_items" not in ki.training.evaluate(model, data)


def test_a_builders_model_alone_scores_every_item(run, rng, tmp_path):
    model = ki.models.Pooling(run.data.schema, embedding_dim=4, head_units=(4,))
    randomise(model.get_layer("head"), rng)
    report = ki.training.evaluate(model, run.data, "validation")["all_items"]
    assert not {"shortlist", "ranker"} & report.keys()

    items = list(run.data.schema.items.values)
    client = ki.serving.Client(ki.serving.export(model, tmp_path / "shop"))
    best = np.sort(client.score([], items))[::-1][:3]
    assert_close([score for _, score in client.recommend(history=[], k=3)], best, 1e-4)


def test_seen_items_stay_out_of_a_slate_that_scores_depend_on(rng):
    schema = ki.Schema(ki.Vocabulary(range(6)), max_history=3, exclude_seen=True)
    model = ki.models.DCGN(schema, **SMALL, cross_partners="candidates", shortlist=100)
    randomise(model, rng)
    history, items = np.array([[2, 3, 4]], "int32"), np.arange(2, 8, dtype="int32")
    search = Search(model, schema, items)
    ((_, scores),) = search.best({"history": history}, history, 3, Filters(schema))
    unseen = to_numpy(model({"history": history, "candidates": items[None, 3:]}))[0]
    assert_close(scores, np.sort(unseen)[::-1], 1e-4)


def test_a_subclassed_model_is_measured_on_sampled_negatives(run):
    class Popularity(keras.Model):
        def __init__(self):
            super().__init__()
            self.logits = keras.layers.Embedding(run.data.schema.items.size, 1)

        def call(self, inputs):
            return self.logits(inputs["candidates"])[..., 0]

    report = ki.training.evaluate(Popularity(), run.data)
    assert "all_items" not in report
    assert 0 < report["hr@10"] < 1
