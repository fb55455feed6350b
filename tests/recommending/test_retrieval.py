"""Training the towers, new items, a teacher, and a ranker behind a retriever."""

import json

import numpy as np
import pytest

import keras_interest as ki
from keras_interest.cli.commands import app
from keras_interest.data.partitioning import TEST
from keras_interest.evaluation.pairing import PairedRun
from keras_interest.schema.inputs import TEACHER_LOGITS
from keras_interest.training.distilling import DistillationBatches
from tests.helpers import assert_close, to_numpy

pytestmark = [pytest.mark.every_case("jax", "torch"), pytest.mark.usefixtures("undrawn")]

QUICK = {"embedding_dim": 16, "max_history": 4, "learning_rate": 0.01, "new_items": 0.4}
QUICK |= {"split": "leave-one-out"}


@pytest.fixture(scope="module")
def towers(shop, tmp_path_factory):
    """Titles are all that it knows of an item."""
    settings = QUICK | {"epochs": 4, "batch_size": 64, "text_blocks": 0, "item_features": ["title"]}
    settings |= {"signals": "none"}
    out = tmp_path_factory.mktemp("runs") / "towers"
    return ki.training.train(shop[0], "two-tower", out, items=shop[1], settings=settings)


def test_text_finds_items_that_training_never_saw(towers):
    report = towers.metrics["test"]["new_items"]
    assert report["chance"]["hr@5"] == pytest.approx(5 / report["items"])
    assert report["hr@5"] > 2 * report["chance"]["hr@5"]


@pytest.mark.once
def test_new_items_are_ranked_among_themselves(towers):
    data, model = towers.data, towers.model
    timeline, schema = data.timeline, data.schema
    rows = np.flatnonzero((timeline.parts == TEST) & (schema.item_counts[timeline.items - 2] == 0))
    pool = np.unique(timeline.items[rows])
    inputs = timeline.inputs(schema, rows, 4)
    scores = to_numpy(model({"history": inputs["history"], "candidates": pool[None]}))
    own = scores[pool == timeline.items[rows][:, None]]
    ranks = (scores >= own[:, None]).sum(axis=1)[inputs["history"].any(axis=1)]
    report = towers.metrics["test"]["new_items"]
    assert (report["samples"], report["items"]) == (len(ranks), len(pool))
    assert report["mrr"] == pytest.approx(np.mean(1 / ranks), abs=2e-3)


def test_a_student_learns_its_teachers_scores(towers, shop):
    with pytest.raises(ki.InputError, match="held out here"):
        PairedRun(
            towers, ki.data.split(ki.data.read_events(*shop), split="leave-one-out", new_items=0.5)
        )
    data = ki.data.split(
        ki.data.read_events(*shop), split="leave-one-out", max_history=2, new_items=0.4, negatives=7
    )
    inputs, labels = DistillationBatches(data.train, PairedRun(towers, data))[0]
    np.testing.assert_array_equal(labels, data.train[0][1])
    given = towers.data.timeline.inputs(towers.data.schema, data.train.rows_in(0), 4)
    taught = towers.model({"history": given["history"], "candidates": inputs["candidates"]})
    assert_close(inputs[TEACHER_LOGITS], taught, 1e-4)

    # With all the weight on the teacher, the labels play no part.
    student = ki.models.Pooling(data.schema, embedding_dim=16, head_units=(8,))
    options = {"teacher": towers.folder, "teacher_weight": 1.0, "learning_rate": 0.02}
    ki.training.fit(student, data, epochs=3, **options)
    learned = student.predict_on_batch({name: inputs[name] for name in student.input})
    centred = [x - x.mean(axis=1, keepdims=True) for x in (learned, inputs[TEACHER_LOGITS])]
    assert np.corrcoef(*map(np.ravel, centred))[0, 1] > 0.6


@pytest.mark.once
def test_a_teacher_must_know_the_same_events(towers, tmp_path):
    other = ki.data.split(ki.data.read_events(*ki.data.write_shop(tmp_path, 20, 120)))
    with pytest.raises(ki.InputError, match="other events"):
        ki.training.fit(ki.models.Pooling(other.schema), other, teacher=towers.folder)
    plain = ki.models.Pooling(other.schema, shortlist=0)
    with pytest.raises(ki.InputError, match="in_batch_negatives needs"):
        ki.training.fit(plain, other, in_batch_negatives=True)


@pytest.mark.once
def test_a_ranker_behind_a_retriever(towers, shop, tmp_path, capsys):
    settings = QUICK | {"epochs": 1, "max_history": 8, "shortlist": 1000, "batch_size": 512}
    settings |= {"signals": "none"}
    ranker = ki.training.train(
        shop[0], "pooling", tmp_path / "run", items=shop[1], settings=settings
    )

    def report(shortlist):
        flags = ["--retriever", str(towers.folder), "--shortlist", str(shortlist), "--json"]
        app(["evaluate", str(ranker.folder), *flags], standalone_mode=False)
        return json.loads(capsys.readouterr().out)

    everything = report(1000)
    assert everything["retrieved"]["mrr"] == pytest.approx(everything["all_items"]["mrr"])
    # Of a shortlist of ten, the first ten are the retriever's whatever their order.
    alone = ki.training.evaluate(towers.model, towers.data, all_items=True)["all_items"]
    assert report(10)["retrieved"]["hr@10"] == pytest.approx(alone["hr@10"])
    assert alone["hr@10"] != everything["all_items"]["hr@10"]
    with pytest.raises(ki.InputError, match="has no towers"):
        ki.training.evaluate(towers.model, towers.data, retriever=ranker)


@pytest.mark.once
@pytest.mark.usefixtures("in_process", "untraced")
def test_in_a_comparison_only_the_towers_read_text(tmp_path):
    events, items = ki.data.write_shop(tmp_path, 20, 120)
    settings = {"epochs": 1, "embedding_dim": 8, "text_blocks": 0, "max_history": 4}
    ki.comparing.compare(
        events, ["two-tower"], tmp_path / "out", items=items, settings=settings, seeds=1
    )
    for name, reads in {"two-tower": True, "pooling": False}.items():
        run = ki.training.Run(tmp_path / "out" / "runs" / name / "seed-0")
        assert ("title" in run.data.schema.item_table) == reads
